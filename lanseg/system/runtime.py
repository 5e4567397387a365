"""Importing Paddle: quietly, in an order that does not crash, and with the install line when it is missing."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType

from lanseg.system.errors import LansegError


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
    for name, value in fast_math_environment().items():
        os.environ.setdefault(name, value)
    # Paddle prints a warning when this is set to anything but 1, and sets it to 1 when it is absent.
    threads = os.environ.pop("OMP_NUM_THREADS", "") if "paddle" not in sys.modules else ""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            paddle = importlib.import_module("paddle")
    except ImportError as error:
        raise LansegError(f"PaddlePaddle cannot be imported: {error}. `lanseg doctor` says what to install.") from None
    if threads.isdigit():
        os.environ["OMP_NUM_THREADS"] = threads
        paddle.base.core.set_num_threads(max(int(threads), 1))
    return paddle


@functools.cache
def fast_math_environment() -> dict[str, str]:
    """The MKL in Paddle's wheels keeps its AVX2 matrix kernels from AMD processors unless it is told to use them."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            words = set(file.read(8192).split())
    except OSError:
        return {}
    return {"MKL_DEBUG_CPU_TYPE": "5"} if {"AuthenticAMD", "avx2", "fma"} <= words else {}
