"""What a model's output channels mean."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from lanseg.system.errors import unknown_name

IGNORE = 255
"""The mask value of a pixel that counts for nothing in losses and scores."""

Color = tuple[int, int, int]
Kind = Literal["background", "line", "slot", "other"]
"""`line` may hold any number of lanes, `slot` holds one, and `other` (arrows, zebras) is never a lane."""

_NEVER_LANES = (
    "arrow|zebra|crosswalk|crossing|stop|chevron|parking|text|symbol|drivable|driveable|sidewalk"
    "|area|surface|region|zone|space|curb|kerb"
)
_LANE_WORDS = "lane|line|edge|boundary|divider|solid|dashed|dotted|broken|single|double"
_GROUND = "road|pavement"
_SCENERY = (
    "other|asphalt|shoulder|sky|car|truck|bus|vehicle|movable|person|pedestrian|building|vegetation|tree|grass|terrain"
    "|pole|sign|light|fence|wall|barrier|guardrail|pothole|manhole"
)
_PLAIN_WORDS = (
    "left|right|straight|forward|ahead|through|thru|turn|uturn|merge|and|no|mark|marking|bar|lot|slot|spot|white|yellow"
    "|traffic"
)
_WORD = "|".join([_NEVER_LANES, _LANE_WORDS, _GROUND, _SCENERY, _PLAIN_WORDS])
# Chinese has no spaces, so each term is put into English wherever it stands. Of two that overlap, the first wins.
_CHINESE = {
    "禁止停[车車]|禁停": "no parking",
    "斑[马馬]|人行[横橫]道|行人穿越": "zebra",
    "箭[头頭]": "arrow",
    "停止|停[车車][线線]|[让讓]行": "stop",
    "停[车車]|[车車]位": "parking",
    "[导導]流|槽化": "chevron",
    "文字|字符|符[号號]|菱形|三角": "symbol",
    "可行[驶駛]|[区區]|[网網][格状狀]|[减減]速[带帶]|人行道": "area",
    "路[沿缘緣牙]": "curb",
    "[线線]|[车車]道|[边邊][缘緣界]": "line",
    "[标標][记記识識]": "mark",
    "道路|路面|[马馬]路": "road",
    "[左右][转轉]|直行|[掉调調][头頭]|其[他它]|天空|[车車]|行人|建[筑築]|植被|[树樹]": "other",
    "[护護][栏欄]|井[盖蓋]|坑|[标標][志誌]": "other",
}
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
"""`egoLLane_2` has ego, L and Lane."""
_LONGEST_WORD = 40
_SIDES = {"left": "right", "right": "left", "左": "右", "右": "左"}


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
            "kinds": ["background", *(guess_kind(name) for name in names[1:])],
            "flip_pairs": mirror_pairs(names),
        }
        return cls.model_validate({"names": names, **guessed, **known})

    def with_kinds(self, kinds: Mapping[str, Kind]) -> Classes:
        """The same classes, with the kinds that the user states by name, in any letter case."""
        numbers = {name.casefold(): number for number, name in enumerate(self.names) if number}
        changed = list(self.kinds)
        for name, kind in kinds.items():
            if name.casefold() not in numbers:
                raise unknown_name("foreground class", name, self.names[1:])
            changed[self.names.index(name) if name in self.names[1:] else numbers[name.casefold()]] = kind
        return self.model_copy(update={"kinds": tuple(changed)})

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


def guess_kind(name: str) -> Kind:
    """By whole words. `road` and `other` are no lanes, but `road_line` and `other_lane` are."""
    for term, english in _CHINESE.items():
        name = re.sub(term, f" {english} ", name)
    words = [part for word in _NAME_PART.findall(name) for part in _unglued(word.lower())]

    def has(choices: str) -> bool:
        return any(word in choices.split("|") for word in words)

    if has(_LANE_WORDS):
        # A no-parking line runs along the road.
        words = [word for before, word in zip(["", *words], words, strict=False) if before != "no"]
        return "other" if has(_NEVER_LANES) else "line"
    return "other" if has(_NEVER_LANES) or has(_SCENERY) or (has(_GROUND) and not has("mark|marking")) else "line"


def mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The classes whose names differ only in their side: left and right, L and R, 左 and 右."""
    lowered = [name.lower() for name in names]
    mirrored = [_NAME_PART.sub(lambda part: _mirrored(part[0].lower()), name).lower() for name in names]
    partners = [lowered.index(name) if name in lowered else 0 for name in mirrored]
    return [(index, other) for index, other in enumerate(partners) if 0 < index < other and partners[other] == index]


def _unglued(word: str) -> list[str]:
    """`stoplines` is stop and line, since known words make up all of it. `narrow` holds no arrow."""
    parts = []
    rest = word[:_LONGEST_WORD]
    while first := re.match(rf"({_WORD})s?(?=(?:(?:{_WORD})s?)*$)", rest):
        parts.append(first[1])
        rest = rest[first.end() :]
    return parts or [word]


def _mirrored(word: str) -> str:
    if re.fullmatch("[lr]{1,3}", word):
        return word.translate(str.maketrans("lr", "rl"))
    return re.sub("|".join(_SIDES), lambda side: _SIDES[side[0]], word)
