"""`lanseg compare`: several models on the same frames and the same labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.request import Request
from lanseg.evaluation.comparison import page
from lanseg.evaluation.comparison.interval import difference
from lanseg.evaluation.comparison.models import Model, differing_settings, milliseconds
from lanseg.evaluation.evaluate import score_frames
from lanseg.evaluation.evaluator import Scope
from lanseg.evaluation.labelled import is_own_data, metadata_for_set
from lanseg.evaluation.out_folder import OutFolder
from lanseg.evaluation.renumbering import Common, common_classes
from lanseg.evaluation.review.rows import Lowest, Review, foreground_miou, lane_f1
from lanseg.evaluation.review.sequences import sequences_of, summed
from lanseg.evaluation.scored_split import listed_name, validation_names
from lanseg.evaluation.selection import Selection, select
from lanseg.media.images import read_image
from lanseg.report.panels import Frame
from lanseg.system.errors import LansegError
from lanseg.system.progress import counted

_MAX_FRAMES = 12
_FEW_SEQUENCES = 5
_SCORES = {"foreground_miou": foreground_miou, "lane_f1": lane_f1}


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
    """What `--json` prints. Differences are from the first model. `options` are those of `Predictor`."""
    if len(paths) < 2:
        raise LansegError("Give two or more models to compare. `lanseg eval` scores one.")
    folder = out and OutFolder(out, [page.FILE])
    models = [Model(path, **options) for path in paths]
    # A run knows its own validation frames, and an export only its data.
    lead = min(
        models,
        key=lambda model: (
            sum(not is_own_data(model.metadata, each) for each in data),
            not model.val_list,
            model.metadata.geometry.any_camera,
        ),
    )
    selection = select(lead.metadata, lead.path, data, split, request or Request(), classes="any")
    common = common_classes(selection.dataset.classes, [model.metadata.classes for model in models])
    notes = [*selection.notes, *common.notes, *_unfair(models, selection)]
    for each in (*notes, f"Scoring {selection.subject}."):
        note(each)

    reviews, frames = _score(models, selection, common)
    sequences = sequences_of(selection.samples)
    tallies = [summed(sequences, np.stack([row.tally for row in review.rows]))[1] for review in reviews]
    late = [
        f"{model.name}: {each}" for model, review in zip(models, reviews, strict=True) for each in review.result().notes
    ]
    late += _too_few(len(tallies[0]), len(sequences))
    for each in late:
        note(each)

    times = milliseconds(models, read_image(selection.samples[0].image, bit_depth=selection.dataset.bit_depth))
    result = {
        "images": len(sequences),
        "sequences": len(tallies[0]),
        "models": [
            {
                "name": model.name,
                "scores": review.result().scores,
                "milliseconds": round(taken, 2),
                "bytes": model.weight_bytes(),
                "size": list(model.metadata.geometry.size),
                "curves": model.curves(),
            }
            for model, review, taken in zip(models, reviews, times, strict=True)
        ],
        "differences": [
            {"model": model.name, "baseline": models[0].name, "score": name, **difference(score, tallies[0], own)}
            for model, own in zip(models[1:], tallies[1:], strict=True)
            for name, score in _SCORES.items()
        ],
        "settings": differing_settings(models),
        "frames": [{"name": views[0].name, "scores": [view.score for view in views]} for views in frames],
    }
    if folder:
        folder.write(page.FILE, page.render(result, frames, common.classes, selection.subject, [*notes, *late]))
    return result


def _score(models: Sequence[Model], selection: Selection, common: Common) -> tuple[list[Review], list[list[Frame]]]:
    """The models go in step, so that the frames on which they differ most can be kept as they pass."""
    scope = Scope(common.classes)
    streams = [
        score_frames(model.predictor, selection.dataset, selection.samples, lambda: Review(scope), renumbering)
        for model, renumbering in zip(models, common.renumberings, strict=True)
    ]
    reviews, most = [Review(scope) for _ in models], Lowest(_MAX_FRAMES)
    for scored in counted(zip(*streams, strict=True), len(selection.samples)):
        for review, (_, part) in zip(reviews, scored, strict=True):
            review.merge(part)
        if spread := np.ptp([part.rows[0].diagnosis.score() for _, part in scored]):
            most.offer(-spread, scored)
    return reviews, most.frames()


def _unfair(models: Sequence[Model], selection: Selection) -> Iterator[str]:
    starts = [f"{name}/" for name in selection.dataset.sets] or [""]
    for model in models:
        seen = 0
        for index, dataset in enumerate(selection.dataset.parts):
            places = [place for place in (Path(dataset.path), dataset.root) if is_own_data(model.metadata, place)]
            if model.val_list and places:
                held_out = validation_names(model.val_list, metadata_for_set(model.metadata, places[0])[1])
                names = {starts[index] + name for name in (*held_out, *map(listed_name, dataset.test))}
                seen += sum(each.set == index and listed_name(each) not in names for each in selection.samples)
        if seen:
            yield (
                f"{seen:,} of the {len(selection.samples):,} images are in the data of {model.name} and not in its "
                "validation split. If it was trained on them, its score is too high."
            )


def _too_few(sequences: int, images: int) -> list[str]:
    if sequences >= _FEW_SEQUENCES:
        return []
    if sequences == 1:
        return [f"All {images:,} images are of one sequence, so no interval can be given. Label frames of other clips."]
    return [f"The {images:,} images are of only {sequences} sequences, so intervals are wide. More clips narrow them."]
