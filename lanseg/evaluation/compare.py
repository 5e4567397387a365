"""`lanseg compare`: several models on the same frames and the same labels."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.checkpoint import find_checkpoint, read_checkpoint, without_paths
from lanseg.config.load import leaves
from lanseg.config.request import Request
from lanseg.confusion import score_of, summed
from lanseg.evaluation.labels import common_classes
from lanseg.evaluation.names import frame_names, model_names, sequences_of
from lanseg.evaluation.review import Scored, score_model
from lanseg.evaluation.selection import Model, select
from lanseg.evaluation.workers import Scorer
from lanseg.predict.backends import is_export, is_paddle_export, milliseconds
from lanseg.report import compare_page
from lanseg.report.history import read_history
from lanseg.system.errors import LansegError
from lanseg.system.results import OutFolder

_MAX_FRAMES = 12
_FEW_SEQUENCES = 5
_DRAWS, _DRAWS_AT_ONCE = 1000, 50
_NOT_OF_THE_RECIPE = (
    *("step", "train.seed", "train.devices", "train.restarts", "train.stall_seconds", "train.tensorboard"),
    *("train.keep_checkpoints", "train.preview_every", "data.workers", "data.cache"),
)


def compare(
    paths: Sequence[Path],
    data: Sequence[Path] = (),
    *,
    split: str | None = None,
    request: Request | None = None,
    out: Path | None = None,
    note: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> dict[str, Any]:
    """Score the models, and return what `--json` prints. The first is the baseline. `options` go to `Predictor`."""
    if len(paths) < 2:
        raise LansegError("Give two or more models to compare. `lanseg eval` scores one.")
    folder = out and OutFolder(out, [compare_page.FILE])
    scorers = [Scorer(path, note, options) for path in paths]
    models = [Model(each.predictor.metadata, each.predictor.paths[0]) for each in scorers]
    selection = select(models, data, split, request or Request(), same_classes=False)
    dataset, samples = selection.dataset, selection.samples
    common = common_classes(dataset.classes, [model.metadata.classes for model in models])
    for each in (*dataset.notes, *selection.notes, *common.notes, f"Scoring {selection.subject(with_paths=True)}."):
        note(each)

    scored = [score_model(scorer, selection, common, index, review=True) for index, scorer in enumerate(scorers)]
    names, short_names = list(map(str, paths)), model_names([model.path for model in models])
    sequences, recipes = sequences_of(dataset, samples), _recipes(models)
    late = [f"{name}: {text}" for name, each in zip(short_names, scored, strict=True) for text in each.result.notes]
    late += _too_few(len(set(sequences)), len(samples))
    for each in late:
        note(each)

    # By score: models × sequences × pairs.
    tallies = {
        key: np.stack([summed(sequences, each.tallies(key))[1] for each in scored]) for key in scored[0].rows[0].tallies
    }

    def differences(groups: Sequence[Sequence[int]]) -> list[dict[str, Any]]:
        first = list(groups[0])
        return [
            {"model": names[own[0]], "baseline": names[0], "score": key, **difference(each[first], each[list(own)])}
            for own in groups[1:]
            for key, each in tallies.items()
        ]

    shown = _most_different([scored[group[0]] for group in recipes] if len(recipes) > 1 else scored)
    times = milliseconds([each.predictor.backends[0] for each in scorers], dataset.read_image(samples[0]))
    frames = frame_names(dataset, samples)
    result = {
        "images": len(samples),
        "sequences": len(set(sequences)),
        "models": [
            {
                "name": name,
                "scores": each.result.scores,
                "milliseconds": round(taken, 2),
                "bytes": _weight_bytes(model.path),
                "size": list(model.metadata.geometry.size),
                "curves": _curves(model),
            }
            for name, model, each, taken in zip(names, models, scored, times, strict=True)
        ],
        "differences": differences([[index] for index in range(len(models))]),
        "recipes": [
            {
                "models": group,
                "seeds": [models[index].metadata.config.train.seed for index in group],
                "scores": {key: _spread([scored[index].result.scores[key] for index in group]) for key in tallies},
            }
            for group in recipes
        ],
        "recipe_differences": differences(recipes),
        "settings": _differing(models, with_paths=True),
        "frames": [
            {"name": frames[at], "scores": [each.rows[at].diagnosis.score() for each in scored]} for at in shown
        ],
    }
    if folder:
        shared = result | {"settings": _differing(models, with_paths=False)}
        pictured = {index: scored[index].pictures(shown) for index in compare_page.shown_models(result)}
        subject, notes = selection.subject(with_paths=False), [*selection.notes, *common.notes, *late]
        page = compare_page.render(shared, short_names, pictured, common.classes, subject, notes)
        result["files"] = list(map(str, folder.write([page])))
    return result


def _most_different(scored: Sequence[Scored]) -> list[int]:
    spreads = np.ptp([[row.diagnosis.score() for row in each.rows] for each in scored], axis=0)
    return [index for index in np.argsort(-spreads, kind="stable")[:_MAX_FRAMES].tolist() if spreads[index]]


def _too_few(sequences: int, images: int) -> list[str]:
    if sequences >= _FEW_SEQUENCES:
        return []
    if sequences == 1:
        return [
            f"All {images:,} images are of one sequence, so the result may not hold on other roads. Add other clips."
        ]
    return [f"The {images:,} images are of only {sequences} sequences, so the intervals are wide. Add more clips."]


# The significance of a difference


def difference(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """The mean score of the `second` runs minus that of the `first`, given their tallies: runs × sequences × pairs.

    The interval accounts for the sequences if there are several, and for the seed if a side has several runs.
    """
    # Drop the sequences with no markings in any truth or prediction.
    tallies = np.concatenate([first, second]).astype(float)
    tallies = tallies[:, ~np.isnan(score_of(tallies)).all(axis=0)]
    if not (count := tallies.shape[1]):
        return {"difference": None, "interval": None, "verdict": "unproven"}

    def scores(weights: np.ndarray) -> list[np.ndarray]:
        # A score with a zero denominator means that truth and prediction are both empty, so they agree.
        return np.split(np.nan_to_num(score_of(weights @ tallies), nan=1), [len(first)])

    def gain(weights: np.ndarray) -> np.ndarray:
        before, after = scores(weights)
        return after.mean(axis=0) - before.mean(axis=0)

    found, margins = float(gain(np.ones(count))), []
    if count > 1:
        # Bootstrap over whole sequences, with the same draws for all runs. With few sequences, percentiles of the draws
        # would be far too narrow, so use Student's t times their standard deviation.
        random = np.random.default_rng(0)
        chances = np.full(count, 1 / count)
        draws = [gain(random.multinomial(count, chances, _DRAWS_AT_ONCE)) for _ in range(_DRAWS // _DRAWS_AT_ONCE)]
        margins.append(_margin(float(np.var(draws)) * count / (count - 1), count - 1))
    if freedom := len(tallies) - 2:
        pooled = sum(len(side) * side.var() for side in scores(np.ones(count))) / freedom
        margins.append(_margin(pooled * (1 / len(first) + 1 / len(second)), freedom))
    if not margins:
        return {"difference": found, "interval": None, "verdict": "unproven"}
    low, high = max(found - math.hypot(*margins), -1.0), min(found + math.hypot(*margins), 1.0)
    verdict = "better" if low > 0 else "worse" if high < 0 else "unproven"
    return {"difference": found, "interval": [low, high], "verdict": verdict}


def _margin(variance: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + compare_page.CONFIDENCE) / 2) * math.sqrt(variance))


def _spread(scores: Sequence[float | None]) -> dict[str, float | None]:
    known = [score for score in scores if score is not None]
    return {
        "mean": statistics.fmean(known) if known else None,
        "std": statistics.stdev(known) if len(known) > 1 else None,
        "min": min(known, default=None),
        "max": max(known, default=None),
    }


# The models' settings, size and curves


def _recipes(models: Sequence[Model]) -> list[list[int]]:
    """Group the models that were trained with the same settings and frames, and differ only in their seed."""
    groups: list[tuple[Any, dict[int, int]]] = []
    for index, model in enumerate(models):
        frames, seed = model.metadata.frames, model.metadata.config.train.seed
        settings = {key: value for key, value in _settings(model).items() if key not in _NOT_OF_THE_RECIPE}
        recipe = settings, frames and frames.fingerprints.get("trained")
        by_seed = next((each for known, each in groups if known == recipe and seed not in each), None)
        if by_seed is None:
            groups.append((recipe, by_seed := {}))
        by_seed[seed] = index
    return [list(by_seed.values()) for _, by_seed in groups]


def _settings(model: Model, with_paths: bool = True) -> dict[str, Any]:
    """A model's settings by dotted key. The geometry is the resolved one, where the config may say `auto`."""
    metadata = model.metadata
    tree = (metadata.config if with_paths else without_paths(metadata.config)).model_dump(mode="json")
    tree["geometry"] = metadata.geometry.model_dump(mode="json", exclude={"crops": {"__all__": {"data"}}})
    stated = {key: value for section in tree.items() for key, value in leaves(*section)}
    kind = "paddle" if is_paddle_export(model.path) else "onnx" if is_export(model.path) else "checkpoint"
    return {"file": kind, "step": metadata.step, "classes": list(metadata.classes.names), **stated}


