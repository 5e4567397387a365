import copy

import numpy as np
import paddle
import pytest

from lanseg.models import build_model
from lanseg.models.blocks import put_channels_last
from lanseg.models.weights import weights_of
from tests.models import samples

pytestmark = pytest.mark.slow


def both_passes(network, images):
    logits = network(paddle.to_tensor(images))
    logits.square().mean().backward()
    gradients = [tensor.grad.numpy().ravel() for tensor in network.parameters() if tensor.trainable]
    return logits.numpy(), np.concatenate(gradients), np.concatenate([*map(np.ravel, weights_of(network).values())])


@pytest.mark.parametrize(
    ("name", "encoder", "norm"),
    [
        pytest.param("lanelite", None, "batch", marks=pytest.mark.core),
        pytest.param("lanelite", None, "frozen", marks=pytest.mark.core),
        pytest.param("pannet", "resnet18", "batch", marks=pytest.mark.core),
        ("deeplabv3p", None, "batch"),
        ("dense_unet", None, "group"),
        ("unet_base", None, "batch"),
    ],
)
def test_channels_last_computes_the_same(name, encoder, norm):
    """Between them these use every kind of block. test_kernels.py traces all networks in this layout."""
    paddle.seed(0)
    first = build_model(name, 3, encoder=encoder, norm=norm)
    last, seen = copy.deepcopy(first), []
    put_channels_last(last)
    stem = next(layer for layer in last.sublayers() if isinstance(layer, paddle.nn.Conv2D))
    stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[3]))
    images = samples.images(2, 30, 45)
    for found, expected in zip(both_passes(last, images), both_passes(first, images), strict=True):
        assert found.shape == expected.shape
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    assert seen == [3]
    assert list(last.state_dict()) == list(first.state_dict())
