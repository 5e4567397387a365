"""What is installed, and whether it fits the cards."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
from pathlib import Path

from lanseg.doctor.findings import Finding
from lanseg.system import hardware
from lanseg.system.pool import usable_cores
from lanseg.version import __version__

_LIBRARIES = ("numpy", "opencv-python-headless", "onnxruntime", "paddle2onnx", "av")


def describe() -> list[str]:
    cards, cuda = hardware.nvidia_cards(), hardware.driver_cuda()
    installed = {**hardware.paddle_builds(), **hardware.installed_versions(_LIBRARIES)}
    lines = [
        f"lanseg {__version__}, Python {platform.python_version()}, {platform.platform()}, {usable_cores()} cores",
        ", ".join(f"{name} {version}" for name, version in installed.items()),
    ]
    if not cards:
        return [*lines, "No NVIDIA card"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
    lines.append(f"Driver {cards[0].driver} for CUDA {'.'.join(map(str, cuda or '?'))}, CUDA_VISIBLE_DEVICES {visible}")
    return lines + [
        f"Card {index}: {card.name}, {card.memory}, capability {card.capability or '?'}"
        for index, card in enumerate(cards)
    ]


def check_build() -> Finding:
    builds, cards = hardware.paddle_builds(), hardware.nvidia_cards()
    problem = None
    if not builds:
        problem = "Paddle is not installed"
    elif len(builds) > 1:
        problem = "both builds are installed, and one has overwritten the other"
    elif cards and hardware.CPU_BUILD in builds:
        problem = f"the CPU build cannot use the {cards[0].name}"
    elif cards and (built_for := _build_cuda()):
        driver = hardware.driver_cuda()
        if built_for < hardware.cuda_needed(cards):
            problem = f"a CUDA {built_for[0]}.{built_for[1]} build is too old for these cards"
        elif built_for >= (12, 0) and hardware.predates_cuda_12(cards):
            problem = "a CUDA 12 build has no kernels for cards this old"
        elif driver and driver[0] < built_for[0]:
            problem = f"the driver is too old for a CUDA {built_for[0]}.{built_for[1]} build"
    if problem:
        return Finding("Paddle build", "FAILED", f"{problem}. Run:\n  {hardware.install_line(cards)}")
    return Finding("Paddle build", "ok", "fits this machine")


def _build_cuda() -> tuple[int, int] | None:
    """Read from the GPU build's version file, because a build that does not fit may not import."""
    file = importlib.metadata.distribution(hardware.GPU_BUILD).locate_file("paddle/version/__init__.py")
    try:
        match = re.search(r"^cuda_version\s*=\s*'(\d+)\.(\d+)", Path(str(file)).read_text("utf-8"), re.MULTILINE)
    except OSError:
        return None
    return (int(match[1]), int(match[2])) if match else None
