"""The result of one check."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

# A healthy card multiplies with a 10-bit mantissa, in float32 too (TF32). A broken pass is off by a half or more.
TOLERANCE = {"cpu": 2e-3, "gpu": 2e-1}


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "FAILED", "skipped", "info"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<8}{self.name}: {self.detail}"


def compare(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> Finding:
    """By relative distance. NaN fails, and so does an expected value of all zeros, which would prove nothing."""
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected))
    return Finding(
        name, "ok" if error <= tolerance else "FAILED", f"relative error {error:.1e} (limit {tolerance:.0e})"
    )
