"""`lanseg.evaluate`, which `lanseg eval` calls."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanseg.config.request import Request, as_assignments
from lanseg.evaluation.evaluate import score_frames
from lanseg.evaluation.evaluator import Evaluator, Renumbering, Result, Scope
from lanseg.evaluation.metrics import BENCHMARKS, GENERAL, Benchmark
from lanseg.evaluation.metrics.by_data import ByData
from lanseg.evaluation.metrics.unseen import UnseenEvaluator
from lanseg.evaluation.out_folder import OutFolder
from lanseg.evaluation.renumbering import Common, common_classes
from lanseg.evaluation.review.files import CSV_FILE, MAX_FRAMES, PAGE_FILE, write_review
from lanseg.evaluation.review.rows import Lowest, Review
from lanseg.evaluation.selection import ClassRule, Selection, select
from lanseg.predict.predictor import PathLike, Predictor
from lanseg.system.errors import LansegError, unknown_name, warn_no_effect
from lanseg.system.progress import counted, quiet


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
    """`lanseg eval`, with its flags as keywords, `settings` for `--set`, and `options` as `Predictor` takes them.

    Returns what `--json` prints, and the command's notes as a list under `notes`. Only `verbose` prints those.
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
        raise LansegError("--out reviews the frames by their pixels and lanes, for any data set. Leave out --format.")
    folder = None if out is None else OutFolder(Path(out).expanduser(), [CSV_FILE, PAGE_FILE])
    with quiet(not verbose):
        if format and truth and pred:
            _check_model_flags(data=data, split=split, config=config, set=settings, **options)
            files = Path(truth).expanduser(), Path(pred).expanduser(), as_path(list_file)
            result = BENCHMARKS[format].score_files(*files).result()
        else:
            predictor = _load(weights, options, note)
            request = Request(as_path(config), assignments=as_assignments(settings))
            metadata, first = predictor.ensemble.backends[0].metadata, predictor.paths[0]
            classes: ClassRule = "own" if format else "same"
            selection = select(metadata, first, as_paths(data), split, request, as_path(list_file), classes=classes)
            note(*selection.notes, f"Scoring {selection.subject}.")
            if format:
                result = _score_benchmark(predictor, selection, BENCHMARKS[format])
            else:
                common = common_classes(selection.dataset.classes, [metadata.classes])
                note(*common.notes)
                if folder:
                    result = _review(predictor, selection, common, folder, str(first) if weights else "The starter")
                else:
                    result = _score(predictor, selection, GENERAL, Scope(common.classes), common.renumberings[0])
    note(*result.notes)
    return {**result.scores, "notes": notes}


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def as_paths(paths: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | os.PathLike) else paths or ())]


def _load(
    weights: PathLike | Sequence[PathLike] | None, options: Mapping[str, Any], note: Callable[..., None]
) -> Predictor:
    predictor = Predictor(weights, **options)
    note(*predictor.notes)
    predictor.ensemble.cropper.note = note
    is_uncropped = all(backend.metadata.geometry.birds_eye for backend in predictor.ensemble.backends)
    for side in ("top", "bottom"):
        if is_uncropped and options.get(f"crop_{side}") is not None:
            warn_no_effect(f"--crop-{side}", "the model has a bird's-eye view, which is not cropped")
    return predictor


def _check_model_flags(**flags: Any) -> None:
    """Those that the first release refused stay refused."""
    for name, value in flags.items():
        if value and name in ("data", "split", "tta", "config", "set"):
            raise LansegError(f"--{name} applies to a model's score. Leave it out when scoring --pred.")
        is_default = value is None or value is False or (name, value) == ("device", "auto")
        if not (is_default or name == "set"):
            warn_no_effect(f"--{name.replace('_', '-')}", "files are scored with no model")


def _score_benchmark(predictor: Predictor, selection: Selection, benchmark: Benchmark) -> Result:
    benchmark.check(selection.samples)
    scope = Scope(predictor.classes, selection.folders)
    return _score(predictor, selection, (benchmark.evaluator, UnseenEvaluator), scope)


def _score(
    predictor: Predictor,
    selection: Selection,
    kinds: Sequence[Callable[[Scope], Evaluator]],
    scope: Scope,
    renumbering: Renumbering | None = None,
) -> Result:
    total = ByData(kinds, scope)
    scored = score_frames(predictor, selection.dataset, selection.samples, lambda: ByData(kinds, scope), renumbering)
    for _, part in counted(scored, len(selection.samples)):
        total.merge(part)
    return total.result()


def _review(predictor: Predictor, selection: Selection, common: Common, folder: OutFolder, title: str) -> Result:
    scope = Scope(common.classes)
    total, worst = Review(scope), Lowest(2 * MAX_FRAMES)
    scored = score_frames(
        predictor, selection.dataset, selection.samples, lambda: Review(scope), common.renumberings[0]
    )
    for frame, part in counted(scored, len(selection.samples)):
        total.merge(part)
        # Whether a label is suspect is known only at the end, so there is room for those that turn out not to be.
        diagnosis = part.rows[0].diagnosis
        worst.offer(diagnosis.score(is_suspect=diagnosis.disputed is not None), [(frame, part)])
    result, frames = total.result(), [frame for (frame,) in worst.frames()]
    causes = write_review(
        folder, total, frames, title, selection.subject, [*selection.notes, *common.notes, *result.notes]
    )
    by_cause = ", ".join(f"{cause}: {count:,}" for cause, count in causes.most_common())
    summary = (
        f"{causes.total():,} of {len(total.rows):,} frames are bad ({by_cause})." if causes else "No frame is bad."
    )
    return Result(result.scores, [*result.notes, summary])
