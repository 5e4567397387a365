"""The report of `lanseg check`, as plain data for JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.config.request import Request, as_assignments
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.dataset import Dataset, DataStats, Sample, evenly
from lanseg.data.decisions import decisions
from lanseg.data.examine import SPLITS, CheckedData, Progress, examine_and_split
from lanseg.data.file_cache import digest, worker_count
from lanseg.data.sets import join, read_sets
from lanseg.data.view import choose_geometry, outlier_notes, suggest_crop
from lanseg.geometry import Geometry, round_trip, size_of
from lanseg.media.images import image_size
from lanseg.report import draw
from lanseg.system.files import cache_folder
from lanseg.system.names import PathLike, as_paths
from lanseg.system.pool import ordered_map

_WIDTHS = (256, 512, 768, 1024, 1536)
_ROUND_TRIP_PIXELS = 30_000_000
"""How many pixels of labels are taken through each size: 32 frames of 1280×720, or 5 of 3384×1710."""
_TILES, _COLUMNS, _TILE_SIDE = 16, 4, 400


def check(
    path: PathLike | Sequence[PathLike],
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | Sequence[str] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Check one data set or several, and return what `lanseg check --json` prints.

    Bad samples are listed in the result, whose "ok" is then false. Data that cannot be opened raises `LansegError`.
    """
    paths = list(map(str, as_paths(path)))
    request = Request(None if config is None else os.fspath(config), {"data": paths}, as_assignments(settings or {}))
    asked = request()
    found = examine_and_split(read_sets(asked.data), progress)
    # A set that has only a validation split is described by that.
    joined = join([dataclasses.replace(each, train=each.train or each.val) for each in map(CheckedData.usable, found)])
    request.warn_unused(joined.unused_keys, reads=("data", "geometry", "stages"))
    reports, set_stats = [_report(checked, joined.prefixes(), index) for index, checked in enumerate(found)], []
    for report, checked, dataset in zip(reports, found, joined.parts, strict=True):
        if dataset.train:
            set_stats.append(stats := checked.stats("train" if len(checked.good["train"]) else "val"))
            report |= {"frame": list(stats.frame), "suggested_crop_top": suggest_crop(stats)}
            report["contact_sheet"] = _write_sheet(dataset, _representatives(dataset.train, stats))
            report["notes"] += outlier_notes(stats, dataset.train)
    if len(set_stats) == len(found):  # The input size depends on every set.
        defaults = {device: choose_geometry(asked, joined, set_stats, device == "gpu") for device in ("cpu", "gpu")}
        for index, (report, dataset, stats) in enumerate(zip(reports, joined.parts, set_stats, strict=True)):
            own = {device: each.of_set(index) for device, each in defaults.items()}
            report |= _view_report(dataset, stats, own, [stage.size for stage in asked.stages])
    if not joined.sets:
        return reports[0]
    named = dict(zip(joined.sets, reports, strict=True))
    return {
        **dict.fromkeys(reports[0]),
        "ok": all(report["ok"] for report in reports),
        "root": str(joined.root),
        "format": joined.format,
        "counts": {split: sum(report["counts"][split] for report in reports) for split in SPLITS},
        "classes": _class_counts(found),
        "bad": [each | {"name": f"{name}/{each['name']}"} for name, report in named.items() for each in report["bad"]],
        **{
            key: [f"{name}: {text}" for name, report in named.items() for text in report[key]]
            for key in ("errors", "notes")
        },
        **{key: [pair for report in reports for pair in report[key]] for key in ("duplicates", "near_duplicates")},
        "sizes": [],
        "sets": named,
    }


def _report(checked: CheckedData, prefixes: Sequence[str], index: int) -> dict[str, Any]:
    dataset, error, bad = checked.usable(), checked.why_untrainable(), checked.bad

    def pairs(are_exact: bool) -> list[dict[str, str]]:
        return [
            {
                "split": each.split,
                "name": prefixes[each.set] + each.held_out.name,
                "train": prefixes[index] + each.train.name,
            }
            for each in checked.copies
            if each.is_exact == are_exact
        ]

    return {
        "ok": not len(bad) and not error,
        "root": str(dataset.root),
        "format": dataset.format,
        "decisions": decisions(dataset),
        "counts": {split: len(checked.splits[split]) for split in SPLITS},
        "classes": _class_counts([checked]),
        "whole_lanes": dataset.whole_lanes,
        "bad": [
            {"name": sample.name, "problem": problem}
            for sample, problem in zip(checked.at(bad), checked.problems(bad), strict=True)
        ],
        "errors": [error] if error else [],
        "notes": [*dataset.notes, *checked.warnings()],
        "duplicates": pairs(True),
        "near_duplicates": pairs(False),
        "frame": None,
        "suggested_crop_top": None,
        "crop_top": None,
        "sizes": [],
        "contact_sheet": None,
    }


