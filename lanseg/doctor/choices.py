"""Timing the ways to run the program, to find the best flags for this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lanseg.doctor.findings import Finding
from lanseg.system.errors import LansegError
from lanseg.training.launch.supervisor import Stopped
from lanseg.training.plan.devices import Devices

Settings = dict[str, Any]
# Timings of one program differ by a few percent.
_REAL_GAIN = 1.05


class Timing(NamedTuple):
    program: str
    """What was in effect."""
    images_per_second: float
    is_whole: bool
    """False if a choice failed its proof."""


def alternatives(devices: Devices, has_cinn: bool) -> dict[str, Settings]:
    """By flag, the departures from the defaults. None of them changes more than the rounding."""
    if not devices.on_gpu:
        return {"--compile": {"train.compile": True}, "--layout nhwc": {"train.layout": "nhwc"}}
    capability = min(card.capability for card in devices.cards)
    offers: list[tuple[str, Settings, bool]] = [
        ("--layout nchw", {"train.layout": "nchw"}, capability >= 7),
        ("--precision bfloat16", {"train.precision": "bfloat16"}, capability >= 8),
        ("--no-cudnn-search", {"train.cudnn_search": False}, True),
        ("--no-compile", {"train.compile": False}, True),
        ("--cinn", {"train.cinn": True}, has_cinn),
    ]
    return {flag: settings for flag, settings, is_offered in offers if is_offered}


def find_best(offers: dict[str, Settings], default: Timing, time: Callable[[Settings], Timing]) -> Iterator[Finding]:
    """Each offer is tried on top of those that were kept before it."""
    best = default
    flags: list[str] = []
    kept: Settings = {}
    for flag, settings in offers.items():
        name = " ".join(["speed with", *flags, flag])
        try:
            timing = time(kept | settings)
        except Stopped:
            raise
        except LansegError as error:
            yield Finding(name, "info", f"it does not run here: {str(error).splitlines()[0]}")
            continue
        if not timing.is_whole:
            yield Finding(name, "info", "it failed its proof, as the warning above says")
            continue
        speed = timing.images_per_second
        yield Finding(
            name, "info", f"{speed:.1f} images/s, {speed / default.images_per_second:.2f}× ({timing.program})"
        )
        if speed > best.images_per_second * _REAL_GAIN:
            best, flags, kept = timing, [*flags, flag], kept | settings
    gain = best.images_per_second / default.images_per_second
    advice = (
        f"{' '.join(flags)}, for {gain:.2f}× the default's speed" if flags else "none: the defaults are the fastest"
    )
    yield Finding("best flags for `lanseg train`", "info", advice)
