import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanseg import confusion, geometry
from lanseg.config.schema import BirdsEye
from lanseg.data.loader.compact import encode_runs
from lanseg.geometry import Geometry
from lanseg.models import on_device

pytestmark = pytest.mark.core
VIEW = BirdsEye(source=((40, 20), (60, 22), (95, 48), (8, 46)), target=((0.2, 0), (0.8, 0), (0.8, 1), (0.2, 1)))
# Its horizon crosses the rows that it sees.
TILTED = BirdsEye(source=((70, 2), (74, 12), (40, 48), (2, 20)), target=VIEW.target)
GEOMETRIES = [
    Geometry(size=(32, 16), frame=(100, 50)),
    Geometry(size=(48, 24), frame=(100, 50), crop_top=17, crop_bottom=6),
    Geometry(size=(32, 32), frame=(100, 50), birds_eye=VIEW),
    Geometry(size=(32, 32), frame=(100, 50), birds_eye=TILTED),
]
frames = st.tuples(st.integers(8, 300), st.integers(8, 90))


def probabilities(view, classes, seed):
    scores = np.random.default_rng(seed).random((classes, *view.size[::-1]), np.float32)
    return scores / scores.sum(axis=0)


def device_mask(view, scores, frame):
    sampling = paddle.to_tensor(on_device.frame_sampling(view, frame))
    return on_device.source_mask(paddle.to_tensor(scores[None]), sampling, view, frame).numpy()


@pytest.mark.parametrize("view", GEOMETRIES)
@given(frame=frames, classes=st.integers(2, 6), seed=st.integers(0, 99))
@settings(max_examples=15)
def test_the_mask_is_the_hosts_but_for_ties(view, frame, classes, seed):
    scores = probabilities(view, classes, seed)
    mask, (expected, confidence) = device_mask(view, scores, frame), geometry.source_mask([(view, scores)], frame)
    planes = np.array([view.to_source(plane, frame) for plane in scores])
    ours = np.take_along_axis(planes, mask[None], 0)[0]
    # OpenCV 4 places a perspective's samples to a 32nd of a pixel.
    is_tie = (confidence > 0) & (confidence - ours < (0.03 if view.birds_eye else 1e-4))
    # A pixel whose centre is on the edge of a view may fall either side of it.
    assert ((mask != expected) & ~is_tie).sum() <= (2 if view.birds_eye else 0)


@pytest.mark.parametrize("view", GEOMETRIES)
def test_bands_do_not_show(view, monkeypatch):
    scores = probabilities(view, 3, 0)
    whole = device_mask(view, scores, (100, 50))
    monkeypatch.setattr(on_device, "_BAND_VALUES", 3 * 100 * 7)
    assert np.array_equal(device_mask(view, scores, (100, 50)), whole)


@given(frame=frames, classes=st.sampled_from([2, 9, 40]), seed=st.integers(0, 99))
@settings(max_examples=15)
def test_the_counts_are_the_hosts(frame, classes, seed):
    random = np.random.default_rng(seed)
    truth = random.choice([*range(classes), 255], frame[::-1]).astype(np.uint8)
    mask = random.integers(0, classes, frame[::-1], np.int32)
    runs = encode_runs(np.minimum(truth, classes))
    counts = on_device.confusion_matrix(*map(paddle.to_tensor, (*runs, mask)), classes).numpy()
    assert np.array_equal(counts, confusion.confusion_matrix(truth, mask.astype(np.uint8), classes))


@pytest.mark.parametrize("view", GEOMETRIES[1:3])
def test_it_is_a_static_program(view):
    def program(scores, sampling, starts, steps, view):
        return on_device.confusion_matrix(starts, steps, on_device.source_mask(scores, sampling, view, (100, 50)), 3)

    truth = np.random.default_rng(0).integers(0, 4, (50, 100), np.uint8)
    arrays = probabilities(view, 3, 0)[None], on_device.frame_sampling(view, (100, 50)), *encode_runs(truth)
    tensors = [paddle.to_tensor(array) for array in arrays]
    traced = paddle.jit.to_static(program, full_graph=True, backend=None)
    assert np.array_equal(traced(*tensors, view).numpy(), program(*tensors, view).numpy())
