"""Importing Paddle: quietly, in an order that does not crash, and with the install line when it is missing."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import warnings
from types import ModuleType

from lanseg.errors import LansegError


def require_paddle() -> None:
    if "paddle" not in sys.modules and importlib.util.find_spec("paddle") is None:
        raise LansegError(
            "This needs PaddlePaddle, which is not installed. For the CPU: pip install paddlepaddle. "
            "For NVIDIA cards, `lanseg doctor` prints the line that fits them."
        )


def import_paddle() -> ModuleType:
    require_paddle()
    # Paddle 2.6 brings its own zlib symbols, and a library that is loaded after it crashes in them.
    for name in ("zlib", "cv2", "PIL.Image"):
        importlib.import_module(name)
    os.environ.setdefault("GLOG_minloglevel", "2")
    # Paddle prints a warning when this is set to anything but 1, and sets it to 1 when it is absent.
    threads = os.environ.pop("OMP_NUM_THREADS", None) if "paddle" not in sys.modules else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            paddle = importlib.import_module("paddle")
    except ImportError as error:
        raise LansegError(f"PaddlePaddle cannot be imported: {error}. `lanseg doctor` says what to install.") from None
    if threads:
        os.environ["OMP_NUM_THREADS"] = threads
    return paddle
