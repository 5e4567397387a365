"""Letting Paddle 2.6 find the CUDA libraries that pip installed. Paddle 3 finds its own.

Paddle 2.6 opens `libcudnn.so` and the like, and NVIDIA's wheels have only `libcudnn.so.8`, in folders that nothing
searches. So we keep one folder of links, under both names, and point Paddle's search flags at it.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.metadata
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder

_WHEELS = [f"nvidia-{name}-cu11" for name in ("cublas", "cuda-nvrtc", "cuda-runtime", "cudnn", "nccl")]
# bool paddle::flags::SetFlagValue(const std::string& name, const std::string& value)
_SET_FLAG = "_ZN6paddle5flags12SetFlagValueERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES8_"
# void* phi::dynload::GetCublasDsoHandle()
_OPEN_CUBLAS = "_ZN3phi7dynload18GetCublasDsoHandleEv"


class _String(ctypes.Structure):
    """libstdc++'s std::string, for a function that only reads it."""

    _fields_ = (("text", ctypes.c_char_p), ("length", ctypes.c_size_t), ("capacity", ctypes.c_size_t * 2))

    def __init__(self, text: bytes) -> None:
        super().__init__(text, len(text), (len(text), 0))


def show_to_paddle(paddle: ModuleType) -> None:
    """Call before the first operation on a GPU. Without pip's libraries, Paddle searches the system as usual."""
    is_old_build = paddle.__version__.startswith("2.6") and paddle.version.cuda().startswith("11.")
    if sys.platform != "linux" or not is_old_build or not (libraries := _installed_libraries()):
        return
    # `paddle.set_flags` does not know these flags, and LD_LIBRARY_PATH is read only as a process starts.
    if set_flag := _native_function(paddle, _SET_FLAG):
        folder = _String(bytes(link_folder(libraries)))
        for flag in (b"cuda_dir", b"cudnn_dir", b"nccl_dir"):
            set_flag(ctypes.byref(_String(flag)), ctypes.byref(folder))


def _installed_libraries() -> list[Path]:
    libraries = []
    for wheel in _WHEELS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            libraries += [Path(file.locate()) for file in importlib.metadata.files(wheel) or () if ".so." in file.name]
    return sorted(library.absolute() for library in libraries)


def link_folder(libraries: list[Path]) -> Path:
    """A folder of links to all the libraries. cuDNN looks for its parts, cuBLAS and NVRTC beside its own link."""
    name = hashlib.sha256(b"\0".join(map(bytes, libraries))).hexdigest()[:16]
    folder = cache_folder().absolute() / "cuda" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for library in libraries:
            for link in (library.name, f"{library.name.partition('.so.')[0]}.so"):
                with contextlib.suppress(FileExistsError):  # An earlier run, or another rank, made it.
                    (folder / link).symlink_to(library)
    except OSError as error:
        raise LansegError(
            f"Cannot link the CUDA libraries in {folder}: {error.strerror}. Set LANSEG_CACHE to a writable folder."
        ) from None
    return folder


def loaded_versions(paddle: ModuleType) -> Iterator[tuple[str, int | None]]:
    """Each library's name and version. None for one that Paddle cannot load.

    Paddle has no call for cuBLAS, and its loader ends the process if that is missing. So cuBLAS comes last, first as
    None and then with its version.
    """
    yield "cuDNN", max(paddle.base.core.cudnn_version(), 0) or None
    if sys.platform != "linux":
        return
    try:
        yield "NCCL", paddle.base.core.nccl_version()
    except RuntimeError:
        yield "NCCL", None
    if open_cublas := _native_function(paddle, _OPEN_CUBLAS):
        yield "cuBLAS", None
        open_cublas.restype = ctypes.c_void_p
        cublas, parts = ctypes.CDLL("cublas", handle=open_cublas()), [ctypes.c_int() for _ in range(3)]
        for kind, part in enumerate(parts):  # Major, minor, patch.
            cublas.cublasGetProperty(kind, ctypes.byref(part))
        yield "cuBLAS", parts[0].value * 10_000 + parts[1].value * 100 + parts[2].value


def _native_function(paddle: ModuleType, symbol: str) -> Any:
    return getattr(ctypes.CDLL(paddle.base.libpaddle.__file__), symbol, None)
