import functools

import numpy as np
import paddle
import psutil
import pytest
from matplotlib.cbook import get_sample_data
from paddle import nn
from PIL import Image
from safetensors.numpy import load_file, save_file

from lanseg.checkpoint import IMAGENET
from lanseg.config.schema import ModelConfig
from lanseg.models import build_model
from lanseg.models.catalog import pretrained_file
from lanseg.models.on_device import normalise
from lanseg.models.weights import load_encoder, load_for_fine_tuning, load_weights, weights_of
from lanseg.system.errors import LansegError
from tests.models import numpy_resnet, samples


@pytest.fixture(scope="module")
def resnet18():
    return numpy_resnet.random_weights((2, 2, 2, 2), bottleneck=False)


@pytest.fixture
def file(tmp_path):
    yield tmp_path / "encoder.safetensors"
    (tmp_path / "encoder.safetensors").unlink()


@pytest.mark.parametrize(
    ("encoder", "depths", "norm"),
    [
        pytest.param("resnet18", (2, 2, 2, 2), "batch", marks=pytest.mark.core),
        pytest.param("resnet34", (3, 4, 6, 3), "frozen", marks=pytest.mark.slow),
        pytest.param("resnet50", (3, 4, 6, 3), "batch", marks=pytest.mark.slow),
    ],
)
def test_a_loaded_encoder_computes_the_published_resnet_on_a_finer_grid(encoder, depths, norm, file):
    weights, images = numpy_resnet.random_weights(depths, encoder == "resnet50"), samples.images(1, 64, 96)
    save_file(weights, file)
    network = build_model("deeplabv3p", 2, encoder=encoder, norm=norm)
    load_encoder(network, file)
    network.eval()
    expected = numpy_resnet.features(weights, images[0])
    ours = network.encoder(paddle.to_tensor(images))[-1].numpy()[0]
    np.testing.assert_allclose(ours[:, ::2, ::2], expected, atol=1e-4 * expected.max())


def test_imagenet_weights_recognise_a_photograph():
    try:
        published = pretrained_file(ModelConfig())
    except LansegError as error:
        pytest.skip(str(error))
    network = build_model("deeplabv3p", 2)
    load_encoder(network, published)
    network.eval()
    photo = np.array(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((224, 256)))
    pooled = network.encoder(normalise(paddle.to_tensor(photo[None]), IMAGENET))[-1].numpy().mean(axis=(0, 2, 3))
    weights = load_file(published)
    military_uniform = 652
    assert military_uniform in np.argsort(weights["fc.weight"] @ pooled + weights["fc.bias"])[-3:]


def test_group_norm_takes_half_precision_filters_and_leaves_the_statistics(resnet18, file):
    save_file({name: value.astype(np.float16) for name, value in resnet18.items()}, file)
    network = build_model("deeplabv3p", 2, norm="group")
    load_encoder(network, file)
    np.testing.assert_allclose(network.encoder.stem.conv.weight.numpy(), resnet18["conv1.weight"], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer3.1.bn2.running_var": None}, "missing layer3.1.bn2.running_var"),
        ({"layer1.2.conv1.weight": np.zeros(1)}, "unexpected layer1.2.conv1.weight"),
        ({"layer4.1.bn2.bias": np.zeros(5)}, r"wrong shape layer4.1.bn2.bias \(\[5\], not \[512\]\)"),
        ({"bn1.bias": np.full(64, np.nan)}, "not finite, in bn1.bias"),
    ],
)
def test_an_encoder_file_that_does_not_fit_is_refused_whole(resnet18, file, change, message):
    save_file({name: value for name, value in (resnet18 | change).items() if value is not None}, file)
    network = build_model("deeplabv3p", 2)
    before = weights_of(network)
    with pytest.raises(LansegError, match=f"encoder.safetensors.*{message}.*--no-pretrained"):
        load_encoder(network, file)
    np.testing.assert_equal(weights_of(network), before)


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a PyTorch archive"])
def test_a_file_of_another_kind_is_refused(file, content):
    file.write_bytes(content)
    with pytest.raises(LansegError, match=r"Cannot read.*encoder.safetensors.*safetensors file.*--no-pretrained"):
        load_encoder(build_model("deeplabv3p", 2), file)


def own_network(class_count):
    """Its last layer has another name, and keeps its classes on the kernel's second axis."""
    return nn.Sequential(nn.Conv2D(3, 6, 2, stride=2), nn.ReLU(), nn.Conv2DTranspose(6, class_count, 2, stride=2))


def logits_of(network):
    network.eval()
    return network(paddle.to_tensor(samples.images(1, 32, 32))).numpy()[0]


@pytest.mark.core
@pytest.mark.parametrize("build", [functools.partial(build_model, "lanelite"), own_network], ids=["lanelite", "own"])
@pytest.mark.parametrize(
    ("source", "target", "origins"),
    [
        ("background solid dashed", "background dashed solid", [0, 2, 1]),
        ("background solid dashed", "road Dashed arrow solid", [0, 2, None, 1]),
        ("background solid dashed", "background dashed", [0, 2]),
        ("background solid dashed", "background solid arrow", [0, 1, None]),
        ("background class_1 class_2", "background solid dashed", [0, 1, 2]),
        ("background lane", "background paint", [0, 1]),
    ],
)
def test_head_rows_follow_class_names(build, source, target, origins):
    source, target = source.split(), target.split()
    trained, network = build(len(source)), build(len(target))
    fresh = weights_of(network)
    new = load_for_fine_tuning(network, weights_of(trained), source, target, build)
    assert new == [name for name, origin in zip(target, origins, strict=True) if origin is None]
    # The trained body under the fresh head gives the logits that a new class must have.
    afresh = build(len(target))
    load_weights(afresh, weights_of(network) | dict(list(fresh.items())[-2:]))
    expected = [logits_of(afresh)[i] if j is None else logits_of(trained)[j] for i, j in enumerate(origins)]
    np.testing.assert_allclose(logits_of(network), expected, atol=1e-5)


def test_other_classes_do_not_excuse_other_differences():
    build, weights = functools.partial(build_model, "lanelite"), weights_of(build_model("lanelite", 3, norm="group"))
    with pytest.raises(LansegError, match=r"missing \S+_mean.* more.*--norm"):
        load_for_fine_tuning(build(4), weights, "-ab", "-abc", build)
    with pytest.raises(LansegError, match="depends on the class count"):
        load_for_fine_tuning(own_network(3), weights_of(own_network(3)), "-ab", "-ba", lambda _: own_network(3))


@pytest.mark.core
def test_weights_of_is_a_copy():
    network = build_model("lanelite", 2)
    before = weights_of(network)
    network(paddle.to_tensor(samples.images(2, 16, 32))).sum().backward()
    paddle.optimizer.SGD(0.1, network.parameters()).step()
    assert not any(np.array_equal(value, before[name]) for name, value in weights_of(network).items())


@pytest.mark.core
def test_weights_that_view_one_flat_buffer_are_copied_without_it():
    network, flat = build_model("lanelite", 2), paddle.ones([5_000_000])
    for index, tensor in enumerate(network.parameters()[:20]):
        flat._slice(index, index + int(np.prod(tensor.shape)))._share_buffer_to(tensor)
    before = psutil.Process().memory_info().rss
    weights = weights_of(network)
    assert psutil.Process().memory_info().rss - before < 100e6
    assert (next(iter(weights.values())) == 1).all()
