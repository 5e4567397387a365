import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.classes import Classes
from lanseg.data.labels import shapes
from lanseg.labelling.suggest import MAX_AREA_POINTS, draft_labels, shapes_of, simplify
from tests.predict.models import iou, prediction_of, road


def test_areas_are_polygons_under_the_lanes_and_specks_are_dropped():
    image, lines = road(1, (640, 360))
    mask = np.zeros_like(lines)
    cv2.ellipse(mask, (320, 300), (60, 30), 0, 0, 360, 2, cv2.FILLED)
    mask[20:24, 20:24], mask[lines > 0] = 2, 1
    classes = Classes.from_names(["background", "lane", "arrow"])
    area, *lanes = shapes_of(prediction_of(image, mask, classes), draft_labels(classes, []))
    assert (area.kind, area.label) == ("polygon", "arrow") and len(area.points) <= MAX_AREA_POINTS
    drawn = shapes.paint([shapes.Shape(1, shapes.polygon(np.array(area.points), (640, 360)))], (640, 360))
    assert iou(drawn, mask == 2) > 0.9
    assert [(lane.kind, lane.label, len(lane.points) <= 3) for lane in lanes] == [("polyline", "lane", True)] * 2


@given(st.lists(st.integers(0, 500), min_size=2, max_size=60), st.integers(2, 8))
def test_a_line_keeps_its_ends_and_few_of_its_own_points(xs, most):
    points = np.column_stack([xs, np.arange(len(xs)) * 9])
    kept = simplify(points, 1, most, closed=False)
    assert len(kept) <= most and all(point in points.tolist() for point in kept)
    assert [kept[0], kept[-1]] == points[[0, -1]].tolist()


STARTER = "solid_white dashed_white solid_yellow dashed_yellow"


@pytest.mark.parametrize(
    ("model", "theirs", "expected"),
    [
        (STARTER, "", "lane lane lane lane"),
        (STARTER, "arrow", "lane lane lane lane"),
        (STARTER, "arrow 车道线", "车道线 车道线 车道线 车道线"),
        (STARTER, "left right", "lane lane lane lane"),
        (STARTER, "lane Solid 虚线", "Solid 虚线 Solid 虚线"),
        (STARTER, "white yellow", "white white yellow yellow"),
        (STARTER, "WhiteSolid WhiteDashed YellowSolid", "WhiteSolid WhiteDashed YellowSolid WhiteDashed"),
        ("solid dashed arrow", "", "solid dashed arrow"),
        ("left right", "Left middle", "Left right"),
    ],
)
def test_drafts_use_the_names_that_the_user_has(model, theirs, expected):
    own, *labelled = (Classes.from_names(["background", *names.split()]) for names in (model, theirs) if names)
    assert list(draft_labels(own, labelled).values()) == expected.split()
