"""`lanseg.evaluate`, which `lanseg eval` calls."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanseg.config.request import Request, as_assignments
from lanseg.evaluation import review
from lanseg.evaluation.evaluator import Evaluator
from lanseg.evaluation.labels import common_classes
from lanseg.evaluation.metrics import BENCHMARKS, culane
from lanseg.evaluation.metrics.lanes import Result
from lanseg.evaluation.selection import Model, Selection, select
from lanseg.evaluation.workers import Scorer
from lanseg.report import eval_page
from lanseg.system.errors import LansegError, unknown_name, warn_no_effect
from lanseg.system.names import PathLike, as_path, as_paths
from lanseg.system.progress import quiet
from lanseg.system.results import OutFolder


def evaluate(
    weights: PathLike | Sequence[PathLike] | None = None,
    data: PathLike | Sequence[PathLike] | None = None,
    *,
    split: str | None = None,
    format: str | None = None,
    truth: PathLike | None = None,
    pred: PathLike | None = None,
    list_file: PathLike | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | Sequence[str] = (),
    verbose: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score a model or a submission, and return what `lanseg eval --json` prints, with a list of `notes`.

    The command's flags are keywords, with `list_file` for `--list` and `settings` for `--set`. `data` may be a list.
    It prints nothing unless `verbose` is true.
    """
    notes: list[str] = []

    def note(*texts: str) -> None:
        notes.extend(texts)
        for text in texts if verbose else ():
            print(f"note: {text}", file=sys.stderr)

    if format and format not in BENCHMARKS:
        raise unknown_name("format", format, BENCHMARKS)
    if weights and (truth or pred):
        raise LansegError("Score a model with --weights and --data, or files with --truth and --pred, but not both.")
    if not (format and truth and pred if truth or pred else weights or data):
        raise LansegError("Give --weights or --data to score a model, or --format, --truth and --pred to score files.")
    if list_file and (format != "culane" or split):
        raise LansegError("--list chooses the images for --format culane, in place of --split.")
    if out is not None and format:
        raise LansegError(
            "--out cannot be used with --format. Leave out --format: the official lane score is still printed."
        )
    folder = None if out is None else OutFolder(Path(out).expanduser(), eval_page.FILES)
    with quiet(not verbose):
        if format and truth and pred:
            _check_model_flags(data=data, split=split, config=config, set=settings, **options)
            result = BENCHMARKS[format].score_files(*as_paths([truth, pred, *filter(None, [list_file])]))
        else:
            scorer = Scorer(weights, note, options)
            # Skip the frames that any member of an ensemble was trained on.
            members = zip(scorer.predictor.backends, scorer.predictor.paths, strict=True)
            models = [Model(backend.metadata, path) for backend, path in members]
            models = [models[0], *(each for each in models[1:] if each.metadata.frames)]
            request = Request(as_path(config), assignments=as_assignments(settings))
            selection = select(models, as_paths(data), split, request, as_path(list_file), same_classes=not format)
            note(*selection.dataset.notes, *selection.notes, f"Scoring {selection.subject(with_paths=True)}.")
            if format:
                result = _score_benchmark(scorer, selection, format, as_path(list_file))
            else:
                result = _score(scorer, selection, folder, note)
    note(*result.notes)
    return {**result.scores, "notes": notes}


def _check_model_flags(**flags: Any) -> None:
    """Refuse the model flags that would have changed a score of files, and warn about the others."""
    for name, value in flags.items():
        if value and name in ("data", "split", "tta", "config", "set"):
            raise LansegError(f"--{name} applies to a model's score. Leave it out when scoring --pred.")
        is_default = value is None or value is False or (name, value) == ("device", "auto")
        if not (is_default or name == "set"):
            warn_no_effect(f"--{name.replace('_', '-')}", "files are scored with no model")


def _score_benchmark(scorer: Scorer, selection: Selection, name: str, list_file: Path | None) -> Result:
    dataset, samples = selection.dataset, selection.samples
    if len(dataset.parts) > 1:
        raise LansegError(f"--format scores one data set. Choose with --data: {', '.join(dataset.sets)}.")
    if unlabelled := [sample.image for sample in samples if not BENCHMARKS[name].has_label(sample)]:
        raise LansegError(
            f"{len(unlabelled):,} of {len(samples):,} images have no {name} label, such as {unlabelled[0]}. "
            "Give --data that benchmark's images and labels, or leave out --format."
        )
    options = {"pixels": False, "lanes": False, "benchmark": name, "keep_crop": selection.keep_crop[0]}
    evaluator = Evaluator.of(dataset, samples, **options)
    total, per_image = evaluator.nothing(), {}
    for counts, sample in zip(scorer.count(evaluator, samples), samples, strict=True):
        total.add(counts)
        if name == "culane":
            per_image[sample.name] = counts.official
    scores, notes = evaluator.result([total])
    return Result(scores | culane.by_scene(per_image, dataset.root, list_file), notes)


def _score(scorer: Scorer, selection: Selection, folder: OutFolder | None, note: Callable[..., None]) -> Result:
    common = common_classes(selection.dataset.classes, [scorer.predictor.classes])
    note(*common.notes)
    scored = review.score_model(scorer, selection, common, 0, review=bool(folder))
    if not folder:
        return scored.result
    files, causes = review.write_review(
        folder, scored, selection.subject(with_paths=False), [*selection.notes, *common.notes]
    )
    by_cause = ", ".join(f"{cause}: {count:,}" for cause, count in causes.most_common())
    summary = (
        f"{causes.total():,} of {len(scored.rows):,} frames are bad ({by_cause})." if causes else "No frame is bad."
    )
    return Result(scored.result.scores | {"files": list(map(str, files))}, [*scored.result.notes, summary])
