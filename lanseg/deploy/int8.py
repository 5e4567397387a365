"""Quantises an ONNX export with ONNX Runtime's own quantiser, as far as accuracy allows."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.confusion import PixelScores
from lanseg.data.dataset import evenly
from lanseg.deploy.check import CALIBRATION_FRAMES, SCORED_FRAMES, Frames
from lanseg.predict.backends import (
    INPUT_NAME,
    ONNX_METADATA_KEY,
    Backend,
    OnnxBackend,
    first_line,
    import_onnxruntime,
    milliseconds,
)
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError

MAX_LOSS = 0.005
_FLOAT_ENDS = ((0, 0), (0.1, 0.2), (0.25, 0.35), (0.45, 0.45))
"""The fractions of the convolutions, at the start and at the end, that stay float in each try. The last always does.

Those layers work on the finest grid, where rounding moves a thin line's edges.
"""
_OPERATIONS = ["Conv", "Add", "Relu", "MaxPool", "Concat"]


class _Try(NamedTuple):
    loss: float
    file: Path
    layers: int


def quantise(file: Path, frames: Frames, note: Callable[[str], None]) -> tuple[Path, dict[str, Any]]:
    """Quantise `file`, losing less IoU than MAX_LOSS. Returns the new file, beside it, and a report on both."""
    exact = OnnxBackend(file, "cpu")
    calibration, scored = (
        evenly(frames.for_calibration, CALIBRATION_FRAMES),
        evenly(frames.for_scoring, SCORED_FRAMES),
    )
    # Cropped as `infer` would crop them.
    predictions = Predictor([exact]).stream(map(frames.read, calibration))
    inputs = [each.views[0][0].to_network(each.image)[None] for each in predictions]
    if not (before := lane_iou(exact, exact, frames, scored)):
        raise LansegError(
            f"The model finds no marking in {frames.describe(len(scored))}, so int8's accuracy cannot be checked. "
            "Give --data frames that show some."
        )
    folded, names, convolutions = _fold(file)
    tries: list[_Try] = []
    for head, tail in _FLOAT_ENDS:
        first, end = round(head * len(convolutions)), len(convolutions) - max(round(tail * len(convolutions)), 1)
        if first < end:
            result = file.with_name(f"int8-{len(tries)}.onnx")
            _quantise(folded, result, names[convolutions[first] : convolutions[end]], inputs, exact.metadata)
            loss = before - lane_iou(OnnxBackend(result, "cpu"), exact, frames, scored)
            tries.append(_Try(loss, result, end - first))
            if loss < MAX_LOSS / 2:  # Keep half of the limit as a margin for frames that were not scored.
                break
    if not tries:
        raise LansegError("This network has too few convolutions to quantise. Export it without --int8.")
    loss, result, layers = min(tries)
    if not loss < MAX_LOSS:
        raise LansegError(
            f"In int8 this model loses at least {loss:.4f} lane IoU on {frames.describe(len(scored))}, and the limit "
            f"is {MAX_LOSS}. Nothing was written. Export it without --int8, or give --data more frames."
        )
    float_ms, int8_ms = milliseconds([exact, OnnxBackend(result, "cpu")], frames.read(scored[0]))
    if int8_ms >= float_ms:
        note(
            f"On this processor int8 is no faster than float: {int8_ms:.1f} ms per frame against {float_ms:.1f}. It is "
            "smaller, and may be faster on CPUs with int8 instructions (VNNI, or Arm's dot product)."
        )
    if frames.source is None:
        note("int8 was calibrated on generated scenes. For a more reliable result, give --data your own frames.")
    return result, {
        "calibrated_on": frames.describe(len(calibration)),
        "scored_on": frames.describe(len(scored)),
        "labelled": frames.evaluator is not None,
        "layers": len(convolutions),
        "quantised_layers": layers,
        "float": {"lane_iou": before, "bytes": file.stat().st_size, "ms": float_ms},
        "int8": {"lane_iou": before - loss, "bytes": result.stat().st_size, "ms": int8_ms},
    }


def lane_iou(model: Backend, exact: Backend, frames: Frames, items: Sequence[Any]) -> float:
    """The model's foreground mIoU, as `lanseg eval` gives it.

    With no labels, it is the IoU to be expected if `exact`'s probabilities are right. The two masks' own IoU would
    count every flip of a borderline pixel, though such a flip is as likely to be right as wrong.
    """
    predictor, reference, count = Predictor([model]), Predictor([exact]), len(exact.metadata.classes)
    if evaluator := frames.evaluator:
        total = evaluator.total(evaluator.map(predictor, items, evaluator.count))
        return PixelScores(total.confusion, evaluator.classes.names).foreground_miou
    common, either, is_found = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    for image in map(frames.read, items):
        truth, mask = reference(image), predictor(image).mask
        [(geometry, scores)] = truth.views
        for index in range(1, count):
            expected, marked = geometry.to_source(scores[index], truth.frame), mask == index
            common[index] += (both := expected[marked].sum())
            either[index] += expected.sum() + np.count_nonzero(marked) - both
            is_found[index] |= (truth.mask == index).any()
    return float(np.mean(common[is_found] / either[is_found])) if is_found.any() else 0.0


def _fold(file: Path) -> tuple[Path, list[str], list[int]]:
    """Fold the batch norms in. Returns the new file, its nodes' names, and the indices of its convolutions."""
    import onnx

    onnxruntime, folded = import_onnxruntime(), file.with_name("folded.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folded), 3
    onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    model = onnx.load(folded)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    onnx.save(model, folded)
    nodes = model.graph.node
    return folded, [node.name for node in nodes], [at for at, node in enumerate(nodes) if node.op_type == "Conv"]


def _quantise(folded: Path, result: Path, names: list[str], inputs: list[np.ndarray], metadata: Metadata) -> None:
    import onnx

    try:
        from onnxruntime import quantization
    except ImportError as error:
        raise LansegError(f"ONNX Runtime's quantiser cannot be imported ({error}): pip install {error.name}") from None
    batches = iter(inputs)
    reader = SimpleNamespace(get_next=lambda: None if (batch := next(batches, None)) is None else {INPUT_NAME: batch})
    try:
        with _quiet():
            quantization.quantize_static(
                folded,
                result,
                reader,
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=_OPERATIONS,
                nodes_to_quantize=names,
                per_channel=True,
                # Without VNNI, x86 sums of 8-bit weights saturate. With 7 bits, every processor gives these results.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
    except OSError:
        raise
    except Exception as error:  # The quantiser's errors share no narrower base.
        raise LansegError(f"ONNX Runtime cannot quantise this network: {first_line(error)}") from error
    model = onnx.load(result)
    del model.graph.value_info[:]
    onnx.helper.set_model_props(model, {ONNX_METADATA_KEY: metadata.model_dump_json()})
    onnx.save(model, result)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the quantiser, which logs advice that `_fold` already follows, and adds a handler to the root logger."""
    root, handler, drop = logging.getLogger(), logging.NullHandler(), logging.Filter("nothing")
    root.addHandler(handler)
    root.addFilter(drop)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        root.removeFilter(drop)
        root.removeHandler(handler)
