"""What the network sees of each data set: its crop, and one size for all. This is decided once, as a run starts."""

from __future__ import annotations

from lanseg.config.data import DataConfig
from lanseg.config.schema import Config, GeometryConfig
from lanseg.data.dataset import Dataset, Survey
from lanseg.data.view import choose_geometry, stray_note, suggest_crop, suggest_size
from lanseg.geometry import Crop, Geometry, size_of
from lanseg.lanes.horizon import find_bonnet, find_horizon
from lanseg.media.images import read_image
from lanseg.system.errors import LansegError
from lanseg.training.plan.data import Data
from lanseg.training.plan.start import Start

_CROP_KEYS = ("crop_top", "crop_bottom")
_FRAMES_FOR_BONNET = 12


def choose_view(asked: Config, data: Data, start: Start, on_gpu: bool) -> tuple[Geometry, Config]:
    """The geometry, and the config that records it. The crops of several sets are in the geometry alone."""
    view, asked = _inherited_view(asked, start, data.survey), asked.replace(data=_inherited_crops(asked, start))
    size = view.size or (asked.stages[-1].size if asked.stages else None)
    sets = data.dataset.parts
    if view.birds_eye and len(sets) > 1:
        raise LansegError("geometry.birds_eye fits one camera. Give one --data, or leave it out.")
    each = []
    for index, (dataset, survey) in enumerate(zip(sets, data.surveys, strict=True)):
        own = view.of_set(asked.data.own(index)).replace(size=size)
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
        # A starter finds thin lines far better at its own scale than at the CPU's usual size.
        learnt_at = start.metadata.geometry.size if start.metadata and start.is_for_any_camera else None
        tallest = suggest_size((full_width, round(height * full_width / width)), on_gpu, learnt_at)
        each = [one.resized(tallest) for one in each]
    if len(sets) == 1:
        chosen = each[0].model_dump(include={"size", "frame", "crop_top"})
        return each[0], asked.replace(geometry=own.replace(**chosen))
    # Inference knows a camera by the size of its frames, whatever size the crop was stated for.
    crops = tuple(
        Crop(data=dataset.path, frame=frame, crop_top=one.first_row(frame), crop_bottom=frame[1] - one.end_row(frame))
        for dataset, frame, one in zip(sets, (survey.frame for survey in data.surveys), each, strict=True)
    )
    widest = min(each, key=lambda one: one.hidden_fraction)
    return widest.model_copy(update={"crops": crops}), asked.replace(geometry=view.replace(size=widest.size))


def _inherited_view(asked: Config, start: Start, survey: Survey) -> GeometryConfig:
    """Weights work best on the view that they learnt, unless the camera differs. Keys that the user stated win."""
    view = asked.geometry
    if start.metadata is None or start.is_for_any_camera or asked.stages:
        return view
    learnt, learnt_config = start.metadata.geometry, start.metadata.config
    if learnt.crops or len(asked.data.paths) > 1:
        is_known = {*asked.data.paths} <= {crop.data for crop in learnt.crops}
        return view.replace(size=view.size or learnt.size) if is_known else view
    loses_nothing = not learnt.birds_eye and learnt.crop_top <= suggest_crop(survey)
    is_same_camera = asked.data.path == learnt_config.data.path or (survey.frame == learnt.frame and loses_nothing)
    # The stored rows and size mean something else for another frame size, or another kind of view.
    conflicting = {"frame", "birds_eye", *(_CROP_KEYS if learnt.birds_eye else ())}
    if not is_same_camera or view.model_fields_set & conflicting:
        return view
    return learnt_config.geometry.replace(**{key: getattr(view, key) for key in view.model_fields_set})


def _inherited_crops(asked: Config, start: Start) -> DataConfig:
    """A set that the weights were trained on beside others keeps its crop, unless the user states one."""
    crops = {crop.data: crop for crop in start.metadata.geometry.crops} if start.metadata else {}
    sets, stated = dict(asked.data.sets), asked.geometry.model_fields_set
    for index, path in enumerate(asked.data.paths):
        if path in crops and "frame" not in stated:
            own = asked.data.own(index)
            left_open = {key for key in _CROP_KEYS if getattr(own, key) is None} - stated
            sets[index + 1] = own.replace(**crops[path].model_dump(include=left_open))
    return asked.data.replace(sets=sets)


def crop_notes(view: GeometryConfig, config: DataConfig, data: Data) -> list[str]:
    notes = []
    frames = {survey.frame for index, survey in enumerate(data.surveys) if config.own(index).crop_top is None}
    if view.crop_top not in ("auto", 0) and len(frames) > 1:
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
