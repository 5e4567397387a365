import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.classes import Classes, guess_kind, mirror_pairs
from lanseg.system.errors import LansegError

LINES = (
    "lane,other_lane,OtherLane,road_line,road marking,roadmarkings,double_other,yellow,class_2,narrow_line,NARROW,"
    "no_stopping_line,no-parking line,textured_line,context,bus_lane,carriageway,solidline,"
    "实线,白色虚线,双黄线,车道线,道路边缘线,禁止停车线,路面标线,公交车道线,實線"
)
OTHERS = (
    "drivable_area,road_surface,curb,Road,other,other_marking,stop line,StopLine,stoplines,turnarrow,arrow2,cars,"
    "ZEBRA_CROSSING,crosswalks,no_parking,no_stopping_zone,trafficlight,parkinglot,laneArrow,"
    "斑马线,斑馬線,箭头,左转箭头,直行,停止线,停车线,人行横道,导流线,网格线,禁停区,车位线,可行驶区域,路面,天空,车辆,箭头_left"
)


@pytest.mark.parametrize(("names", "kind"), [(LINES, "line"), (OTHERS, "other")], ids=["line", "other"])
def test_a_name_says_whether_a_class_is_traced(names, kind):
    assert [name for name in names.split(",") if Classes.from_names(["background", name]).kinds[1] != kind] == []


def test_stated_kinds_replace_the_guess():
    classes = Classes.from_names(["background", "Stop", "solid", "ego"])
    assert classes.with_kinds({"stop": "line", "ego": "slot"}).kinds == ("background", "line", "line", "slot")
    with pytest.raises(LansegError, match="Did you mean 'solid'"):
        classes.with_kinds({"soild": "other"})
    with pytest.raises(LansegError, match="foreground class"):
        classes.with_kinds({"background": "line"})


@pytest.mark.parametrize(
    "pair",
    [
        "left_line right_line",
        "EgoLeft egoright",
        "L1 R1",
        "l-2 r-2",
        "lane_L lane_R",
        "laneL laneR",
        "LLane RLane",
        "LL RR",
        "左 右",
        "左侧车道线 右侧车道线",
    ],
)
def test_a_mirror_swaps_the_sides(pair):
    left, right = pair.split()
    assert Classes.from_names(["background", right, "solid", left]).mirror_order == [0, 3, 2, 1]


@pytest.mark.parametrize("names", ["L1 R2", "lane rane", "left_solid right_dashed", "left"])
def test_a_mirror_leaves_other_names_alone(names):
    assert mirror_pairs(["background", *names.split()]) == []


@given(st.lists(st.text("lrLR_1左右a", min_size=1, max_size=3) | st.text(), min_size=2, max_size=12, unique=True))
def test_any_names_give_kinds_and_a_mirror_that_undoes_itself(names):
    order = Classes.from_names(names).mirror_order
    assert [order[index] for index in order] == list(range(len(names)))
    assert guess_kind(names[1]) in ("line", "other")
