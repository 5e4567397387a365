"""The models that ship in the package, which docs/starter.md describes. Imports no Paddle.

Each is a checkpoint, with an ONNX graph beside it that takes its weights from the checkpoint by name.
After changing a checkpoint, write the graphs again with `python starter/graph.py`.
"""

from __future__ import annotations

import os
from pathlib import Path

from lanseg.checkpoint import find_checkpoint
from lanseg.system.errors import LansegError

STARTER = Path(__file__).with_name("starter.safetensors")
"""The default model. It finds whole lanes, and their type."""
STARTER_PAINT = STARTER.with_stem("starter-paint")
"""Segments all paint on the road as one class."""
STARTERS = {file.stem: file for file in (STARTER, STARTER_PAINT)}


def resolve_weights(weights: str | os.PathLike[str] | None) -> Path:
    """The path that a `--weights` value means. A run of the user's comes before a shipped model of the same name."""
    if weights is None:
        return STARTER
    path = Path(weights).expanduser()
    if str(path) in STARTERS and not (path / "lanseg.json").is_file():
        try:
            find_checkpoint(path)
        except LansegError:
            return STARTERS[str(path)]
    is_graph = path.suffix == ".onnx" and is_starter(path.with_suffix(STARTER.suffix))
    return path.with_suffix(STARTER.suffix) if is_graph else path


def is_starter(path: Path) -> bool:
    return any(path.resolve() == file.resolve() for file in STARTERS.values())


def graph_of(starter: Path) -> Path:
    return starter.with_suffix(".onnx")
