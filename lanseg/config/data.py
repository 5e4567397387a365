"""The `data` section: where the data sets are, and how to read them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lanseg.config.fields import AnyCase, Count, Rows, Section, Share, Texts

MAX_SETS = 64
_DESCRIPTIONS = (".yaml", ".yml", ".txt", ".csv", ".tsv", ".lst", ".json", ".xml")


def home_of(path: str | Path) -> Path:
    """A data set's folder, whether that or a file in it was given. It goes by the name, as the set may be gone."""
    real = Path(os.path.realpath(Path(path).expanduser()))
    return real.parent if real.suffix.lower() in _DESCRIPTIONS else real


def find_set(path: str | Path, among: Sequence[str]) -> int | None:
    """Which of the sets `path` is: the same path, else the same folder, else the only one of that name, moved."""
    home, homes = home_of(path), [home_of(each) for each in among]
    same = [index for index, each in enumerate(among) if os.path.realpath(each) == os.path.realpath(path)]
    same += [index for index, each in enumerate(homes) if each == home]
    for depth in (1, 2, 3):
        alike = [index for index, each in enumerate(homes) if each.parts[-depth:] == home.parts[-depth:]]
        same += alike if len(alike) == 1 else []
    return same[0] if same else None


class _Reading(Section):
    """The keys in which data sets that train together may differ."""

    format: Annotated[str | None, AnyCase] = None
    images: str | None = None
    labels: str | None = None
    colors: str | dict[str, str] | None = None
    values: dict[Annotated[int, Field(ge=0, le=255)], str] | None = None
    class_map: dict[str, str] | None = None
    line_width: Count | None = None
    val_share: Annotated[float, Field(gt=0, lt=1)] | None = None


class SetConfig(_Reading):
    """One set's own values. None leaves a key as it is for all."""

    exclude: Texts | None = None
    crop_top: Rows | None = None
    crop_bottom: Rows | None = None
    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1.0


def _one_or_several(paths: str | list[str] | None) -> str | list[str] | None:
    if isinstance(paths, list) and not 1 <= len(paths) <= MAX_SETS:
        raise ValueError(f"give 1 to {MAX_SETS} data sets, not {len(paths):,}")
    return paths[0] if isinstance(paths, list) and len(paths) == 1 else paths


def _numbered(sets: Any) -> Any:
    if isinstance(sets, dict) and (named := [key for key in sets if not str(key).isdecimal() or not int(key)]):
        raise ValueError(f"a set goes by its place among the --data, from 1, and not as {named[0]!r:.80}")
    return {} if sets is None else sets


class _Places(Section):
    path: Annotated[str | list[str] | None, AfterValidator(_one_or_several)] = None
    sets: Annotated[dict[int, SetConfig], BeforeValidator(_numbered)] = {}


class DataConfig(_Reading, _Places):
    classes: str | list[str] | None = None
    flip_pairs: list[tuple[str, str]] | None = None
    kinds: dict[str, Annotated[Literal["line", "slot", "other"], AnyCase]] | None = None
    bit_depth: Annotated[int, Field(ge=1, le=16)] | None = None
    exclude: Texts = []
    skip_bad: bool = False
    normalisation: Annotated[Literal["auto", "imagenet", "data"], AnyCase] = "auto"
    repeat_threshold: Share = 0.0
    cache: bool = True
    pipeline: Annotated[Literal["auto", "host", "device"], AnyCase] = "auto"
    workers: Annotated[int, Field(ge=0, le=256)] | None = None

    @property
    def paths(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    def with_paths(self, paths: list[str]) -> DataConfig:
        return self.replace(path=_one_or_several(paths or None))

    def own(self, index: int) -> SetConfig:
        """What `sets` has for the set at this index, which users count from 1."""
        return self.sets.get(index + 1, SetConfig())

    def own_reading(self, index: int) -> dict[str, Any]:
        return self.own(index).model_dump(include={*_Reading.model_fields, "exclude"}, exclude_none=True)

    def of_set(self, index: int) -> DataConfig:
        """How to read one of the sets by itself."""
        return self.replace(path=self.paths[index], sets={}, **self.own_reading(index))
