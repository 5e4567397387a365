"""The `data` section: where the data sets are, and how to read them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lanseg.config.fields import AnyCase, Count, Fraction, Rows, Section, Texts

MAX_SETS = 64
_DESCRIPTIONS = (".yaml", ".yml", ".txt", ".csv", ".tsv", ".lst", ".json", ".xml")


def home_of(path: str | Path) -> Path:
    """A data set's folder, given the folder or a file in it. The path need not exist any more."""
    real = Path(os.path.realpath(Path(path).expanduser()))
    return real.parent if real.suffix.lower() in _DESCRIPTIONS else real


def find_set(path: str | Path, among: Sequence[str]) -> int | None:
    """The index of the set that matches `path`: by path, else by folder, else by a unique folder name."""
    home, homes = home_of(path), [home_of(each) for each in among]
    same = [index for index, each in enumerate(among) if os.path.realpath(each) == os.path.realpath(path)]
    same += [index for index, each in enumerate(homes) if each == home]
    for depth in (1, 2, 3):
        alike = [index for index, each in enumerate(homes) if each.parts[-depth:] == home.parts[-depth:]]
        same += alike if len(alike) == 1 else []
    return same[0] if same else None


class _Reading(Section):
    """The keys in which data sets that train together may differ."""

    format: Annotated[str | None, AnyCase] = Field(
        default=None, description="The label format, such as yolo. Needed only if a folder fits two formats."
    )
    images: str | None = Field(
        default=None, description="Where the images are, as a pattern such as rgb/{split}/{name}.jpg."
    )
    labels: str | None = Field(
        default=None, description="Where the labels are, as a pattern such as lines/{split}/{name}_gt.png."
    )
    colors: str | dict[str, str] | None = Field(
        default=None, description="The class of each mask color: a map, a file, camvid or comma10k."
    )
    values: dict[Annotated[int, Field(ge=0, le=255)], str] | None = Field(
        default=None, description="The class of each mask value, such as {0: background, 6: solid, 255: ignore}."
    )
    class_map: dict[str, str] | None = Field(
        default=None, description="Renames, merges or drops classes, such as {solid: line, car: background}."
    )
    line_width: Count | None = Field(
        default=None, description="How wide line labels are drawn, in pixels. The default depends on the format."
    )
    slots: Annotated[bool | Literal["fixed"] | None, AnyCase] = Field(
        default=None,
        description="TuSimple and CULane: a class for each lane position (left_1, right_1, ...). "
        "true gives as many as the data needs, and fixed the benchmark's 6 or 4, in lines 16 px wide.",
    )
    val_share: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The fraction to hold out if the data has no validation split. Default: 0.1, more for a small set.",
    )
    other_folders: Annotated[Literal["skip", "train", "val", "test"] | None, AnyCase] = Field(
        default=None,
        description="The split for a folder beside train/ with another name, such as holdout/. Default: skip.",
    )
    empty_frames: Annotated[Literal["negative", "skip"] | None, AnyCase] = Field(
        default=None,
        description="Whether frames with no shapes have no lanes (negative) or are not labelled yet (skip). "
        "By default a few are negative, and many are an error.",
    )
    use_drafts: bool | None = Field(
        default=None, description="Read drafts of `lanseg suggest` as labels even if nobody changed or confirmed them."
    )
    first_is_background: bool | None = Field(
        default=None, description="Take the first class name as the background even if it looks like a marking's."
    )


class SetConfig(_Reading):
    """Overrides for one data set. None keeps the value that all sets share."""

    exclude: Texts | None = Field(default=None, description="As data.exclude, for this set.")
    crop_top: Rows | None = Field(default=None, description="As geometry.crop_top, in rows of this set's frames.")
    crop_bottom: Rows | None = Field(default=None, description="As geometry.crop_bottom, in rows of this set's frames.")
    weight: Annotated[float, Field(ge=0.001, le=1000)] = Field(
        default=1.0, description="How often this set is sampled, relative to the others and whatever its size."
    )


