"""The kinds of value that settings have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MAX_NETWORK_SIDE = 8192


def parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×*,]\s*(\d+)\s*", value)):
        raise ValueError("write a size as WIDTHxHEIGHT, such as 512x128")
    return int(match[1]), int(match[2])


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _lower_unless_code(value: Any) -> Any:
    return value.strip() if isinstance(value, str) and ":" in value else _lower(value)


Size = tuple[int, int]
Point = tuple[float, float]
Side = Annotated[int, Field(ge=16, le=MAX_NETWORK_SIDE)]
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
NetworkSize = Annotated[tuple[Side, Side], BeforeValidator(parse_size)]
AnyCase = BeforeValidator(_lower)
Rows = Annotated[Annotated[int, Field(ge=0)] | Literal["auto"], AnyCase]
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
PartName = Annotated[str, BeforeValidator(_lower_unless_code)]
"""The name of a built-in network or loss, in any letter case, or a user's `package.module:callable`."""

_Self = TypeVar("_Self", bound="Section")


@dataclass(frozen=True)
class OnlyFor:
    """Annotates a setting that has an effect only while `key`, in the same section, has one of these values."""

    key: str
    values: tuple[str | None, ...]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def replace(self: _Self, **fields: Any) -> _Self:
        return self.model_copy(update=fields)

    def inapplicable(self) -> Iterator[tuple[str, OnlyFor]]:
        """The keys that are set but have no effect, each with its rule."""
        for name, field in type(self).model_fields.items():
            is_asked_for = getattr(self, name) not in (field.default, 0)
            for rule in field.metadata:
                if is_asked_for and isinstance(rule, OnlyFor) and getattr(self, rule.key) not in rule.values:
                    yield name, rule
