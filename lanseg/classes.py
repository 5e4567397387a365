"""What a model's output channels mean."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

IGNORE = 255
"""The mask value of a pixel that counts for nothing in losses and scores."""

Color = tuple[int, int, int]
Kind = Literal["background", "line", "slot", "other"]
"""`line` may hold any number of lanes, `slot` holds one, and `other` (arrows, zebras) is never a lane."""

_NEVER_LANES = re.compile(
    r"arrow|zebra|crosswalk|crossing|stop|chevron|parking|text|symbol|drive?able|sidewalk"
    r"|\b(area|surface|region|zone|space|curb|kerb)s?\b"
)
_LANE_WORDS = re.compile(r"\b(lane|line|edge|boundary|divider|solid|dashed|dotted|broken|single|double)s?\b")
_SCENERY = re.compile(
    r"\b(other|road(?!.*mark)|asphalt|pavement(?!.*mark)|shoulder|sky|car|truck|bus|vehicle|movable|person|pedestrian"
    r"|building|vegetation|tree|grass|terrain|pole|sign|light|fence|wall|barrier|guardrail|pothole|manhole)s?\b"
)


class Classes(BaseModel):
    """Class 0 is the background."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    names: tuple[str, ...]
    colors: tuple[Color, ...]
    kinds: tuple[Kind, ...]
    flip_pairs: tuple[tuple[int, int], ...] = ()
    submission_ids: tuple[int, ...] | None = None
    """The ApolloScape id that each class is submitted as."""

    @model_validator(mode="after")
    def _consistent(self) -> Classes:
        count = len(self.names)
        if not 2 <= count <= IGNORE:
            raise ValueError(f"there must be 2 to {IGNORE} classes, and background is a class; got {count}")
        if len(set(self.names)) != count:
            raise ValueError("two classes have the same name")
        if any(len(each) != count for each in (self.colors, self.kinds, self.submission_ids or self.names)):
            raise ValueError("every class needs one colour, kind and id")
        swapped = [index for pair in self.flip_pairs for index in pair]
        if len(set(swapped)) != len(swapped) or not all(0 < index < count for index in swapped):
            raise ValueError("flip pairs must be distinct foreground classes")
        return self

    @classmethod
    def from_names(cls, names: Sequence[str], **known: Any) -> Classes:
        """Fill in the fields that are not `known` from the names, the background's first."""
        guessed = {
            "colors": [(0, 0, 0), *(_distinct_color(index) for index in range(len(names) - 1))],
            "kinds": ["background", *(_guess_kind(name) for name in names[1:])],
            "flip_pairs": _left_right_pairs(names),
        }
        return cls.model_validate({"names": names, **guessed, **known})

    def __len__(self) -> int:
        return len(self.names)

    @property
    def mirror_order(self) -> list[int]:
        """The class that each class becomes in a mirror."""
        order = list(range(len(self)))
        for left, right in self.flip_pairs:
            order[left], order[right] = right, left
        return order


def _distinct_color(index: int) -> Color:
    # Steps of the golden ratio keep neighbours apart for any count. Green stands out on asphalt and on paint.
    red, green, blue = colorsys.hsv_to_rgb((0.36 + index * 0.618034) % 1, 0.85, 1.0)
    return round(red * 255), round(green * 255), round(blue * 255)


def _guess_kind(name: str) -> Kind:
    """`road` and `other` are no lanes, but `road_line` and `other_lane` are."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower()
    is_scenery = _SCENERY.search(words) and not _LANE_WORDS.search(words)
    return "other" if is_scenery or _NEVER_LANES.search(words) else "line"


def _left_right_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    lowered = [name.lower() for name in names]
    mirrored = ["right".join(part.replace("right", "left") for part in name.split("left")) for name in lowered]
    partners = [lowered.index(name) if name in lowered else 0 for name in mirrored]
    return [(index, other) for index, other in enumerate(partners) if 0 < index < other and partners[other] == index]
