"""Choosing the crop and the network's size from the data and the device."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanseg.config.fields import Size
from lanseg.config.schema import GeometryConfig
from lanseg.data.dataset import Survey
from lanseg.data.discovery.source import some_of
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError

_CPU_PIXELS = 512 * 128
_GPU_PIXELS = 1536 * 512
_SIDE_MULTIPLE = 32
# Room above the highest marking, as a fraction of the height, for context and for a camera that pitches.
_CROP_MARGIN = 0.03
# A label is a stray (an outlier) if its top is this fraction of the height above nearly all marked pixels.
_STRAY_DISTANCE = 0.08
_FEW_PIXELS = 0.002


def find_strays(survey: Survey) -> np.ndarray:
    """Booleans: the training labels that have a marking far above nearly all of the marked pixels."""
    bands = np.cumsum(survey.row_pixels)
    first_band = np.searchsorted(bands, _FEW_PIXELS * bands[-1])
    strays = survey.label_tops < first_band / len(bands) - _STRAY_DISTANCE
    # A small class, such as a sign, may belong up there. Most of the labels that have it then reach that high.
    holders = survey.class_presence[:, 1:]
    lives_high = 2 * holders[strays].sum(axis=0) > holders.sum(axis=0)
    return strays & ~holders[:, lives_high].any(axis=1)


def stray_note(survey: Survey, names: Sequence[str]) -> str | None:
    """Names the training labels whose highest markings the automatic crop leaves out."""
    crop = suggest_crop(survey)
    cut = np.flatnonzero(survey.label_tops < crop / survey.frame[1])
    if not len(cut):
        return None
    highest_first = [names[index] for index in cut[np.argsort(survey.label_tops[cut], kind="stable")]]
    return (
        f"The automatic crop of {crop} rows leaves out stray markings, far above the rest, in the labels of "
        f"{some_of(highest_first, 5)}. Erase them, or keep them with a smaller --crop-top."
    )


def suggest_crop(survey: Survey) -> int:
    """How many top rows have no marking, ignoring strays and the highest 0.5% of the other labels."""
    tops = survey.label_tops[~np.isnan(survey.label_tops) & ~find_strays(survey)]
    if not len(tops):
        return 0
    fraction = float(np.quantile(tops, 0.005, method="lower")) - _CROP_MARGIN
    # A multiple of 8 falls between pixels at every reduced JPEG scale.
    return max(round(min(fraction, 0.75) * survey.frame[1] / 8) * 8, 0)


def suggest_size(seen: Size, on_gpu: bool, learnt_at: Size | None = None) -> Size:
    """The size with the shape of `seen` that fits the device's budget of pixels, never enlarged.

    `learnt_at` is the size that the starting weights were trained at. The result grows towards its width, but never
    past its number of pixels.
    """
    scale = math.sqrt((_GPU_PIXELS if on_gpu else _CPU_PIXELS) / math.prod(seen))
    if learnt_at:
        scale = max(scale, min(learnt_at[0] / seen[0], math.sqrt(math.prod(learnt_at) / math.prod(seen))))
    scale = min(scale, 1.0)
    width, height = (max(round(side * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for side in seen)
    return width, height


def choose_geometry(config: GeometryConfig, survey: Survey, on_gpu: bool) -> Geometry:
    frame = config.frame or survey.frame
    if config.birds_eye:
        size = config.size or suggest_size((frame[1], frame[1]), on_gpu)
        return Geometry(size=size, frame=frame, birds_eye=config.birds_eye)
    crop = round(suggest_crop(survey) * frame[1] / survey.frame[1]) if config.crop_top == "auto" else config.crop_top
    if crop >= frame[1]:
        raise LansegError(
            f"--crop-top {crop} leaves nothing of frames {frame[1]} rows high. Give fewer rows, or --crop-top auto."
        )
    # Finding the bonnet takes the frames themselves, so a run resolves `auto` before it comes here.
    bonnet = 0 if config.crop_bottom == "auto" else config.crop_bottom
    if (rows := frame[1] - crop - bonnet) <= 0:
        raise LansegError(
            f"--crop-bottom {bonnet} leaves nothing of the {frame[1] - crop} rows below the top crop. Give fewer rows."
        )
    size = config.size or suggest_size((frame[0], rows), on_gpu)
    return Geometry(size=size, frame=frame, crop_top=crop, crop_bottom=bonnet)