def _differing(models: Sequence[Model], with_paths: bool) -> dict[str, list[Any]]:
    """The settings that differ, with each model's value. A starter stores no training settings to compare."""
    settings = [_settings(model, with_paths) for model in models]
    wanted = (
        ("file", "classes", "model.", "geometry.") if any(each.metadata.geometry.any_camera for each in models) else ""
    )
    values = {key: [each.get(key) for each in settings] for keys in settings for key in keys if key.startswith(wanted)}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def _weight_bytes(path: Path) -> int:
    """The size of the weights in bytes, without the optimizer's state that a checkpoint may hold."""
    if is_export(path):
        return sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file())
    return sum(tensor.nbytes for tensor in read_checkpoint(find_checkpoint(path)).weights.values())


def _curves(model: Model) -> dict[str, list[list[float]]] | None:
    """The curves of the model's run, as [x, y] points. None if it is not in a run folder."""
    if not model.run:
        return None
    by_samples, by_time = (read_history(model.run / "metrics.jsonl", along) for along in ("samples", "seconds"))
    series = {
        "foreground_miou_by_samples": by_samples.foreground_miou,
        "foreground_miou_by_seconds": by_time.foreground_miou,
        "train_iou_by_samples": by_samples.train_iou,
        "loss_by_samples": by_samples.loss,
        **{f"{key}_by_samples": each for key, each in by_samples.lanes.items()},
    }
    return {name: np.column_stack(each.points()).tolist() for name, each in series.items()}
