"""Paddle's builds, and which GPUs and drivers each can use. tools/install.py reads this with no package installed."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CPU_BUILD, GPU_BUILD = "paddlepaddle", "paddlepaddle-gpu"
CPU_REQUIREMENT = f"{CPU_BUILD}>=2.6.2,<3.4"
_TESTED_PADDLE_3 = ">=3.2,<3.4"
_PADDLE_WHEELS = "https://www.paddlepaddle.org.cn/packages/stable"

Version = tuple[int, int]


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int
    """In bytes. 0 where the driver does not say."""
    capability: float
    """0 where the driver is too old to say."""

    def __str__(self) -> str:
        return f"{self.name} (capability {self.capability or 'unknown'})"


@dataclass(frozen=True)
class Build:
    """A GPU build of Paddle."""

    paddle: str
    cuda: Version
    architectures: tuple[int, ...]
    """The architectures of its kernels: 86 is sm_86. No build has PTX, from which a driver could compile others."""
    index: str | None = None
    """None for pip's default index."""

    def __str__(self) -> str:
        return f"Paddle {self.paddle} for CUDA {self.cuda[0]}.{self.cuda[1]}"

    @property
    def requirement(self) -> str:
        return f"{GPU_BUILD}{_TESTED_PADDLE_3}" if self.index else f"{GPU_BUILD}=={self.paddle}"

    def has_kernels(self, gpu: Gpu) -> bool:
        """A kernel runs on later GPUs of the same major capability. An unknown GPU is older than CUDA 12."""
        if not gpu.capability:
            return self.cuda < (12, 0)
        wanted = round(gpu.capability * 10)
        return any(built // 10 == wanted // 10 and built <= wanted for built in self.architectures)

    def runs_on(self, driver: Version | None) -> bool:
        """A driver runs every CUDA of its own major version, and all older ones."""
        return driver is None or driver[0] >= self.cuda[0]

    def mismatch(self, gpus: Sequence[Gpu], driver: Version | None) -> str | None:
        """Why this build cannot use these GPUs, or None if it can."""
        if lacking := [gpu for gpu in gpus if not self.has_kernels(gpu)]:
            return f"{self} has no kernels for the {lacking[0]}"
        if gpus and driver and not self.runs_on(driver):
            return f"the NVIDIA driver runs CUDA up to {driver[0]}.{driver[1]}, which is too old for {self}"
        return None


BUILDS = (
    Build("3", (12, 6), (70, 75, 80, 86, 89, 90), f"{_PADDLE_WHEELS}/cu126/"),
    Build("3", (12, 9), (75, 80, 86, 89, 90, 100, 120), f"{_PADDLE_WHEELS}/cu129/"),
    Build("3", (11, 8), (60, 61, 70, 75, 80, 86), f"{_PADDLE_WHEELS}/cu118/"),
    Build("2.6.2", (11, 8), (61, 70, 75, 80, 86)),
)
"""In order of preference."""


def fitting_builds(gpus: Sequence[Gpu], driver: Version | None) -> list[Build]:
    """The builds that fit these GPUs, this processor and this Python, the best first."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return []
    published = [build for build in BUILDS if build.index or sys.version_info < (3, 13)]
    return [build for build in published if not build.mismatch(gpus, driver)]


def why_none_fits(gpus: Sequence[Gpu], driver: Version | None) -> str:
    """The cause and the fix, when `fitting_builds` is empty."""
    if newer := fitting_builds(gpus, None):
        oldest = min(newer, key=lambda build: build.cuda)
        return f"Update the NVIDIA driver: {oldest.mismatch(gpus, driver)}."
    if not fitting_builds([], None):
        return f"Paddle's GPU builds are for x86-64, not {platform.machine()}. Compile Paddle from source."
    choose = "Choose GPUs with CUDA_DEVICE_ORDER=PCI_BUS_ID and CUDA_VISIBLE_DEVICES, by nvidia-smi's numbers."
    if not (unusable := [gpu for gpu in gpus if not fitting_builds([gpu], None)]):
        return f"No one build of Paddle has kernels for all these GPUs. {choose}"
    fix = choose if len(unusable) < len(gpus) else "Compile Paddle from source, or use another GPU."
    return f"No build of Paddle has kernels for the {unusable[0]}. {fix}"


def installed_gpu_build() -> Build | None:
    """The installed GPU build, or None. It reads the version file, since an unsuitable build may fail to import."""
    try:
        file = importlib.metadata.distribution(GPU_BUILD).locate_file("paddle/version/__init__.py")
        return describe_build(Path(str(file)).read_text("utf-8"))
    except (importlib.metadata.PackageNotFoundError, OSError):
        return None


def describe_build(version_file: str) -> Build | None:
    """Parse Paddle's version file. Recent wheels list their architectures, and BUILDS has those of the others."""
    fields = dict(re.findall(r"^(\w+)\s*=\s*'?(.*?)'?$", version_file, re.MULTILINE))
    if not (match := re.match(r"(\d+)\.(\d+)", fields.get("cuda_version", ""))):
        return None
    paddle, cuda = fields.get("full_version", "?"), (int(match[1]), int(match[2]))
    listed = tuple(map(int, re.findall(r"\d+", fields.get("compiled_cuda_archs", ""))))
    known = [build.architectures for build in BUILDS if build.cuda == cuda and paddle.startswith(build.paddle)]
    return Build(paddle, cuda, listed or known[0]) if listed or known else None
