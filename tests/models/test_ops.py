import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paddle.nn import functional as F

from lanseg.checkpoint import IMAGENET
from lanseg.models import ops
from lanseg.models.on_device import normalise
from tests.models import samples

sides = st.integers(1, 40)


def assert_same_both_ways(ours, native, array):
    results = []
    for function in (ours, native):
        x = paddle.to_tensor(array, stop_gradient=False)
        y = function(x * 1)
        y.backward(paddle.to_tensor(np.random.default_rng(0).normal(size=y.shape).astype(np.float32)))
        results.append(np.concatenate([y.numpy().ravel(), x.grad.numpy().ravel()]))
    np.testing.assert_allclose(*results, atol=2e-4)


@pytest.mark.core
@given(source=st.tuples(sides, sides), extra=st.tuples(sides, sides))
def test_resize_is_native_bilinear(source, extra):
    size = [side + more for side, more in zip(source, extra, strict=True)]
    assert_same_both_ways(
        lambda x: ops.resize(x, *size), lambda x: F.interpolate(x, size, mode="bilinear"), samples.images(2, *source)
    )


def test_log_softmax_is_native_log_softmax():
    assert_same_both_ways(ops.log_softmax, lambda x: F.log_softmax(x, axis=1), samples.logits(2, 5, 7) + 100)


def test_biased_pointwise_is_a_native_convolution():
    weight, bias = paddle.randn([5, 3, 1, 1]), paddle.randn([5])
    assert_same_both_ways(
        lambda x: ops.biased_pointwise(x, weight, bias), lambda x: F.conv2d(x, weight, bias), samples.images(2, 8, 12)
    )


@pytest.mark.core
def test_normalise_matches_numpy():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), dtype=np.uint8)
    result = normalise(paddle.to_tensor(pixels), IMAGENET).numpy()
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, ((pixels / 255 - IMAGENET.mean) / IMAGENET.std).transpose(0, 3, 1, 2), atol=1e-5)
