"""The contract that every network keeps."""

import numpy as np
import paddle
import pytest
import safetensors.numpy

from lanseg.config.schema import Config
from lanseg.models import build_model
from lanseg.models.catalog import NETWORKS, NORMS
from lanseg.models.losses import Loss
from lanseg.models.weights import load_weights, weights_of
from tests.models import samples
from tests.models.samples import CLASSES, REPEATED

pytestmark = pytest.mark.slow
QUICK = ("deeplabv3p", "lanelite")
VARIANTS = [
    *(pytest.param((name, None), id=name, marks=[pytest.mark.core] * (name in QUICK)) for name in NETWORKS),
    pytest.param(("deeplabv3p", "xception_slim"), id="xception_slim"),
]
HEIGHT, WIDTH = 19, 37


@pytest.fixture(params=VARIANTS)
def build(request):
    name, encoder = request.param

    def build(norm="batch", seed=0):
        paddle.seed(seed)
        return build_model(name, CLASSES, encoder=encoder, norm=norm)

    return build


def images(count, height=HEIGHT, width=WIDTH):
    return paddle.to_tensor(samples.images(count, height, width))


def backward(network, count):
    """Returns the logits and each trainable parameter's gradient."""
    loss, target = Loss(Config().loss, samples.CLASS_PIXELS), paddle.to_tensor(samples.targets(count, HEIGHT, WIDTH))
    network.clear_gradients()
    logits = network(images(count))
    loss(logits, target, loss.counts(target), 0).backward()
    trainable = {name: tensor for name, tensor in network.named_parameters() if tensor.trainable}
    assert [name for name, tensor in trainable.items() if tensor.grad is None] == []
    return logits.numpy(), {name: tensor.grad.numpy() for name, tensor in trainable.items()}


@pytest.mark.parametrize("norm", NORMS)
def test_every_parameter_learns_from_one_image_of_odd_size(build, norm):
    network = build(norm)
    for name, tensor in network.named_parameters():
        if name.endswith("norm.bias"):  # While it is 0, a depthwise convolution's norm undoes the scale before it.
            tensor.set_value(tensor + 0.2)
    logits, gradients = backward(network, 1)
    assert logits.shape == (1, CLASSES, HEIGHT, WIDTH)
    sizes = {name: np.abs(gradient).max() for name, gradient in gradients.items()}
    assert np.isfinite(list(sizes.values())).all()
    # A layer whose effect a later norm cancels still gets rounding noise, so "not zero" would be too weak.
    floor = 1e-4 * np.median(list(sizes.values()))
    assert [name for name, size in sizes.items() if size <= floor] == []


def test_saved_weights_give_the_same_logits_at_any_size(build, tmp_path):
    with samples.shallow_xception():
        network, other = build(seed=0), build(seed=1)
    first_guess = paddle.nn.functional.softmax(network(images(2)), axis=1)  # This also moves the running statistics.
    assert first_guess[:, 0].mean() > 0.9, "an untrained network should say background"
    safetensors.numpy.save_file(weights_of(network), tmp_path / "weights")
    network.eval()
    other.eval()
    assert not np.allclose(network(images(1)).numpy(), other(images(1)).numpy())
    load_weights(other, safetensors.numpy.load_file(tmp_path / "weights"))
    for count, height, width in [(2, 17, 1), (1, 32, 64)]:
        logits = network(images(count, height, width)).numpy()
        assert logits.shape == (count, CLASSES, height, width)
        np.testing.assert_array_equal(other(images(count, height, width)).numpy(), logits)
    (tmp_path / "weights").unlink()


@pytest.mark.parametrize("build", [each for each in VARIANTS if each.id not in REPEATED], indirect=True)
def test_compiled_equals_eager_and_no_image_affects_another(build):
    with samples.shallow_xception():
        network = build("group")
    logits, gradients = backward(network, 2)
    np.testing.assert_allclose(network(images(2)[1:]).numpy(), logits[1:], atol=1e-4)  # So any split of a batch agrees.
    compiled_logits, compiled_gradients = backward(paddle.jit.to_static(network, full_graph=True, backend=None), 2)
    np.testing.assert_allclose(compiled_logits, logits, atol=1e-4)
    error = sum(np.square(compiled_gradients[name] - gradient).sum() for name, gradient in gradients.items())
    assert error < 1e-4 * sum(np.square(gradient).sum() for gradient in gradients.values())


def test_a_seed_fixes_the_weights():
    starts = []
    for _ in range(2):
        paddle.seed(5)
        starts.append(weights_of(build_model("deeplabv3p", CLASSES)))
    np.testing.assert_equal(*starts)


@pytest.mark.gpu
@pytest.mark.skipif(not paddle.device.cuda.device_count(), reason="needs a CUDA device")
def test_mixed_precision_is_close_to_full(build):
    for network in map(build, NORMS):
        logits, _ = backward(network, 2)
        with paddle.amp.auto_cast(dtype="float16"):
            results = [backward(network, 2), backward(paddle.jit.to_static(network, full_graph=True), 2)]
        for half, gradients in results:
            assert np.abs(half - logits).mean() < 0.05
            assert all(np.isfinite(gradient).all() for gradient in gradients.values())
