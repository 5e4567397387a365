"""The NVIDIA cards and Paddle builds on this machine, found without importing Paddle or starting CUDA."""

from __future__ import annotations

import contextlib
import importlib.metadata
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from lanseg.system.errors import LansegError

CPU_BUILD, GPU_BUILD = "paddlepaddle", "paddlepaddle-gpu"
_PADDLE_WHEELS = "https://www.paddlepaddle.org.cn/packages/stable"
_PROBE = """
from lanseg.system.runtime import import_paddle
paddle = import_paddle()
print("devices", paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0)
"""


@dataclass(frozen=True)
class Card:
    name: str
    memory: str
    driver: str
    capability: float
    """0 where the driver is too old to say."""


def _nvidia_smi(*arguments: str) -> str:
    if not (program := shutil.which("nvidia-smi")):
        return ""
    try:
        return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def nvidia_cards() -> list[Card]:
    for fields in ("name,memory.total,driver_version,compute_cap", "name,memory.total,driver_version"):
        rows = _nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader").splitlines()
        cells = [[*(cell.strip() for cell in row.split(",")), ""] for row in rows if row.count(",") >= 2]
        if cells:
            return [
                Card(name, memory, driver, float(capability) if re.fullmatch(r"\d+\.\d+", capability) else 0.0)
                for name, memory, driver, capability, *_ in cells
            ]
    return []


def driver_cuda() -> tuple[int, int] | None:
    """The newest CUDA version that the driver runs."""
    match = re.search(r"CUDA Version:\s*(\d+)\.(\d+)", _nvidia_smi())
    return (int(match[1]), int(match[2])) if match else None


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def paddle_builds() -> dict[str, str]:
    """With both installed, one has overwritten the other's files."""
    return installed_versions((CPU_BUILD, GPU_BUILD))


def cuda_needed(cards: list[Card]) -> tuple[int, int]:
    """The oldest of Paddle's CUDA builds that has kernels for all the cards."""
    newest = max((card.capability for card in cards), default=0.0)
    return (12, 9) if newest >= 10 else (12, 0) if newest >= 9 else (11, 0)


def predates_cuda_12(cards: list[Card]) -> bool:
    """Paddle's CUDA 12 builds have no kernels for Pascal cards."""
    return any(0 < card.capability < 7 for card in cards)


def install_line(cards: list[Card]) -> str:
    remove = f"pip uninstall -y {CPU_BUILD} {GPU_BUILD} && " if paddle_builds() else ""
    if not cards:
        return f"{remove}pip install {CPU_BUILD}"
    needed, driver = cuda_needed(cards), driver_cuda() or (12, 6)
    old = driver < (12, 0) or predates_cuda_12(cards)
    flavour = "cu129" if needed >= (12, 9) else "cu118" if old and needed < (12, 0) else "cu126"
    if needed[0] > driver[0]:
        remove = f"update the NVIDIA driver, then: {remove}"
    return f'{remove}pip install "{GPU_BUILD}>=3" -i {_PADDLE_WHEELS}/{flavour}/'


def visible_gpu_count(environment: dict[str, str]) -> int:
    """How many devices Paddle can use. It is asked in another process, so this one never holds a CUDA context."""
    if set(paddle_builds()) == {CPU_BUILD}:
        return 0
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, env=environment)
    if not (match := re.search(r"^devices (\d+)$", probe.stdout, re.MULTILINE)):
        cause = probe.stderr.strip().splitlines()[-1:] or [f"exit status {probe.returncode}"]
        raise LansegError(f"PaddlePaddle does not start: {cause[0]}\n`lanseg doctor` says what to install.")
    return int(match[1])
