"""Where an export goes. It replaces only an earlier export, which is known by the card in it."""

from __future__ import annotations

import os
from pathlib import Path

from lanseg.checkpoint import ModelCard
from lanseg.predict import backends
from lanseg.system.errors import LansegError

_PADDLE_FILES = {
    backends.PADDLE_CARD_FILE,
    *(f"{backends.PADDLE_PREFIX}.{suffix}" for suffix in ("json", "pdmodel", "pdiparams", "pdiparams.info")),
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
    """An earlier export is replaced whole, so the folder must hold nothing else."""
    is_free = not any(out.iterdir()) if out.is_dir() else not os.path.lexists(out)
    if out.suffix.lower() == ".onnx" or not (is_free or _is_paddle_export(out)):
        raise LansegError(f"--out {out}: Paddle's format is a folder of its own. Choose a new or empty folder.")
    return out.resolve() if out.is_dir() else out


def _is_onnx_export(file: Path) -> bool:
    from lanseg.predict.export.convert import require_converter

    require_converter()
    import onnx
    from google.protobuf.message import DecodeError

    try:
        properties = onnx.load(file, "protobuf", load_external_data=False).metadata_props
        ModelCard.parse({each.key: each.value for each in properties}[backends.ONNX_CARD_KEY], file)
    except (OSError, DecodeError, KeyError, LansegError):
        return False
    return True


def _is_paddle_export(folder: Path) -> bool:
    try:
        backends.read_paddle_card(folder)
    except (OSError, LansegError):
        return False
    return all(file.name in _PADDLE_FILES and file.is_file() for file in folder.iterdir())
