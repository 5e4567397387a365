"""What a model's output channels mean."""

from __future__ import annotations

import colorsys
import functools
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
Style = Literal["solid", "dashed"]
PaintColor = Literal["white", "yellow"]


def _set(words: str) -> set[str]:
    return set(words.split())


_SOLID, _DASHED = _set("solid continuous unbroken"), _set("dashed dash dashes dotted broken")
_LINE_WORDS = _SOLID | _DASHED | _set("lane line edge boundary divider dividing guiding single double botts")
_NEVER_LANES = _set(
    "arrow zebra crosswalk crossing stop chevron parking text symbol drivable driveable sidewalk "
    "area surface region zone space curb kerb crack bump"
)
_MARKINGS = _set("mark marker marking paint stripe")
_GROUND = _set("road pavement asphalt ground floor")
_OBJECTS = _set(
    "shoulder sky car truck bus bike bicycle vehicle movable person pedestrian building vegetation tree "
    "grass terrain pole sign light fence wall barrier guardrail pothole manhole cone"
)
_QUALIFIERS = _set(
    "white yellow left right l r ll rr lll rrr ego center centre middle inner outer adjacent "
    "class label category id foreground fg mask object target"
)
"""A name made of only these words and numbers, such as class_1 or left, is taken to be a lane."""
_FILLERS = _set("other straight forward ahead through thru turn uturn merge and no bar lot slot spot traffic")
_UNLABELLED = _set(
    "unlabeled unlabelled void none unknown other others rest empty nothing "
    "hintergrund fond fondo fundo sfondo achtergrond bakgrund фон 배경"
)
_KNOWN = _LINE_WORDS | _NEVER_LANES | _MARKINGS | _GROUND | _OBJECTS | _QUALIFIERS | _FILLERS
_WORD = "|".join(sorted((word for word in _KNOWN if len(word) > 2 or word == "no"), key=len, reverse=True))
# Chinese has no spaces, so terms are translated wherever they occur. If two overlap, the first in this table wins.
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
    "裂[缝縫纹紋]": "crack",
    "[实實]": "solid",
    "[虚虛]": "dashed",
    "白色?": "white",
    "[黄黃]色?": "yellow",
    "[车車]?[线線]|[车車]道|[边邊][缘緣界]": "line",
    "[标標][记記识識]": "mark",
    "道路|路面|[马馬]路": "road",
    "[左右][转轉]|直行|[掉调調][头頭]|其[他它]": "other",
    "天空|[车車]辆?|行人|建[筑築]|植被|[树樹]|[护護][栏欄]|井[盖蓋]|坑|[标標][志誌]|[锥錐]": "vehicle",
    "左[侧側边邊]?": "left",
    "右[侧側边邊]?": "right",
}
# ApolloScape names a marking type_color_use. These uses divide lanes or guide along them.
_APOLLO_LINE = re.compile(r"(s|ds|b|db|sb)_([wy])_(?:d|dn|do|g)")
_APOLLO_WORDS = {
    "s": "solid",
    "ds": "solid",
    "b": "dashed",
    "db": "dashed",
    "sb": "solid dashed",
    "w": "white",
    "y": "yellow",
}
_APOLLO_GROUPS: dict[str, Style] = {"dividing": "solid", "guiding": "dashed"}
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
"""`egoLLane_2` has ego, L and Lane."""
_LONGEST_WORD = 40
_SIDES = {"left": "right", "right": "left", "左": "右", "右": "左"}


