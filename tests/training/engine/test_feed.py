import gc

import numpy as np
import paddle
import pytest

from lanseg.training.engine import feed
from lanseg.training.engine.feed import WaitTimer

pytestmark = pytest.mark.core


@pytest.fixture(params=[None, pytest.param(0, marks=pytest.mark.gpu)])
def gpu(request):
    paddle.set_device("cpu" if request.param is None else "gpu:0")
    yield request.param
    paddle.set_device("cpu")


def test_what_was_sent_outlives_its_buffer(gpu):
    ring, random, sent = feed.PinnedRing(gpu), np.random.default_rng(0), []
    for index in range(60):
        dtype = (np.uint8, np.int16, np.int32, np.int64, np.float32)[index % 5]
        array = random.integers(0, 200, (int(random.integers(0, 9)), 3)).astype(dtype)
        sent.append((array, ring.upload(array)))
    for array, tensor in sent:
        assert tensor.numpy().dtype == array.dtype
        assert np.array_equal(tensor.numpy(), array)


def test_a_buffer_is_filled_in_place_and_comes_round_again(gpu):
    ring, addresses = feed.PinnedRing(gpu), set()
    for value in range(10):
        first, second = ring.allocate((2, 50)), ring.allocate((2, 50))
        first[:], second[:] = value, value + 100
        addresses |= {first.ctypes.data, second.ctypes.data}
        assert [ring.upload(each).numpy().mean() for each in (first, second)] == [value, value + 100]
    assert len(addresses) == 2


def test_a_buffer_waits_for_its_copy(monkeypatch):
    copy = {"done": False}
    monkeypatch.setattr(feed, "mark_queue", lambda gpu: lambda: copy["done"])
    ring = feed.PinnedRing(None)
    ring.upload(in_flight := ring.allocate((9,)))
    assert not np.shares_memory(ring.allocate((9,)), in_flight)
    copy["done"] = True
    assert np.shares_memory(ring.allocate((9,)), in_flight)


def test_an_array_outlives_the_ring():
    array = feed.PinnedRing(None).allocate((4096,))
    array[:] = 7
    gc.collect()
    others = [paddle.zeros([1024]) for _ in range(50)]
    assert array.ctypes.data not in [each.data_ptr() for each in others]
    assert (array == 7).all()


def test_a_wait_counts_only_once_the_gpu_is_idle(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(feed.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(feed, "mark_queue", lambda gpu: lambda: now[0] > 7)
    timer = WaitTimer(0)
    timer.start()
    for _ in range(10):
        now[0] += 1
        timer.look()
    assert (timer.lap(), timer.lap()) == (3, 0)
