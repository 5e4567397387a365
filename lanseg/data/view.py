"""Chooses what the network sees: a crop for each data set, and one input size for all.

`train`, `check` and `lanseg.batches` all use this. The result is a `Geometry`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.schema import Config, GeometryConfig
from lanseg.data.dataset import Dataset, DataStats, Sample, evenly
from lanseg.geometry import Crop, Geometry, size_of
from lanseg.lanes.horizon import find_bonnet, find_horizon
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of

_CPU_PIXELS = 512 * 128
_GPU_PIXELS = 1536 * 512
_SIDE_MULTIPLE = 32
# Room above the highest marking, as a fraction of the height, for context and for a camera that pitches.
_CROP_MARGIN = 0.03
# A label is an outlier if its top is this fraction of the height above nearly all marked pixels.
_OUTLIER_DISTANCE = 0.08
_FEW_PIXELS = 0.002
_FRAMES_FOR_BONNET = 12
_CROP_KEYS = {"crop_top", "crop_bottom"}


def choose_geometry(
    config: Config, dataset: Dataset, set_stats: Sequence[DataStats], on_gpu: bool, starter_size: Size | None = None
) -> Geometry:
    """Choose the geometry from each data set's statistics. `starter_size` is the starter's input size, if any."""
    view, sets = config.geometry, dataset.parts
    size = view.size or (config.stages[-1].size if config.stages else None)
    if view.birds_eye:
        if len(sets) > 1:
            raise LansegError("geometry.birds_eye fits one camera. Give one --data, or leave it out.")
        frame = view.frame or set_stats[0].frame
        return Geometry(size=size or suggest_size((frame[1], frame[1]), on_gpu), frame=frame, birds_eye=view.birds_eye)
    crops = [_crop(_view_of_set(config, index), *each) for index, each in enumerate(zip(sets, set_stats, strict=True))]
    if not size:
        # Use the tallest aspect ratio: stretching a wide crop loses little, but squashing a tall one loses much.
        shape = max((crop.frame[1] - crop.crop_top - crop.crop_bottom) / crop.frame[0] for crop in crops)
        width = max(crop.frame[0] for crop in crops)  # So that one set of small frames does not shrink the others.
        size = suggest_size((width, round(width * shape)), on_gpu, starter_size)
    views = [crop.at_size(size) for crop in crops]
    if len(sets) == 1:
        return views[0]
    # Inference matches a camera by its frame size, so restate each crop for the set's real size.
    crops = [each.crop_of(part.path, stats.frame) for each, part, stats in zip(views, sets, set_stats, strict=True)]
    return min(views, key=lambda each: each.hidden_fraction).model_copy(update={"crops": tuple(crops)})


def _view_of_set(config: Config, index: int) -> GeometryConfig:
    """The geometry settings of one data set, with its own crops applied."""
    return config.geometry.replace(**config.data.own(index).model_dump(include=_CROP_KEYS, exclude_none=True))


def _crop(view: GeometryConfig, dataset: Dataset, stats: DataStats) -> Crop:
    frame = view.frame or stats.frame
    scale = frame[1] / stats.frame[1]
    top = round(suggest_crop(stats) * scale) if view.crop_top == "auto" else view.crop_top
    bottom = round(_bonnet_rows(dataset, stats) * scale) if view.crop_bottom == "auto" else view.crop_bottom
    if top + bottom >= frame[1]:
        flag = f"--crop-top {top}" if top >= frame[1] else f"With the top {top} rows cropped, --crop-bottom {bottom}"
        raise LansegError(
            f"{flag} leaves nothing of the frames of {dataset.root}, which are {frame[1]} rows high. "
            "Give fewer rows, or auto."
        )
    return Crop(data=dataset.path, frame=frame, crop_top=top, crop_bottom=bottom)


def _bonnet_rows(dataset: Dataset, stats: DataStats) -> int:
    """The number of bottom rows that the bonnet covers, in frames of the most common size."""
    samples = evenly(dataset.train, _FRAMES_FOR_BONNET)
    images = (dataset.read_image(sample) for sample in samples)
    frames = [image for image in images if size_of(image) == stats.frame]
    return find_bonnet(frames, find_horizon(frames)) if frames else 0


def with_view(config: Config, geometry: Geometry) -> Config:
    """The config with the chosen size and crop filled in. The crops of several sets are only in the geometry."""
    keys = {"size"} if geometry.crops else {"size", "frame", *_CROP_KEYS}
    return config.replace(geometry=config.geometry.replace(**geometry.model_dump(include=keys)))


# The automatic choices


def _outliers(stats: DataStats) -> np.ndarray:
    """Booleans: the training labels that have a marking far above nearly all of the marked pixels."""
    bands = np.cumsum(stats.row_pixels)
    first_band = np.searchsorted(bands, _FEW_PIXELS * bands[-1])
    outliers = stats.label_tops < first_band / len(bands) - _OUTLIER_DISTANCE
    # A small class, such as a sign, may belong up there. Most of the labels that have it then reach that high.
    presence = stats.class_presence[:, 1:]
    is_high_class = 2 * presence[outliers].sum(axis=0) > presence.sum(axis=0)
    return outliers & ~presence[:, is_high_class].any(axis=1)


def suggest_crop(stats: DataStats) -> int:
    """How many top rows have no marking, ignoring outliers and the highest 0.5% of the other labels."""
    tops = stats.label_tops[~np.isnan(stats.label_tops) & ~_outliers(stats)]
    if not len(tops):
        return 0
    fraction = float(np.quantile(tops, 0.005, method="lower")) - _CROP_MARGIN
    # A multiple of 8 falls between pixels at every reduced JPEG scale.
    return max(round(min(fraction, 0.75) * stats.frame[1] / 8) * 8, 0)


def suggest_size(seen: Size, on_gpu: bool, starter_size: Size | None = None) -> Size:
    """The size with the aspect ratio of `seen` that fits the device's budget of pixels. It never enlarges.

    A starter finds thin lines far better at its training size. So if that is given, the result grows towards its width,
    but never past its number of pixels.
    """
    scale = math.sqrt((_GPU_PIXELS if on_gpu else _CPU_PIXELS) / math.prod(seen))
    if starter_size:
        scale = max(scale, min(starter_size[0] / seen[0], math.sqrt(math.prod(starter_size) / math.prod(seen))))
    scale = min(scale, 1.0)
    width, height = (max(round(side * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for side in seen)
    return width, height


def crop_notes(config: Config, dataset: Dataset, set_stats: Sequence[DataStats]) -> list[str]:
    """Signs that a crop hides labels."""
    view, notes = config.geometry, []
    frames = {stats.frame for index, stats in enumerate(set_stats) if config.data.own(index).crop_top is None}
    if view.crop_top not in ("auto", 0) and len(frames) > 1:
        notes.append(
            f"--crop-top {view.crop_top} is for all sets, though their frames differ. `auto` finds each one's own, "
            "and data.sets.N.crop_top sets it."
        )
    for index, (prefix, part, stats) in enumerate(zip(dataset.prefixes(": "), dataset.parts, set_stats, strict=True)):
        if _view_of_set(config, index).crop_top == "auto" and not view.birds_eye:
            notes += [prefix + note for note in outlier_notes(stats, part.train)]
    return notes


def outlier_notes(stats: DataStats, samples: Sequence[Sample]) -> list[str]:
    """Names the labels whose highest markings the automatic crop leaves out."""
    crop, tops = suggest_crop(stats), stats.label_tops
    highest_first = np.argsort(tops, kind="stable")[: np.count_nonzero(tops < crop / stats.frame[1])]
    cut = [samples[index].name for index in highest_first]
    note = (
        f"The automatic crop of {crop} rows leaves out stray markings, far above the rest, in the labels of "
        f"{some_of(cut, 5)}. Erase them, or keep them with a smaller --crop-top."
    )
    return [note] if cut else []


# Fine-tuning


def inherit_view(asked: Config, start: Metadata, stats: DataStats) -> Config:
    """The config with the crop and size of the starting weights, unless the camera differs or the user set them."""
    return asked.replace(geometry=_inherited_view(asked, start, stats), data=_inherited_crops(asked, start.geometry))


def _inherited_view(asked: Config, start: Metadata, stats: DataStats) -> GeometryConfig:
    view, trained = asked.geometry, start.geometry
    if trained.any_camera or asked.stages:
        return view
    if trained.crops or len(asked.data.paths) > 1:
        is_known = {*asked.data.paths} <= {crop.data for crop in trained.crops}
        return view.replace(size=view.size or trained.size) if is_known else view
    loses_nothing = not trained.birds_eye and trained.crop_top <= suggest_crop(stats)
    is_same_camera = asked.data.path == start.config.data.path or (stats.frame == trained.frame and loses_nothing)
    # The stored rows and size mean something else for another frame size, or another kind of view.
    conflicting = {"frame", "birds_eye", *(_CROP_KEYS if trained.birds_eye else ())}
    if not is_same_camera or view.model_fields_set & conflicting:
        return view
    return start.config.geometry.replace(**{key: getattr(view, key) for key in view.model_fields_set})


def _inherited_crops(asked: Config, trained: Geometry) -> DataConfig:
    """The data settings, in which each set that the weights were trained on keeps its crop."""
    crops = {crop.data: crop for crop in trained.crops}
    sets, given = dict(asked.data.sets), asked.geometry.model_fields_set
    for index, path in enumerate(asked.data.paths):
        if path in crops and "frame" not in given:
            own = asked.data.own(index)
            left_open = {key for key in _CROP_KEYS if getattr(own, key) is None} - given
            sets[index + 1] = own.replace(**crops[path].model_dump(include=left_open))
    return asked.data.replace(sets=sets)
