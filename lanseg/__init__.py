"""Lane-marking segmentation on PaddlePaddle. The names in `__all__` are the whole public interface."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lanseg.version import __version__ as __version__

if TYPE_CHECKING:
    from lanseg.api import Trainer, batches, build_model, open_dataset, train
    from lanseg.data.check import check
    from lanseg.deploy.export import export
    from lanseg.evaluation.score import evaluate
    from lanseg.predict.predictor import Predictor
    from lanseg.system.errors import LansegError

__all__ = [
    "LansegError",
    "Predictor",
    "Trainer",
    "batches",
    "build_model",
    "check",
    "evaluate",
    "export",
    "open_dataset",
    "train",
]

_HOMES = {
    "LansegError": "lanseg.system.errors",
    "Predictor": "lanseg.predict.predictor",
    "check": "lanseg.data.check",
    "evaluate": "lanseg.evaluation.score",
    "export": "lanseg.deploy.export",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'lanseg' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "lanseg.api")), name)
