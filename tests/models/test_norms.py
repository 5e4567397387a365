import numpy as np
import paddle
import pytest
from paddle import nn

from lanseg.models import build_model
from lanseg.models.blocks import ConvNorm, FrozenNorm, Network
from lanseg.models.catalog import NORMS
from lanseg.models.weights import load_weights, weights_of
from tests.models import samples


@pytest.mark.core
@pytest.mark.parametrize("compiled", [False, True])
def test_frozen_norm_trains_as_batch_norm_evaluates(compiled):
    images = paddle.to_tensor(samples.images(2, 16, 32))
    source, frozen = build_model("lanelite", 2), build_model("lanelite", 2, norm="frozen")
    source(images)
    source.eval()
    load_weights(frozen, weights_of(source))
    logits = (paddle.jit.to_static(frozen, full_graph=True) if compiled else frozen)(images)
    logits.sum().backward()
    np.testing.assert_allclose(logits.numpy(), source(images).numpy(), atol=1e-5)
    np.testing.assert_equal(weights_of(frozen), weights_of(source))


@pytest.mark.core
def test_synchronising_keeps_the_keys_and_leaves_frozen_norms_alone():
    plain, frozen = build_model("lanelite", 2), build_model("lanelite", 2, norm="frozen")
    keys = list(plain.state_dict())
    synchronised, frozen = (nn.SyncBatchNorm.convert_sync_batchnorm(network) for network in (plain, frozen))
    assert list(synchronised.state_dict()) == list(frozen.state_dict()) == keys
    assert nn.SyncBatchNorm in map(type, synchronised.sublayers())
    assert {FrozenNorm, nn.SyncBatchNorm} & set(map(type, frozen.sublayers())) == {FrozenNorm}


class Padded(Network):
    stride = 8

    def __init__(self, norm):
        super().__init__()
        self.layer = ConvNorm(3, 8, 3, norm)

    def segment(self, images):
        return self.layer(images)


@pytest.mark.parametrize("norm", NORMS)
def test_each_norm_and_the_padding_survive_export_to_onnx(norm, tmp_path):
    paddle2onnx, onnxruntime = pytest.importorskip("paddle2onnx"), pytest.importorskip("onnxruntime")
    # So faint that the norm's epsilon matters.
    network, images = Padded(norm), samples.images(3, 11, 13) / 300
    network.eval()
    expected = network(paddle.to_tensor(images)).numpy()
    spec = paddle.static.InputSpec([None, 3, 11, 13], "float32", "images")
    paddle.jit.save(paddle.jit.to_static(network, input_spec=[spec], full_graph=True), str(tmp_path / "model"))
    model = paddle2onnx.export(str(tmp_path / "model.json"), str(tmp_path / "model.pdiparams"), opset_version=17)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(model).run(None, {"images": images})[0], expected, atol=1e-5
    )
