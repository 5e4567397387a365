"""Writes a checkpoint as ONNX or in Paddle's inference format."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import warnings
from pathlib import Path

from lanseg.checkpoint import Checkpoint
from lanseg.models.starter import graph_of
from lanseg.predict import backends
from lanseg.predict.backends import PaddleBackend, first_line
from lanseg.system.errors import LansegError
from lanseg.system.runtime import import_paddle

ONNX_OPSET = 17

# Given a file to save to, paddle2onnx would silently pip-install optimisers.
_CONVERT = """
import pathlib, sys, paddle2onnx
program, parameters, opset, out = sys.argv[1:]
pathlib.Path(out).write_bytes(paddle2onnx.export(program, parameters, opset_version=int(opset)))
"""


def require_converter() -> None:
    backends.turn_off_telemetry()  # The converter's process inherits it.
    version = import_paddle().__version__
    if version.startswith("2."):
        raise LansegError(
            f"ONNX export needs Paddle 3, and this is {version}. Checkpoints move between versions, so export in "
            'another environment with `pip install ".[cpu,onnx]"`, or use --format paddle.'
        )
    if sys.version_info >= (3, 13) and not importlib.util.find_spec("paddle2onnx"):
        raise LansegError(
            "ONNX export needs paddle2onnx, which has no wheel for this Python. Export under Python 3.10 to 3.12; "
            "the file runs on any."
        )
    require_packages("paddle2onnx", "onnx")


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        raise LansegError(f'ONNX export needs {", ".join(missing)}. In lanseg\'s folder: pip install ".[onnx]"')


def save_program(checkpoint: PaddleBackend, folder: Path, *, any_size: bool = False) -> Path:
    paddle = import_paddle()
    from lanseg.models.on_device import Deployed

    width, height = (None, None) if any_size else checkpoint.metadata.geometry.size
    images = paddle.static.InputSpec([None, height, width, 3], "uint8", backends.INPUT_NAME)
    try:
        with warnings.catch_warnings(), backends.on_device("cpu"):
            warnings.simplefilter("ignore")
            layer = Deployed(checkpoint.network, checkpoint.metadata.normalisation, any_size=any_size)
            layer.eval()
            program = paddle.jit.to_static(layer, input_spec=[images], full_graph=True)
            paddle.jit.save(program, str(folder / backends.PADDLE_PREFIX))
    except OSError:
        raise
    except Exception as error:  # Tracing re-raises whatever kind the traced code raised.
        raise LansegError(f"Paddle {paddle.__version__} cannot export this network: {first_line(error)}") from error
    (folder / backends.PADDLE_METADATA_FILE).write_text(checkpoint.metadata.model_dump_json(indent=2), encoding="utf-8")
    return folder


def to_onnx(folder: Path, file: Path, metadata: dict[str, str]) -> Path:
    import onnx

    # The converter has its own process because it prints from C++, and aborts on what it cannot convert.
    prefix = folder / backends.PADDLE_PREFIX
    command = [sys.executable, "-c", _CONVERT, f"{prefix}.json", f"{prefix}.pdiparams", str(ONNX_OPSET), str(file)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
    if done.returncode or not (file.is_file() and file.stat().st_size):
        lines = (done.stdout + done.stderr).strip().splitlines()
        causes = [line for line in lines if "ERROR" in line] or lines[-3:]
        raise LansegError("paddle2onnx failed; --format paddle does not need it.\n" + "\n".join(causes[:5]))
    model = onnx.load(file)
    (output,) = model.graph.output
    for node in model.graph.node:
        node.output[:] = [backends.OUTPUT_NAME if name == output.name else name for name in node.output]
    output.name = backends.OUTPUT_NAME
    for value in (*model.graph.input, output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    # ONNX Runtime warns of each constant that the converter left unused.
    used = {name for node in model.graph.node for name in node.input}
    for node in [node for node in model.graph.node if node.op_type == "Constant" and node.output[0] not in used]:
        model.graph.node.remove(node)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, file)
    return file


def starter_to_onnx(starter: Path, checkpoint: Checkpoint, file: Path) -> Path:
    """Export a starter as one ONNX file at its own input size, with the weights and the metadata inside."""
    import onnx

    model = onnx.load(graph_of(starter), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(checkpoint.weights[tensor.name], tensor.name))
    width, height = checkpoint.metadata.geometry.size
    shapes = (height, width, 3), (len(checkpoint.metadata.classes), height, width)
    for value, shape in zip((*model.graph.input, *model.graph.output), shapes, strict=True):
        for dimension, side in zip(value.type.tensor_type.shape.dim[1:], shape, strict=True):
            dimension.dim_value = side
    onnx.helper.set_model_props(model, {backends.ONNX_METADATA_KEY: checkpoint.metadata.model_dump_json()})
    onnx.save(model, file)
    return file
