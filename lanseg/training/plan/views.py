"""What the network sees of each data set: its crop, and one size for all."""

from __future__ import annotations

from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.schema import GeometryConfig
from lanseg.data.check.framing import choose_geometry, stray_note, suggest_size
from lanseg.data.dataset import Dataset, Survey
from lanseg.data.view import find_bonnet, find_horizon
from lanseg.geometry import Crop, Geometry, size_of
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from lanseg.training.plan.data import Data

_FRAMES_FOR_BONNET = 12


def choose_view(
    view: GeometryConfig, config: DataConfig, data: Data, size: Size | None, on_gpu: bool, learnt_at: Size | None
) -> tuple[Geometry, GeometryConfig]:
    """The geometry, and the settings that record it. Several sets' crops are in the geometry alone."""
    sets = data.dataset.parts
    if view.birds_eye and len(sets) > 1:
        raise LansegError("geometry.birds_eye fits one camera. Give one --data, or leave it out.")
    each = []
    for index, (dataset, survey) in enumerate(zip(sets, data.surveys, strict=True)):
        own = view.of_set(config.own(index)).replace(size=size)
        if own.crop_bottom == "auto":
            rows = _bonnet_rows(dataset, survey)
            own = own.replace(crop_bottom=round(rows * (own.frame or survey.frame)[1] / survey.frame[1]))
        try:
            each.append(choose_geometry(own, survey, on_gpu))
        except LansegError as error:
            raise LansegError(f"{dataset.root}: {error}" if len(sets) > 1 else str(error)) from None
    seen = [(one.frame[0], one.end_row(one.frame) - one.first_row(one.frame)) for one in each]
    if not (size or view.birds_eye):
        # A wide view loses little by being stretched to a taller one's shape, and a tall one much by being squashed.
        width, height = max(seen, key=lambda sides: sides[1] / sides[0])
        full_width = max(sides[0] for sides in seen)  # So that one set of small frames does not shrink the others.
        tallest = suggest_size((full_width, round(height * full_width / width)), on_gpu, learnt_at)
        each = [one.resized(tallest) for one in each]
    if len(sets) == 1:
        chosen = each[0].model_dump(include={"size", "frame", "crop_top"})
        return each[0], own.replace(**chosen)
    # Inference knows a camera by the size of its frames, whatever size the crop was stated for.
    crops = tuple(
        Crop(data=dataset.path, frame=frame, crop_top=one.first_row(frame), crop_bottom=frame[1] - one.end_row(frame))
        for dataset, frame, one in zip(sets, (survey.frame for survey in data.surveys), each, strict=True)
    )
    widest = min(each, key=lambda one: one.hidden_fraction)
    return widest.model_copy(update={"crops": crops}), view.replace(size=widest.size)


def moved_to(geometry: Geometry, data: Data) -> Geometry:
    """For a resumed run, whose sets may be in new places."""
    pairs = zip(geometry.crops, data.dataset.parts, strict=False)
    return geometry.model_copy(update={"crops": tuple(crop.model_copy(update={"data": s.path}) for crop, s in pairs)})


def crop_notes(view: GeometryConfig, config: DataConfig, data: Data) -> list[str]:
    notes = []
    sharing = {survey.frame for index, survey in enumerate(data.surveys) if config.own(index).crop_top is None}
    if view.crop_top not in ("auto", 0) and len(sharing) > 1:
        notes.append(
            f"--crop-top {view.crop_top} is for all sets, though their frames differ. `auto` finds each one's own, "
            "and data.sets.N.crop_top states it."
        )
    for index, (dataset, survey) in enumerate(zip(data.dataset.parts, data.surveys, strict=True)):
        is_by_labels = view.of_set(config.own(index)).crop_top == "auto" and not view.birds_eye
        if is_by_labels and (note := stray_note(survey, [sample.name for sample in dataset.train])):
            notes.append(f"{list(data.dataset.sets)[index]}: {note}" if data.dataset.sets else note)
    return notes


def _bonnet_rows(dataset: Dataset, survey: Survey) -> int:
    """Of the commonest frame size, from a few frames spread over the training split."""
    spread = dataset.train[:: len(dataset.train) // _FRAMES_FOR_BONNET + 1]
    frames = [read_image(sample.image, bit_depth=dataset.bit_depth) for sample in spread]
    frames = [frame for frame in frames if size_of(frame) == survey.frame]
    return find_bonnet(frames, find_horizon(frames)) if frames else 0
