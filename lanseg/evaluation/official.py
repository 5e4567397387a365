"""The official scores of a model on TuSimple, CULane and ApolloScape, from what its submission would hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lanseg.annotations.culane import SUFFIX, read_lanes, read_list, scene_lists
from lanseg.annotations.tusimple import Record
from lanseg.confusion import PixelScores
from lanseg.evaluation import apollo, culane, tusimple
from lanseg.evaluation.evaluate import read_sample
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.predict.writers.submissions import CULANE_MOST_LANES, submission_ids, surest_lanes, tusimple_lanes
from lanseg.reader.dataset import Sample
from lanseg.reader.labels.masks import read_raw_mask
from lanseg.system.errors import LansegError
from lanseg.system.progress import counted


def score_tusimple(ensemble: Ensemble, samples: Sequence[Sample]) -> tusimple.Scores:
    """The limit on run time is left out, so the score does not depend on the machine."""
    if other := next((sample for sample in samples if not isinstance(sample.shapes, Record)), None):
        raise LansegError(f"{other.image} has no TuSimple label. Give --data that data set, or leave out --format.")

    def pair(sample: Sample, prediction: Prediction) -> tuple[Record, Record]:
        truth = sample.shapes
        return truth, dataclasses.replace(truth, lanes=tusimple_lanes(prediction, truth.h_samples), run_time=0)

    return tusimple.score_records(counted(ensemble.run(samples, read_sample, pair), len(samples)))


def score_culane(ensemble: Ensemble, samples: Sequence[Sample]) -> culane.Scores:
    if missing := [file for file in map(_lanes_file, samples) if not file.is_file()]:
        raise LansegError(
            f"{len(missing):,} of {len(samples):,} images have no CULane label, first {missing[0]}. "
            "Unpack the annotations beside the images, or leave out --format."
        )

    def score(sample: Sample, prediction: Prediction) -> tuple[str, culane.Counts]:
        truth = read_lanes(_lanes_file(sample))
        # Our pixel centres are at +0.5, and the data set counts whole pixels.
        found = [points - 0.5 for points in surest_lanes(prediction, CULANE_MOST_LANES)]
        return sample.name, culane.score_image(truth, found)

    return culane.Scores(dict(counted(ensemble.run(samples, read_sample, score), len(samples))))


def listed_samples(root: Path, list_file: Path) -> list[Sample]:
    if len(set(names := read_list(list_file))) < len(names):
        raise LansegError(f"{list_file} names an image more than once. List each image once.")
    return [Sample(name, str(root / name)) for name in names]


def culane_scenes(scores: culane.Scores, folders: Iterable[Path]) -> dict[str, culane.Scores]:
    """The scores of each scene that has scored images, by the lists in the first of `folders` that has any."""
    lists = next(filter(None, map(scene_lists, folders)), dict[str, Path]())
    scenes = {scene: scores.subset(read_list(file)) for scene, file in lists.items()}
    return {scene: each for scene, each in scenes.items() if each.per_image}


def score_apollo(ensemble: Ensemble, samples: Sequence[Sample]) -> PixelScores:
    ids = submission_ids(ensemble.classes)
    if unlabelled := next((sample for sample in samples if sample.label is None), None):
        raise LansegError(f"{unlabelled.image} has no label, so it cannot be scored. Choose another --split.")

    def pair(sample: Sample, prediction: Prediction) -> tuple[str, np.ndarray, np.ndarray]:
        return str(sample.label), read_raw_mask(str(sample.label)), ids[prediction.mask]

    return score_id_masks(counted(ensemble.run(samples, read_sample, pair), len(samples)))


def score_id_masks(frames: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> PixelScores:
    """Score (where from, truth, prediction), and name the frame that the metric refuses."""
    scoring = None

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        nonlocal scoring
        for where, truth, predicted in frames:
            if truth.ndim != 2 or predicted.ndim != 2:
                raise LansegError(f"{where}: a mask is RGB. Write 8-bit grey or palette PNGs of raw ids.")
            scoring = where
            yield truth, predicted
            scoring = None

    try:
        return apollo.score_pairs(pairs())
    except LansegError as error:
        raise LansegError(f"{scoring}: {error}" if scoring else str(error)) from None


def _lanes_file(sample: Sample) -> Path:
    return Path(sample.image).with_suffix(SUFFIX)
