"""The `data` section: where a data set is, and how to read it."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from lanseg.config.fields import AnyCase, Count, Section, Share


class DataConfig(Section):
    path: str | None = None
    format: Annotated[str | None, AnyCase] = None
    images: str | None = None
    labels: str | None = None
    classes: str | list[str] | None = None
    colors: str | dict[str, str] | None = None
    values: dict[Annotated[int, Field(ge=0, le=255)], str] | None = None
    flip_pairs: list[tuple[str, str]] | None = None
    kinds: dict[str, Annotated[Literal["line", "slot", "other"], AnyCase]] | None = None
    bit_depth: Annotated[int, Field(ge=1, le=16)] | None = None
    line_width: Count | None = None
    exclude: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    skip_bad: bool = False
    normalisation: Annotated[Literal["auto", "imagenet", "data"], AnyCase] = "auto"
    repeat_threshold: Share = 0.0
    cache: bool = True
    pipeline: Annotated[Literal["auto", "host", "device"], AnyCase] = "auto"
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
