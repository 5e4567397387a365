"""Importing Paddle: quietly, in an order that does not crash, and with the install line when it is missing."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType

from lanseg.system import cuda_libraries
from lanseg.system.errors import LansegError
from lanseg.system.hardware import install_line, nvidia_gpus
from lanseg.system.process import restore_signal_handlers


def require_paddle() -> None:
    if "paddle" not in sys.modules and importlib.util.find_spec("paddle") is None:
        raise LansegError(
            f"This needs PaddlePaddle, which is not installed. Add it with: {install_line(nvidia_gpus())}"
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
    _finish_import(paddle)
    if threads.isdigit():
        os.environ["OMP_NUM_THREADS"] = threads
        paddle.base.core.set_num_threads(max(int(threads), 1))
    return paddle


@functools.cache
def _finish_import(paddle: ModuleType) -> None:
    restore_signal_handlers()
    cuda_libraries.show_to_paddle(paddle)


def answer(question: str) -> None:
    """Print the answer to a query of `hardware`, "gpus" or "libraries". This runs in a subprocess."""
    paddle = import_paddle()
    if question == "libraries":
        for library in cuda_libraries.loaded_versions(paddle):
            print("answer", json.dumps(library), flush=True)
        return
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    gpus = [paddle.device.cuda.get_device_properties(index) for index in range(count)]
    print("answer", json.dumps([(gpu.name, gpu.total_memory, float(f"{gpu.major}.{gpu.minor}")) for gpu in gpus]))


@functools.cache
def fast_math_environment() -> dict[str, str]:
    """The environment that makes the MKL in Paddle's wheels use its AVX2 kernels on AMD processors too."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            words = set(file.read(8192).split())
    except OSError:
        return {}
    return {"MKL_DEBUG_CPU_TYPE": "5"} if {"AuthenticAMD", "avx2", "fma"} <= words else {}
