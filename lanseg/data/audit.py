"""Everything that `lanseg check` reports, as one object that JSON can hold."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.config.request import Request, as_assignments
from lanseg.config.schema import Config
from lanseg.config.unused import warn_unused_in_reading
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.check import framing
from lanseg.data.check.decisions import decisions
from lanseg.data.check.duplicates import near_duplicates
from lanseg.data.check.facts import Progress
from lanseg.data.check.survey import SPLITS, Findings, examine_dataset
from lanseg.data.dataset import Dataset, Sample, Survey
from lanseg.data.memo import digest, worker_count
from lanseg.data.sets import open_sets
from lanseg.geometry import Geometry, round_trip, size_of
from lanseg.media.images import image_size, read_image
from lanseg.report import draw
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder
from lanseg.system.pool import ordered_map

_WIDTHS = (256, 512, 768, 1024, 1536)
_ROUND_TRIP_PIXELS = 30_000_000
"""How many pixels of labels are taken through each size: 32 frames of 1280×720, or 5 of 3384×1710."""
_TILES, _COLUMNS, _TILE_SIDE = 16, 4, 400


def check(
    path: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """What `lanseg check --json` prints. `config` and `settings` are its `--config` and `--set`.

    Bad samples are in the result, whose "ok" is then false. Data that cannot be opened raises LansegError.
    """
    if isinstance(path, list | tuple):
        raise LansegError("lanseg.check takes one data set at a time.")
    assignments = as_assignments(settings or {})
    return audit(
        Request(None if config is None else os.fspath(config), {"data": os.fspath(path)}, assignments), progress
    )


def audit(request: Request, progress: Progress | None = None) -> dict[str, Any]:
    config = request()
    if len(config.data.paths) > 1:
        raise LansegError("`lanseg check` takes one data set at a time.")
    dataset = open_sets(config.data)[0]
    warn_unused_in_reading(request, "check", also=dataset.unused_keys)
    findings = examine_dataset(dataset, progress)
    obstacle = findings.obstacle()
    report: dict[str, Any] = {
        "ok": not len(findings.bad) and not obstacle,
        "root": str(dataset.root),
        "format": dataset.format,
        "decisions": decisions(dataset),
        "counts": {split: len(getattr(dataset, split)) for split in SPLITS},
        "classes": _balance(findings),
        "bad": [
            {"name": findings.samples[position].name, "problem": problem}
            for position, problem in zip(findings.bad, findings.problems(), strict=True)
        ],
        "errors": [obstacle] if obstacle else [],
        "notes": [*dataset.notes, *findings.doubts()],
        "duplicates": [pair for split in SPLITS[1:] for pair in _pairs(split, findings.leaks(split))],
        "near_duplicates": [pair for split in SPLITS[1:] for pair in _pairs(split, near_duplicates(findings, split))],
        "frame": None,
        "suggested_crop_top": None,
        "crop_top": None,
        "sizes": [],
        "contact_sheet": None,
    }
    if split := next((split for split in SPLITS[:2] if len(findings.good[split])), None):
        survey = findings.survey(split)
        report |= {"frame": list(survey.frame), "suggested_crop_top": framing.suggest_crop(survey)}
        samples = [findings.samples[position] for position in findings.good[split]]
        if strays := framing.stray_note(survey, [sample.name for sample in samples]):
            report["notes"].append(strays)
        marked = [sample for sample, top in zip(samples, survey.label_tops, strict=True) if not np.isnan(top)]
        if marked:
            report |= _ceilings(config, dataset, survey, marked)
        report["contact_sheet"] = _write_sheet(dataset, _representatives(samples, survey))
    return report


def _balance(findings: Findings) -> list[dict[str, Any]]:
    train, val = (findings.facts.of("pixels", findings.good[split]) for split in SPLITS[:2])
    totals = train.sum(axis=0, dtype=np.int64) + val.sum(axis=0, dtype=np.int64)
    return [
        {
            "name": name,
            "pixels": int(totals[index]),
            "share": float(totals[index] / max(totals.sum(), 1)),
            "train_images": int(np.count_nonzero(train[:, index])),
            "val_images": int(np.count_nonzero(val[:, index])),
        }
        for index, name in enumerate(findings.dataset.classes.names)
    ]


def _pairs(split: str, pairs: Sequence[tuple[Sample, Sample]]) -> list[dict[str, str]]:
    return [{"split": split, "name": own.name, "train": twin.name} for own, twin in pairs]


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    return [samples[index] for index in np.linspace(0, len(samples) - 1, min(count, len(samples)), dtype=int)]


def _ceilings(config: Config, dataset: Dataset, survey: Survey, samples: Sequence[Sample]) -> dict[str, Any]:
    """The foreground mIoU of a perfect network at each size: the labels taken through the geometry and back."""
    on_cpu, on_gpu = (framing.choose_geometry(config.geometry, survey, gpu) for gpu in (False, True))
    sizes = sorted({*_ladder(on_cpu), on_cpu.size, on_gpu.size, *(stage.size for stage in config.stages)})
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


def _ladder(geometry: Geometry) -> list[Size]:
    width, height = geometry.frame[0], geometry.frame[1] - geometry.crop_top
    shape = geometry.size[1] / geometry.size[0] if geometry.birds_eye else height / width
    return [(across, max(round(across * shape / 32), 1) * 32) for across in _WIDTHS if across <= width]


def _representatives(samples: Sequence[Sample], survey: Survey) -> list[Sample]:
    """One with each class, rarest first, and then some from all over the set."""
    presence = survey.class_presence
    examples = [samples[int(presence[:, index].argmax())] for index in np.argsort(presence.sum(axis=0))[: _TILES // 2]]
    return list({sample.name: sample for sample in [*examples, *_spread(samples, _TILES)]}.values())[:_TILES]


def _write_sheet(dataset: Dataset, samples: Sequence[Sample]) -> str | None:
    """Into the cache, or the temporary folder: data folders are often read-only, and a picture there is a sample."""

    def tile(sample: Sample) -> tuple[str, np.ndarray]:
        image = read_image(sample.image, bit_depth=dataset.bit_depth)
        picture = draw.overlay(image, dataset.read_label(sample, size_of(image)), dataset.classes)
        size = [max(round(side * _TILE_SIDE / max(image.shape)), 1) for side in size_of(image)]
        return sample.name, cv2.resize(picture, size, interpolation=cv2.INTER_AREA)

    sheet = draw.contact_sheet(list(ordered_map(tile, samples, worker_count())), _COLUMNS)
    entries = list(zip(dataset.classes.names, dataset.classes.colors, strict=True))[1:]
    sheet = np.vstack([sheet, draw.legend(entries, sheet.shape[1])])
    name = f"lanseg-check-{digest(str(dataset.root), repr(dataset.read_label), Path.home())[:12]}.jpg"
    for folder in (cache_folder() / "sheets", Path(tempfile.gettempdir())):
        with contextlib.suppress(OSError):
            draw.save_image(folder / name, sheet)
            return str(folder / name)
    return None
