"""ApolloScape's lane-mark ids, and the three ways in which they are grouped into classes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanseg.classes import IGNORE, Classes, Color, Kind


class Marking(NamedTuple):
    id: int
    name: str
    color: Color
    group: str
    ignored: bool = False
    """Whether the official evaluation ignores it."""


MARKINGS = (
    Marking(0, "void", (0, 0, 0), "void"),
    Marking(200, "s_w_d", (70, 130, 180), "dividing"),
    Marking(204, "s_y_d", (220, 20, 60), "dividing"),
    Marking(213, "ds_w_dn", (128, 0, 128), "dividing", ignored=True),
    Marking(209, "ds_y_dn", (255, 0, 0), "dividing"),
    Marking(206, "sb_w_do", (0, 0, 60), "dividing", ignored=True),
    Marking(207, "sb_y_do", (0, 60, 100), "dividing", ignored=True),
    Marking(201, "b_w_g", (0, 0, 142), "guiding"),
    Marking(203, "b_y_g", (119, 11, 32), "guiding"),
    Marking(211, "db_w_g", (244, 35, 232), "guiding", ignored=True),
    Marking(208, "db_y_g", (0, 0, 160), "guiding", ignored=True),
    Marking(216, "db_w_s", (153, 153, 153), "stopping", ignored=True),
    Marking(217, "s_w_s", (220, 220, 0), "stopping"),
    Marking(215, "ds_w_s", (250, 170, 30), "stopping", ignored=True),
    Marking(218, "s_w_c", (102, 102, 156), "chevron", ignored=True),
    Marking(219, "s_y_c", (128, 0, 0), "chevron", ignored=True),
    Marking(210, "s_w_p", (128, 64, 128), "parking"),
    Marking(232, "s_n_p", (238, 232, 170), "parking", ignored=True),
    Marking(214, "c_wy_z", (190, 153, 153), "zebra"),
    Marking(202, "a_w_u", (0, 0, 230), "arrow", ignored=True),
    Marking(220, "a_w_t", (128, 128, 0), "arrow"),
    Marking(221, "a_w_tl", (128, 78, 160), "arrow"),
    Marking(222, "a_w_tr", (150, 100, 100), "arrow"),
    Marking(231, "a_w_tlr", (255, 165, 0), "arrow", ignored=True),
    Marking(224, "a_w_l", (180, 165, 180), "arrow"),
    Marking(225, "a_w_r", (107, 142, 35), "arrow"),
    Marking(226, "a_w_lr", (201, 255, 229), "arrow"),
    Marking(230, "a_n_lu", (0, 191, 255), "arrow", ignored=True),
    Marking(228, "a_w_tu", (51, 255, 51), "arrow", ignored=True),
    Marking(229, "a_w_m", (250, 128, 114), "arrow", ignored=True),
    Marking(233, "a_y_t", (127, 255, 0), "arrow", ignored=True),
    Marking(205, "b_n_sr", (255, 128, 0), "other"),
    Marking(212, "d_wy_za", (0, 255, 255), "other", ignored=True),
    Marking(227, "r_wy_np", (178, 132, 190), "other"),
    Marking(223, "vom_wy_n", (128, 128, 64), "other", ignored=True),
    Marking(250, "om_n_n", (102, 0, 204), "other"),
    Marking(249, "noise", (0, 153, 153), "ignored", ignored=True),
    Marking(255, "ignored", (255, 255, 255), "ignored", ignored=True),
)
BY_ID = {marking.id: marking for marking in MARKINGS}
KNOWN_IDS = frozenset(BY_ID)
SCORED_IDS = tuple(marking.id for marking in MARKINGS if not marking.ignored)

_KINDS: dict[str, Kind] = {"void": "background", "dividing": "line", "guiding": "line"}
_MIRRORED_IDS = ((221, 222), (224, 225))


@dataclass(frozen=True, eq=False)
class Scheme:
    classes: Classes
    lookup: np.ndarray
    """Each raw id's class, or IGNORE: 256 bytes. Check ids against KNOWN_IDS first."""


def _by_group(submission_ids: tuple[int, ...], *, ignored_as_background: bool) -> Scheme:
    """One class for each group that has an id in `submission_ids`."""
    groups = [BY_ID[raw].group for raw in submission_ids]
    classes = Classes.from_names(
        ["background", *groups[1:]], kinds=_kinds(submission_ids), submission_ids=submission_ids
    )
    class_of = {
        marking.id: 0 if marking.ignored and ignored_as_background else groups.index(marking.group)
        for marking in MARKINGS
        if ignored_as_background or marking.group != "ignored"
    }
    return Scheme(classes, _lookup(class_of))


def _official() -> Scheme:
    class_of = {raw: index for index, raw in enumerate(SCORED_IDS)}
    classes = Classes(
        names=tuple(BY_ID[raw].name for raw in SCORED_IDS),
        colors=tuple(BY_ID[raw].color for raw in SCORED_IDS),
        kinds=_kinds(SCORED_IDS),
        flip_pairs=tuple((class_of[left], class_of[right]) for left, right in _MIRRORED_IDS),
        submission_ids=SCORED_IDS,
    )
    return Scheme(classes, _lookup(class_of))


def _kinds(ids: tuple[int, ...]) -> tuple[Kind, ...]:
    return tuple(_KINDS.get(BY_ID[raw].group, "other") for raw in ids)


def _lookup(class_of: Mapping[int, int]) -> np.ndarray:
    return np.array([class_of.get(raw, IGNORE) for raw in range(256)], np.uint8)


SCHEMES = {
    "baidu9": _by_group((0, 200, 203, 217, 218, 210, 214, 220, 205), ignored_as_background=False),
    "baidu8": _by_group((0, 204, 203, 217, 210, 214, 224, 227), ignored_as_background=True),
    "apolloscape": _official(),
}
