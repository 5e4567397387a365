import dataclasses

import cv2
import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanseg
from lanseg.config.schema import AugmentConfig
from lanseg.data.loader.augment import NO_AUGMENTATION, draw_changes
from lanseg.data.loader.batches import Stream
from lanseg.data.loader.compact import CompactBatch
from lanseg.geometry import Geometry
from lanseg.models.on_device import augment

pytestmark = pytest.mark.core
WILD = AugmentConfig(scale=0.6, shift=0.2, rotation=30, shear=0.6, hue=40, blur=0.5, shadow=0.5)


@pytest.fixture(scope="module")
def stream(roads):
    dataset = lanseg.open_dataset(roads)
    geometry = Geometry(size=(72, 40), frame=(100, 50))
    return Stream(dataset, lambda position: dataset.train[position % 9], geometry, WILD, seed=3, cache=False)


def uploaded(stream, positions):
    (batch,) = stream.compact_batches([positions])
    return CompactBatch(*map(paddle.to_tensor, batch))


def on_device(stream, positions):
    return [part.numpy() for part in augment(uploaded(stream, positions), len(stream.dataset.classes))]


def on_host(stream, positions):
    return next(stream.batches([positions]))


def assert_alike(stream, positions):
    (images, labels), expected = on_device(stream, positions), on_host(stream, positions)
    assert (images.dtype, labels.dtype) == (np.uint8, np.uint8)
    # The host rounds after each change, and OpenCV 4 places samples to a 32nd of a pixel.
    difference = np.abs(images.astype(int) - expected.images)
    assert difference.mean() < 0.8
    assert difference.max() <= 12
    difference = np.abs(labels.astype(int) - expected.labels)
    assert difference[:, 1:].max() <= 8
    # The host's frame has a hard edge, and the device's is interpolated.
    for background, ours, theirs in zip(difference[:, 0], labels.sum(axis=1), expected.labels.sum(axis=1), strict=True):
        edge = cv2.morphologyEx((theirs > 0).astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        assert background[2:-2, 2:-2][edge[2:-2, 2:-2] == 0].max() <= 8
        assert ours.max() <= 257


@given(st.integers(0, 10**6))
@settings(max_examples=15)
def test_the_device_does_what_the_host_does(stream, first):
    assert_alike(stream, range(first, first + 3))


@pytest.mark.parametrize("name", list(AugmentConfig.model_fields))
def test_each_change_alone(stream, name):
    amount = {"hue": 60, "rotation": 30, "shift": 0.2}.get(name, 0.9)
    changed = dataclasses.replace(stream, augmentation=NO_AUGMENTATION.model_copy(update={name: amount}))
    assert_alike(changed, range(4))


def test_with_no_change_the_bytes_are_the_hosts(stream):
    plain = dataclasses.replace(stream, augmentation=NO_AUGMENTATION)
    for found, expected in zip(on_device(plain, range(3)), on_host(plain, range(3)), strict=True):
        assert np.array_equal(found, expected)


def test_a_sample_does_not_depend_on_its_batch(stream):
    whole = on_device(stream, range(12))
    for groups in ([[position] for position in range(12)], [range(5), range(5, 12)]):
        parts = zip(*(on_device(stream, group) for group in groups), strict=True)
        assert all(np.array_equal(np.concatenate(part), each) for part, each in zip(parts, whole, strict=True))


@given(column=st.integers(300, 700), position=st.integers(0, 999))
@settings(max_examples=15)
def test_a_line_of_one_source_pixel_keeps_its_area(stream, column, position):
    def read_label(sample, frame):
        mask = np.zeros((500, 1000), np.uint8)
        mask[150:350, column] = 1
        return mask

    moves = AugmentConfig(flip=0, scale=0.25, shift=0.05)
    thin = dataclasses.replace(
        stream, dataset=dataclasses.replace(stream.dataset, read_label=read_label), augmentation=moves
    )
    line = on_device(thin, [position])[1][0, 1] / 255
    zoom = np.linalg.det(
        draw_changes(moves, thin.geometry.size, np.random.default_rng([thin.seed, 1, position])).matrix
    )
    assert line.sum() == pytest.approx(200 * (72 * 40) / (1000 * 500) * zoom, rel=0.25)
    rows = np.flatnonzero(line.any(axis=1))
    assert len(rows) == np.ptp(rows) + 1 > 10


def test_it_is_one_static_program_for_any_labels(stream):
    def program(images, starts, steps, sampling, light, blurred, blur_weights, hue, tones):
        return augment(CompactBatch(images, starts, steps, sampling, light, blurred, blur_weights, hue, tones), 3)

    batches = [uploaded(stream, range(first, first + 6)) for first in (0, 6)]
    varying = ("starts", "steps", "blurred", "blur_weights")
    shapes = [
        paddle.static.InputSpec([None, *part.shape[1:]] if name in varying else part.shape, part.dtype)
        for name, part in batches[0]._asdict().items()
    ]
    traced = paddle.jit.to_static(program, input_spec=shapes, full_graph=True, backend=None)
    for batch in batches:
        for found, expected in zip(traced(*batch), augment(batch, 3), strict=True):
            assert np.abs(found.numpy().astype(int) - expected.numpy()).max() <= 2
