import dataclasses

import numpy as np
import pytest
from PIL import Image

from lanseg.classes import IGNORE, Classes
from lanseg.report.panels import ERROR_COLORS, LANE_COLORS, Frame, panels
from lanseg.report.run_page import discard_previews_after, timeline, write_preview

CLASSES = Classes.from_names(["background", "实线", "$dashed$"])


def frame(width=480, height=60):
    """Six columns: agreed background, then each kind in ERROR_COLORS."""
    truth, predicted = (
        np.tile(np.array(values, np.uint8)[np.arange(width) * 6 // width], (height, 1))
        for values in ((0, 1, 1, 0, 1, IGNORE), (0, 1, 0, 2, 2, 1))
    )
    return Frame("a/b.jpg", np.full((height, width, 3), 100, np.uint8), truth, predicted, 0.5)


def test_each_kind_of_error_has_its_colour():
    row = panels(frame(), CLASSES)["errors"][30, 40::80]
    kinds = ("correct", "missed", "false alarm", "wrong class", "ignored")
    assert list(map(tuple, row.tolist())) == [(35, 35, 35), *(ERROR_COLORS[kind] for kind in kinds)]


def test_truth_and_prediction_are_each_drawn_from_their_own_mask():
    pictures = panels(frame(), CLASSES)
    tinted = {kind: (pictures[kind][30, 40::80] != 100).any(axis=1).tolist() for kind in pictures}
    assert tinted["image"] == [False] * 6
    assert tinted["truth"] == [False, True, True, False, True, False]
    assert tinted["prediction"] == [False, True, False, True, True, True]


def test_found_missed_and_false_lanes_each_have_their_colour_at_any_size():
    lanes = {kind: [np.array([(x, 1.2), (x, 0)])] for kind, x in zip(LANE_COLORS, (0.25, 0.5, 0.75), strict=True)}
    small = dataclasses.replace(frame(1920, 240), lanes=lanes).fitted(200)
    assert list(map(tuple, panels(small, CLASSES)["lanes"][30, 120::120].tolist())) == list(LANE_COLORS.values())
    assert small.lane_caption == "lanes: 1 found, 1 missed, 1 false"


@pytest.mark.parametrize("size", [(3384, 1710), (12, 900), (2000, 1)])
def test_a_preview_is_of_one_bounded_size_with_a_legend(tmp_path, size):
    write_preview(tmp_path, 123, [frame(*size), frame()], CLASSES)
    sheet = np.asarray(Image.open(tmp_path / "previews" / "step-000123.jpg")).astype(int)
    assert sheet.shape[0] < 800 and 1920 <= sheet.shape[1] < 2000
    for color in (*CLASSES.colors[1:], *ERROR_COLORS.values()):
        assert (abs(sheet[-70:] - color).max(axis=2) < 20).sum() > 80


def test_a_resume_discards_the_later_previews_only(tmp_path):
    discard_previews_after(tmp_path, 0)
    for step in (5, 999_999, 1_000_000):
        write_preview(tmp_path, step, [frame()], CLASSES)
    (tmp_path / "previews" / "step-mine.jpg").touch()
    assert [step for step, _ in timeline(tmp_path)] == [5, 999_999, 1_000_000]
    discard_previews_after(tmp_path, 5)
    assert [step for step, _ in timeline(tmp_path)] == [5]
    assert sorted(file.name for file in tmp_path.glob("previews/*.jpg")) == ["step-000005.jpg", "step-mine.jpg"]
