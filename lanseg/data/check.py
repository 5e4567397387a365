"""The report of `lanseg check`, as plain data for JSON."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.config.request import Request, as_assignments
from lanseg.config.schema import Config
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data import view as framing
from lanseg.data.dataset import Dataset, Sample, Survey, evenly
from lanseg.data.decisions import decisions
from lanseg.data.memo import digest, worker_count
from lanseg.data.sets import join, read_sets
from lanseg.data.survey import SPLITS, Findings, Progress, examine_and_split
from lanseg.geometry import Geometry, round_trip, size_of
from lanseg.media.images import image_size, read_image
from lanseg.report import draw
from lanseg.system.files import cache_folder
from lanseg.system.pool import ordered_map

PathLike = str | os.PathLike[str]

_WIDTHS = (256, 512, 768, 1024, 1536)
_ROUND_TRIP_PIXELS = 30_000_000
"""How many pixels of labels are taken through each size: 32 frames of 1280×720, or 5 of 3384×1710."""
_TILES, _COLUMNS, _TILE_SIDE = 16, 4, 400


def check(
    path: PathLike | Sequence[PathLike],
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Check one data set or several, and return what `lanseg check --json` prints.

    Bad samples are listed in the result, whose "ok" is then false. Data that cannot be opened raises `LansegError`.
    """
    paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    request = Request(None if config is None else os.fspath(config), {"data": paths}, as_assignments(settings or {}))
    return audit(request, progress)


def audit(request: Request, progress: Progress | None = None) -> dict[str, Any]:
    """The report of one data set. For several, their totals, with each one's own report under "sets"."""
    config = request()
    found = examine_and_split(read_sets(config.data), progress)
    joined = join([each.dataset for each in found])
    request.warn_unused(joined.unused_keys, reads=("data", "geometry", "stages"))
    prefixes = [f"{name}/" for name in joined.sets] or [""]
    reports = [_report(config, findings, prefixes, index) for index, findings in enumerate(found)]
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


def _report(config: Config, findings: Findings, prefixes: Sequence[str], index: int) -> dict[str, Any]:
    dataset, error, bad = findings.usable(), findings.why_untrainable(), findings.bad

    def pairs(are_exact: bool) -> list[dict[str, str]]:
        return [
            {
                "split": each.split,
                "name": prefixes[each.set] + each.held_out.name,
                "train": prefixes[index] + each.train.name,
            }
            for each in findings.copies
            if each.is_exact == are_exact
        ]

    report: dict[str, Any] = {
        "ok": not len(bad) and not error,
        "root": str(dataset.root),
        "format": dataset.format,
        "decisions": decisions(dataset),
        "counts": {split: len(findings.splits[split]) for split in SPLITS},
        "classes": _class_counts([findings]),
        "whole_lanes": dataset.whole_lanes,
        "bad": [
            {"name": sample.name, "problem": problem}
            for sample, problem in zip(findings.at(bad), findings.problems(bad), strict=True)
        ],
        "errors": [error] if error else [],
        "notes": [*dataset.notes, *findings.warnings()],
        "duplicates": pairs(True),
        "near_duplicates": pairs(False),
        "frame": None,
        "suggested_crop_top": None,
        "crop_top": None,
        "sizes": [],
        "contact_sheet": None,
    }
    if split := next((split for split in SPLITS[:2] if getattr(dataset, split)), None):
        survey, samples = findings.survey(split), getattr(dataset, split)
        report |= {"frame": list(survey.frame), "suggested_crop_top": framing.suggest_crop(survey)}
        if strays := framing.stray_note(survey, [sample.name for sample in samples]):
            report["notes"].append(strays)
        if marked := [sample for sample, top in zip(samples, survey.label_tops, strict=True) if not np.isnan(top)]:
            view = config.geometry.of_set(config.data.own(index))
            report |= _best_ious(config.replace(geometry=view), dataset, survey, marked)
        report["contact_sheet"] = _write_sheet(dataset, _representatives(samples, survey))
    return report


def _class_counts(found: Sequence[Findings]) -> list[dict[str, Any]]:
    train, val = (np.concatenate([each.facts.of("pixels", each.good[split]) for each in found]) for split in SPLITS[:2])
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


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    return [samples[index] for index in evenly(len(samples), count)]


def _best_ious(config: Config, dataset: Dataset, survey: Survey, samples: Sequence[Sample]) -> dict[str, Any]:
    """The foreground mIoU of a perfect network at each size: the labels taken through the geometry and back."""
    on_cpu, on_gpu = (framing.choose_geometry(config.geometry, survey, gpu) for gpu in (False, True))
    sizes = sorted({*_sizes_to_try(on_cpu), on_cpu.size, on_gpu.size, *(stage.size for stage in config.stages)})
    count = len(dataset.classes)

    def confusions(sample: Sample) -> np.ndarray:
        mask = dataset.read_label(sample, image_size(sample.image))
        return np.array(
            [confusion_matrix(mask, round_trip(on_cpu.resized(size), mask, count), count) for size in sizes]
        )

    chosen = _spread(samples, min(max(_ROUND_TRIP_PIXELS // (survey.frame[0] * survey.frame[1]), 4), 32))
    totals = np.sum(list(ordered_map(confusions, chosen, worker_count())), axis=0)
    defaults = {"cpu": on_cpu.size, "gpu": on_gpu.size}
    rows = [
        {
            "size": list(size),
            "best_iou": PixelScores(confusion, dataset.classes.names).foreground_miou,
            "default_on": [device for device, default in defaults.items() if default == size],
        }
        for size, confusion in zip(sizes, totals, strict=True)
    ]
    return {"sizes": rows, "crop_top": None if on_cpu.birds_eye else on_cpu.crop_top}


def _sizes_to_try(geometry: Geometry) -> list[Size]:
    width, height = geometry.frame[0], geometry.frame[1] - geometry.crop_top
    shape = geometry.size[1] / geometry.size[0] if geometry.birds_eye else height / width
    return [(across, max(round(across * shape / 32), 1) * 32) for across in _WIDTHS if across <= width]


def _representatives(samples: Sequence[Sample], survey: Survey) -> list[Sample]:
    """One with each class, rarest first, and then some from all over the set."""
    presence = survey.class_presence
    examples = [samples[int(presence[:, index].argmax())] for index in np.argsort(presence.sum(axis=0))[: _TILES // 2]]
    return list({sample.name: sample for sample in [*examples, *_spread(samples, _TILES)]}.values())[:_TILES]


def _write_sheet(dataset: Dataset, samples: Sequence[Sample]) -> str | None:
    """It goes into the cache, since a data folder may be read-only, and a picture there would pass for a sample."""

    def tile(sample: Sample) -> tuple[str, np.ndarray]:
        image = read_image(sample.image, bit_depth=dataset.bit_depth)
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
