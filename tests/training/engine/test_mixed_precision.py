"""Paddle 3's compiled mixed-precision program, as far as its CPU wheel can build it. test_kernels.py has 2.6's."""

import re

import paddle
import pytest

from lanseg.models import build_model
from lanseg.training.engine.program import autocast, is_paddle_2, make_variant
from lanseg.training.plan.program import ProgramPlan
from tests.training.engine.static_programs import as_on_a_gpu

pytestmark = [pytest.mark.slow, pytest.mark.skipif(is_paddle_2(), reason="needs Paddle 3")]
HEAVY = ("conv2d", "depthwise_conv2d", "conv2d_transpose", "batch_norm_", "group_norm")
LIGHT = ("relu", "pool2d", "bilinear_interp", "pixel_shuffle", "mean", "add", "concat")


@pytest.fixture
def types(monkeypatch):
    """Stands in for the float16 kernels that only a GPU build has, and records the types that each operation got.

    Paddle's own rules choose the type, and the CPU wheel then refuses it by name. The stand-in builds the operation in
    float32 instead, and passes its result on in the type that was refused.
    """
    seen, tracer = {}, paddle.base.framework._dygraph_tracer()

    def cast(value, dtype):
        if isinstance(value, list | tuple):
            return [cast(each, dtype) for each in value]
        return value.astype(dtype) if isinstance(value, paddle.pir.Value) else value

    def stand_in(name, real):
        def build(*arguments, **options):
            try:
                result = real(*arguments, **options)
                first = result[0] if isinstance(result, list | tuple) else result
                seen.setdefault(name, []).append(first.dtype.name.lower())
                return result
            except TypeError as error:
                dtype = re.search(r"dtype: (\w+), and expected", str(error))[1]
            seen.setdefault(name, []).append(dtype)
            level, tracer._amp_level = tracer._amp_level, paddle.base.core.AmpLevel.O0
            result = real(cast(arguments[0], "float32"), *arguments[1:], **options)
            result = [cast(result[0], dtype), *result[1:]] if isinstance(result, list | tuple) else cast(result, dtype)
            tracer._amp_level = level
            return result

        return build

    for name in (*HEAVY, *LIGHT):
        monkeypatch.setattr(paddle._C_ops, name, stand_in(name, getattr(paddle._C_ops, name)))
    return seen


@pytest.mark.parametrize(("name", "norm"), [("deeplabv3p", "batch"), ("lanelite", "group"), ("unet", "batch")])
def test_convolutions_and_norms_get_half_precision_and_both_passes_build(types, name, norm):
    plan = ProgramPlan(compile=True, precision="float16", channels_last=norm == "batch")
    network = make_variant(build_model(name, 3, norm=norm), plan)
    images = paddle.static.InputSpec([2, 3, 64, 128], "float32", stop_gradient=True)
    with autocast("float16"), as_on_a_gpu():
        program = network.forward.get_concrete_program(images, is_train=True)[1].train_program.program
    assert "pd_op.conv2d_grad" in {op.name() for op in program.global_block().ops}
    # Only the three dilated ones of DeepLab's ASPP are left to Paddle's own depthwise kernel.
    depthwise = types.pop("depthwise_conv2d", [])
    assert depthwise == ["float32"] * (3 if name == "deeplabv3p" else 0)
    assert {dtype for op in ("conv2d", "conv2d_transpose") for dtype in types.get(op, [])} == {"float16"}
    norms = types["batch_norm_" if norm == "batch" else "group_norm"]
    assert len(norms) > 10 and norms.count("float32") <= len(depthwise)
    assert {weight.dtype for weight in network.parameters()} == {paddle.float32}
