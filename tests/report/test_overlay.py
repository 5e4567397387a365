from dataclasses import replace

import numpy as np

from lanseg.lanes import Lane, Road, Ruler
from lanseg.report.overlay import PAINT, draw_lanes
from tests.lanes.drives import Shot

BEND = Shot(offset=0.6, heading=2, curvature=1 / 250)


def picture_of(size=(640, 360), **changes):
    def lane(x, style, color, ego):
        return Lane(np.linspace((x + 0.5, 350), (x + 0.5, 100), 32), 1, "lane", 1.0, style, color, ego)

    lanes = [lane(50, None, None, None), lane(200, "solid", "yellow", "left"), lane(400, "dashed", "white", "right")]
    draw_lanes(image := np.zeros((*size[::-1], 3), np.uint8), replace(Road(lanes), **changes))
    return image


def test_lanes_are_drawn_as_they_are_painted():
    image = picture_of()
    drawn = [
        (image[100:350, x] == PAINT[color]).all(axis=1).mean()
        for x, color in ((50, None), (200, "yellow"), (400, "white"))
    ]
    assert drawn[:2] == [1, 1] and 0.4 < drawn[2] < 0.7
    assert not image[:90].any()


def test_the_cars_lane_is_shaded_and_turns_red_in_a_departure():
    assert picture_of()[250, 300].argmax() == 1 and picture_of(departure="left")[250, 300].argmax() == 0
    assert not picture_of()[250, [120, 500]].any()


def test_the_offset_is_printed_with_its_side():
    corners = [picture_of(offset=offset)[:90] for offset in (-0.2, 0.0, 0.2)]
    assert all(corner.max() > 200 for corner in corners) and len({corner.tobytes() for corner in corners}) == 3


def test_a_caption_is_cut_to_a_tiny_frame():
    assert picture_of((9, 9), offset=0.1)[6:, 6:].any()


def test_the_overlay_shows_the_figures_and_the_bend_from_above():
    def drawn(shot, ruler):
        draw_lanes(picture := np.zeros((540, 960, 3), np.uint8), ruler.measure(shot.exact_road()))
        return picture[:230, :480], picture[:230, 480:]

    (few, nothing), (many, _) = drawn(BEND, Ruler(None, 3.7)), drawn(BEND, Ruler(BEND.camera()))
    assert not nothing.any() and 0 < few.any(axis=(1, 2)).sum() < many.any(axis=(1, 2)).sum()
    views = [drawn(Shot(curvature=side / 150), Ruler(BEND.camera()))[1][:100] for side in (-1, 1)]
    left, right = (np.nonzero((view == PAINT[None]).all(axis=2))[1].mean() for view in views)
    assert left + 20 < right