def _one_or_several(paths: str | list[str] | None) -> str | list[str] | None:
    if isinstance(paths, list) and not 1 <= len(paths) <= MAX_SETS:
        raise ValueError(f"give 1 to {MAX_SETS} data sets, not {len(paths):,}")
    return paths[0] if isinstance(paths, list) and len(paths) == 1 else paths


def _numbered(sets: Any) -> Any:
    if isinstance(sets, dict) and (named := [key for key in sets if not str(key).isdecimal() or not int(key)]):
        raise ValueError(f"the key must be a set's position in --data, counting from 1, and not {named[0]!r:.80}")
    return {} if sets is None else sets


class _Places(Section):
    path: Annotated[str | list[str] | None, AfterValidator(_one_or_several)] = Field(
        default=None, description="The data set's folder or file, or a list of them. Same as --data."
    )
    sets: Annotated[dict[int, SetConfig], BeforeValidator(_numbered)] = Field(
        default={}, description="Settings for one of several data sets, by its position from 1: data.sets.2.colors."
    )


class DataConfig(_Reading, _Places):
    classes: str | list[str] | None = Field(
        default=None,
        description="The class names, the background first. Two names merge all markings into one class. "
        "For ApolloScape: baidu9, baidu8 or apolloscape.",
    )
    flip_pairs: list[tuple[str, str]] | None = Field(
        default=None,
        description="Classes that swap when an image is mirrored. Default: by left and right in the names.",
    )
    kinds: dict[str, Annotated[Literal["line", "slot", "other"], AnyCase]] | None = Field(
        default=None, description="Which classes are lanes: line holds any number, slot holds one, and other none."
    )
    bit_depth: Annotated[int, Field(ge=1, le=16)] | None = Field(
        default=None, description="How many bits of a 16-bit image the camera filled. Default: by the brightest pixel."
    )
    exclude: Texts = Field(default=[], description="Skip the paths that contain one of these words or match a pattern.")
    skip_bad: bool = Field(default=False, description="Skip samples that cannot be read, instead of stopping.")
    split_by: Annotated[Literal["content", "name"], AnyCase] = Field(
        default="content",
        description="How a validation split is made: content leaves a gap and keeps every class in training, "
        "and name uses only the file names.",
    )
    keep_copies: bool = Field(
        default=False,
        description="Also train on copies of validation and test images, and on masks and test images in --unlabelled.",
    )
    normalisation: Annotated[Literal["auto", "imagenet", "data"], AnyCase] = Field(
        default="auto",
        description="The mean and standard deviation for inputs. auto keeps those of pretrained weights.",
    )
    repeat_threshold: Fraction = Field(
        default=0.0,
        description="Sample an image more often if it has a class that is in under this fraction of images.",
    )
    cache: bool = Field(default=True, description="Keep resized samples on disk, so that later epochs read faster.")
    pipeline: Annotated[Literal["auto", "host", "device"], AnyCase] = Field(
        default="auto", description="Where samples are augmented: host (the CPU) or device. auto is device on a GPU."
    )
    workers: Annotated[int, Field(ge=0, le=256)] | None = Field(
        default=None, description="Threads that read samples, for each device. Default: by the number of cores."
    )

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    def with_paths(self, paths: list[str]) -> DataConfig:
        return self.replace(path=_one_or_several(paths or None))

    def own(self, index: int) -> SetConfig:
        """The overrides of the set at this 0-based index. The keys of `sets` count from 1."""
        return self.sets.get(index + 1, SetConfig())

    def overrides_of(self, index: int) -> dict[str, Any]:
        return self.own(index).model_dump(include={*_Reading.model_fields, "exclude"}, exclude_none=True)

    def of_set(self, index: int) -> DataConfig:
        """The settings of one data set, with its overrides applied."""
        return self.replace(path=self.paths[index], sets={}, **self.overrides_of(index))
