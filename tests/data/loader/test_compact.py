import dataclasses
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import lanseg
from lanseg.classes import Classes
from lanseg.config.schema import AugmentConfig
from lanseg.data.loader.batches import Stream
from lanseg.data.loader.compact import encode_runs, pack_frame, unpack_frame
from lanseg.geometry import Geometry
from lanseg.media.images import read_image

STORED_AS_JPEG = Geometry(size=(512, 256), frame=(100, 50))


def decode(runs, shape):
    steps = np.zeros(shape, int)
    np.add.at(steps.reshape(-1), runs.starts, runs.steps)
    return steps.cumsum(axis=-1)


def compact(dataset, groups, workers=0, **options):
    stream = Stream(dataset, lambda position: dataset.train[position % 9], STORED_AS_JPEG, AugmentConfig(), seed=3)
    return list(replace(stream, workers=workers, ahead=4, **options).compact_batches(groups))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.sampled_from([0, 1, 200, 255])))
def test_runs_give_the_plane_back(plane):
    runs = encode_runs(plane)
    assert len(runs.starts) > 0
    assert np.array_equal(decode(runs, plane.shape), plane)


def test_a_compact_batch_does_not_depend_on_threads_or_the_cache(roads):
    dataset, groups = lanseg.open_dataset(roads), [range(5), range(5, 12)]
    expected = compact(dataset, groups, cache=False)
    for workers in (3, 1):
        for found, wanted in zip(compact(dataset, groups, workers), expected, strict=True):
            assert all(np.array_equal(a, b) for a, b in zip(found, wanted, strict=True))


def test_more_classes_send_no_more_bytes(roads):
    few = lanseg.open_dataset(roads)
    many = dataclasses.replace(few, classes=Classes.from_names([*few.classes.names, *map(str, range(60))]))
    sent = [sum(part.nbytes for part in compact(dataset, [range(4)])[0]) for dataset in (few, many)]
    assert sent[0] == sent[1] < 4 * 512 * 256 * 4


def test_a_validation_frame_is_what_inference_sees(roads):
    dataset = lanseg.open_dataset(roads)
    sample = dataset.val[0]
    frame = unpack_frame(memoryview(pack_frame(sample, dataset, STORED_AS_JPEG)), STORED_AS_JPEG.size)
    assert frame.frame == (100, 50)
    assert np.array_equal(frame.image, STORED_AS_JPEG.to_network(read_image(sample.image)))
    truth = dataset.read_label(sample, frame.frame)
    assert np.array_equal(decode(frame.truth, (50, 100)), np.where(truth == 255, 3, truth))


def test_a_label_outside_the_classes_never_reaches_the_device(roads):
    dataset = dataclasses.replace(lanseg.open_dataset(roads), classes=Classes.from_names(["background", "left"]))
    with pytest.raises(ValueError, match="outside the 2 classes"):
        pack_frame(dataset.val[0], dataset, STORED_AS_JPEG)
