"""`lanseg.export`: writes a checkpoint for deployment, and keeps the result only if it passes its checks."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from lanseg.data.dataset import evenly
from lanseg.deploy import convert
from lanseg.deploy.check import CHECKED_FRAMES, compare, find_frames
from lanseg.evaluation.selection import Model
from lanseg.models.starter import is_starter, resolve_weights
from lanseg.predict import backends
from lanseg.predict.predictor import STARTER_NOTE
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.files import remove_leftovers, require_room, scratch_folder
from lanseg.system.names import PathLike, as_path

FORMATS = ("onnx", "paddle")
_GRAPH_BYTES = 1 << 20
_PADDLE_FILES = {
    backends.PADDLE_METADATA_FILE,
    *(f"{backends.PADDLE_PREFIX}.{suffix}" for suffix in ("json", "pdmodel", "pdiparams", "pdiparams.info")),
}


def export(
    weights: PathLike | None = None,
    *,
    out: PathLike,
    format: str = "onnx",
    data: PathLike | None = None,
    int8: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Write a run, a checkpoint or a starter (the default) as ONNX or in Paddle's inference format.

    `data` is a data set, images or a video on which to check the export, and to calibrate `int8`. The default is the
    run's own data. Returns the export's `path` and the results of the checks.
    """
    if (kind := str(format).lower()) not in FORMATS:
        raise unknown_name("format", kind, FORMATS)
    if int8 and kind != "onnx":
        raise LansegError("--int8 uses ONNX Runtime's quantiser, so it needs --format onnx.")
    source = resolve_weights(weights)
    if backends.is_export(source):
        raise LansegError(f"{source} is an export already. Give --weights the run folder or checkpoint it came from.")
    checkpoint = backends.read_trusted(source, trust_code)
    find_target = onnx_target if kind == "onnx" else paddle_target
    target = find_target(Path(out).expanduser())
    has_graph = kind == "onnx" and is_starter(source)
    if has_graph:
        convert.require_packages("onnx")
    elif kind == "onnx":
        convert.require_converter()
    # On a full disk, Paddle truncates a file with no error. An ONNX export needs room for several copies.
    size = sum(tensor.nbytes for tensor in checkpoint.weights.values()) + _GRAPH_BYTES
    require_room(target, size if kind == "paddle" else (4 if int8 else 2) * size)
    # On the CPU, the comparison is free of TF32's rounding.
    network = backends.load_backend(source, "cpu") if has_graph else backends.build_backend(checkpoint, "cpu")
    frames = find_frames(Model(network.metadata, source), as_path(data), for_int8=int8)
    checked = evenly(frames.for_scoring, CHECKED_FRAMES)
    checked_on = frames.describe(len(checked))
    notes, quantised = [STARTER_NOTE] if weights is None else [], None

    # The nearest folder that exists is on the right disk for a rename, and a failure then leaves no new folder.
    nearby = next(folder for folder in target.absolute().parents if folder.is_dir())
    remove_leftovers(nearby, recursive=False)
    with scratch_folder(nearby) as scratch:
        try:
            if isinstance(network, backends.PaddleBackend):
                result = convert.save_program(network, scratch / "paddle")
                if kind == "onnx":
                    properties = {backends.ONNX_METADATA_KEY: network.metadata.model_dump_json()}
                    result = convert.to_onnx(result, scratch / "model.onnx", properties)
            else:
                result = convert.starter_to_onnx(source, checkpoint, scratch / "model.onnx")
            agreement = compare(network, backends.load_backend(result, "cpu"), map(frames.read, checked))
        except LansegError:
            require_room(target, size)  # The disk may have filled meanwhile, and that is then the cause.
            raise
        if not agreement.holds:
            raise LansegError(
                f"The export does not agree with {source} on {checked_on}: {agreement}. Nothing was written. "
                "Try the other --format, and report this with the output of `lanseg doctor`."
            )
        if int8:
            from lanseg.deploy.int8 import quantise

            result, quantised = quantise(result, frames, notes.append)
        find_target(target)  # A user's file may have appeared there meanwhile.
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            target.replace(scratch / "earlier")
        result.replace(target)
    return {
        "path": str(target),
        "format": kind,
        "bytes": sum(file.stat().st_size for file in (target.iterdir() if target.is_dir() else [target])),
        "checked_on": checked_on,
        "lane_iou": agreement.lane_iou,
        "max_difference": agreement.difference,
        "int8": quantised,
        "notes": notes,
    }


def onnx_target(out: Path) -> Path:
    if out.suffix.lower() != ".onnx" or out.is_dir():
        if out.is_file():
            raise LansegError(f"--out {out} is a file that does not end in .onnx. Choose a name such as model.onnx.")
        out /= "model.onnx"
    if os.path.lexists(out) and not _is_onnx_export(out):
        raise LansegError(f"{out} would be replaced, and `lanseg export` did not write it. Choose another --out.")
    return out


def paddle_target(out: Path) -> Path:
    """The folder for a Paddle export. It must be new, empty or an earlier export, since it is replaced whole."""
    is_free = not any(out.iterdir()) if out.is_dir() else not os.path.lexists(out)
    if out.suffix.lower() == ".onnx" or not (is_free or _is_paddle_export(out)):
        raise LansegError(f"--out {out}: a Paddle export needs a folder of its own. Choose a new or empty folder.")
    return out.resolve() if out.is_dir() else out


def _is_onnx_export(file: Path) -> bool:
    try:
        backends.OnnxBackend(file, "cpu")
    except LansegError:
        return False
    return True


def _is_paddle_export(folder: Path) -> bool:
    try:
        backends.read_paddle_metadata(folder)
    except (OSError, LansegError):
        return False
    return all(file.name in _PADDLE_FILES and file.is_file() for file in folder.iterdir())