class Classes(BaseModel):
    """The name, color and kind of each class. Class 0 is the background."""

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
            raise ValueError("every class needs one color, kind and id")
        swapped = [index for pair in self.flip_pairs for index in pair]
        if len(set(swapped)) != len(swapped) or not all(0 < index < count for index in swapped):
            raise ValueError("flip pairs must be distinct foreground classes")
        return self

    @classmethod
    def from_names(cls, names: Sequence[str], **known: Any) -> Classes:
        """Classes with these names, the background first. Fields not in `known` are inferred from the names."""
        guessed = {
            "colors": [(0, 0, 0), *(distinct_color(index) for index in range(len(names) - 1))],
            "kinds": ["background", *(kind_by_name(name) or "other" for name in names[1:])],
            "flip_pairs": mirror_pairs(names),
        }
        return cls.model_validate({"names": names, **guessed, **known})

    def with_kinds(self, kinds: Mapping[str, Kind]) -> Classes:
        """A copy with these kinds, which are keyed by class name in any letter case."""
        numbers = {name.casefold(): number for number, name in enumerate(self.names) if number}
        changed = list(self.kinds)
        for name, kind in kinds.items():
            if name.casefold() not in numbers:
                raise unknown_name("foreground class", name, self.names[1:])
            changed[self.names.index(name) if name in self.names[1:] else numbers[name.casefold()]] = kind
        return self.model_copy(update={"kinds": tuple(changed)})

    def style(self, index: int) -> Style | None:
        """The line style in the class's name. None if the name has neither style, or both."""
        if self.submission_ids and self.names[index] in _APOLLO_GROUPS:
            return _APOLLO_GROUPS[self.names[index]]
        words = set(_words(self.names[index]))
        is_solid, is_dashed = bool(words & _SOLID), bool(words & _DASHED)
        return None if is_solid == is_dashed else "solid" if is_solid else "dashed"

    def color(self, index: int) -> PaintColor | None:
        """The paint color in the class's name. This is not `colors`, which holds display colors."""
        words = _words(self.names[index])
        return None if ("white" in words) == ("yellow" in words) else "white" if "white" in words else "yellow"

    def __len__(self) -> int:
        return len(self.names)

    @property
    def traced(self) -> list[int]:
        """The numbers of the classes that are traced as lanes."""
        return [index for index, kind in enumerate(self.kinds) if kind in ("line", "slot")]

    @property
    def mirror_order(self) -> list[int]:
        """The class that each class becomes in a mirror."""
        order = list(range(len(self)))
        for left, right in self.flip_pairs:
            order[left], order[right] = right, left
        return order


def distinct_color(index: int) -> Color:
    # Steps of the golden ratio keep neighbours apart for any count. Green stands out on asphalt and on paint.
    red, green, blue = colorsys.hsv_to_rgb((0.36 + index * 0.618034) % 1, 0.85, 1.0)
    return round(red * 255), round(green * 255), round(blue * 255)


def kind_by_name(name: str) -> Kind | None:
    """The kind that a name's words imply, or None. `road` is not a lane, but `road_line` is."""
    words = _words(name)
    if _LINE_WORDS.intersection(words):
        # A no-parking line runs along the road. The last word is the thing itself: `bus_lane`, but `solid_barrier`.
        words = [word for before, word in zip(["", *words], words, strict=False) if before != "no"]
        return "other" if _NEVER_LANES.intersection(words) or not words or words[-1] in _OBJECTS else "line"
    if (_NEVER_LANES | _OBJECTS | {"other"}).intersection(words):
        return "other"
    if _MARKINGS.intersection(words) or _QUALIFIERS.issuperset(words):
        return "line"
    return "other" if _GROUND.intersection(words) else None


def may_be_background(name: str) -> bool:
    """Whether the name means the ground or unlabelled pixels, or is only the number 0."""
    words = _words(name)
    if words[:1] in (["no"], ["non"], ["not"]) or words == ["nonlane"]:
        return True
    is_zero = re.findall(r"\d+", name) == ["0"] and not _LINE_WORDS.intersection(words) and kind_by_name(name) == "line"
    return is_zero or (kind_by_name(name) != "line" and bool((_GROUND | _UNLABELLED).intersection(words[-1:])))


def mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The classes whose names differ only in their side: left and right, L and R, 左 and 右."""
    lowered = [name.lower() for name in names]
    mirrored = [_NAME_PART.sub(lambda part: _mirrored(part[0].lower()), name).lower() for name in names]
    partners = [lowered.index(name) if name in lowered else 0 for name in mirrored]
    return [(index, other) for index, other in enumerate(partners) if 0 < index < other and partners[other] == index]


@functools.lru_cache(maxsize=1024)  # Each lane of each frame asks for its type.
def _words(name: str) -> list[str]:
    """The words of a class name, in English, in lower case and without numbers."""
    if apollo := _APOLLO_LINE.fullmatch(name.lower()):
        name = f"{_APOLLO_WORDS[apollo[1]]} {_APOLLO_WORDS[apollo[2]]} line"
    for term, english in _CHINESE.items():
        name = re.sub(term, f" {english} ", name)
    return [part for word in _NAME_PART.findall(name) for part in _split_compound(word.lower())]


def _split_compound(word: str) -> list[str]:
    """Split a word that consists entirely of known words: `stoplines` gives stop and line, but `narrow` stays."""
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