def _class_counts(found: Sequence[CheckedData]) -> list[dict[str, Any]]:
    train, val = (np.concatenate([one.records.of("pixels", one.good[split]) for one in found]) for split in SPLITS[:2])
    totals = train.sum(axis=0, dtype=np.int64) + val.sum(axis=0, dtype=np.int64)
    return [
        {
            "name": name,
            "pixels": int(totals[index]),
            "share": float(totals[index] / max(totals.sum(), 1)),
            "train_images": int(np.count_nonzero(train[:, index])),
            "val_images": int(np.count_nonzero(val[:, index])),
        }
        for index, name in enumerate(found[0].dataset.classes.names)
    ]


def _view_report(
    dataset: Dataset, stats: DataStats, defaults: Mapping[str, Geometry], stages: Sequence[Size]
) -> dict[str, Any]:
    """The crop, and what each input size loses. `defaults` has the geometry that training would use on each device."""
    if not (marked := [each for each, top in zip(dataset.train, stats.label_tops, strict=True) if not np.isnan(top)]):
        return {}
    view = defaults["cpu"]
    sizes = sorted({*_sizes_to_try(view), *(each.size for each in defaults.values()), *stages})
    samples = evenly(marked, min(max(_ROUND_TRIP_PIXELS // math.prod(stats.frame), 4), 32))
    rows = [
        {"size": list(size), "best_iou": iou, "default_on": [on for on in defaults if defaults[on].size == size]}
        for size, iou in zip(sizes, _best_ious(dataset, samples, list(map(view.resized, sizes))), strict=True)
    ]
    return {"crop_top": None if view.birds_eye else view.crop_top, "sizes": rows}


def _best_ious(dataset: Dataset, samples: Sequence[Sample], geometries: Sequence[Geometry]) -> list[float]:
    """The foreground mIoU of a perfect network: the labels taken through each geometry and back."""
    count = len(dataset.classes)

    def confusions(sample: Sample) -> list[np.ndarray]:
        mask = dataset.read_label(sample, image_size(sample.image))
        return [confusion_matrix(mask, round_trip(each, mask, count), count) for each in geometries]

    totals = np.sum(list(ordered_map(confusions, samples, worker_count())), axis=0)
    return [PixelScores(confusion, dataset.classes.names).foreground_miou for confusion in totals]


def _sizes_to_try(geometry: Geometry) -> list[Size]:
    width, height = geometry.frame[0], geometry.end_row(geometry.frame) - geometry.first_row(geometry.frame)
    shape = geometry.size[1] / geometry.size[0] if geometry.birds_eye else height / width
    return [(across, max(round(across * shape / 32), 1) * 32) for across in _WIDTHS if across <= width]


def _representatives(samples: Sequence[Sample], stats: DataStats) -> list[Sample]:
    """The samples for the contact sheet: one with each class, rarest first, and then evenly spaced ones."""
    presence = stats.class_presence
    examples = [samples[int(presence[:, index].argmax())] for index in np.argsort(presence.sum(axis=0))[: _TILES // 2]]
    return list({sample.name: sample for sample in [*examples, *evenly(samples, _TILES)]}.values())[:_TILES]


def _write_sheet(dataset: Dataset, samples: Sequence[Sample]) -> str | None:
    """Save the contact sheet in the cache. A data folder may be read-only, and the sheet would be read as a sample."""

    def tile(sample: Sample) -> tuple[str, np.ndarray]:
        image = dataset.read_image(sample)
        picture = draw.overlay(image, dataset.read_label(sample, size_of(image)), dataset.classes)
        size = [max(round(side * _TILE_SIDE / max(image.shape)), 1) for side in size_of(image)]
        return sample.name, cv2.resize(picture, size, interpolation=cv2.INTER_AREA)

    sheet = draw.contact_sheet(list(ordered_map(tile, samples, worker_count())), _COLUMNS)
    entries = list(zip(dataset.classes.names, dataset.classes.colors, strict=True))[1:]
    sheet = np.vstack([sheet, draw.legend(entries, sheet.shape[1])])
    file = cache_folder() / "sheets" / f"check-{digest(str(dataset.root), repr(dataset.read_label))[:12]}.jpg"
    with contextlib.suppress(OSError):
        draw.save_image(file, sheet)
        return str(file)
    return None
