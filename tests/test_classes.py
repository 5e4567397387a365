import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.classes import Classes, kind_by_name, may_be_background, mirror_pairs
from lanseg.data.labels.schemes import SCHEMES
from lanseg.system.errors import LansegError

LINES = (
    "lane,other_lane,OtherLane,road_line,road marking,roadmarkings,double_other,yellow,class_2,narrow_line,1,"
    "no_stopping_line,no-parking line,textured_line,bus_lane,solidline,foreground,L1,ego_left,s_w_d,centerline,"
    "实线,白色虚线,双黄线,车道线,道路边缘线,禁止停车线,路面标线,公交车道线,實線,左侧"
)
OTHERS = (
    "drivable_area,road_surface,curb,Road,other,other_marking,stop line,StopLine,stoplines,turnarrow,arrow2,cars,"
    "ZEBRA_CROSSING,crosswalks,no_parking,no_stopping_zone,trafficlight,parkinglot,laneArrow,"
    "cone,crack,crack_line,yellow_cone,solid_barrier,puddle,NARROW,left_turn,a_w_t,s_w_s,裂缝,白色车辆,"
    "斑马线,斑馬線,箭头,左转箭头,直行,停止线,停车线,人行横道,导流线,网格线,禁停区,车位线,可行驶区域,路面,天空,车辆,箭头_left"
)


@pytest.mark.parametrize(("names", "kind"), [(LINES, "line"), (OTHERS, "other")], ids=["line", "other"])
def test_a_name_says_whether_a_class_is_traced(names, kind):
    assert [name for name in names.split(",") if Classes.from_names(["background", name]).kinds[1] != kind] == []


@pytest.mark.parametrize(
    ("names", "style", "color"),
    [
        ("solid_white,WhiteSolid,white-solid line,solidwhite,SOLID WHITE,白色实线,白實線,s_w_d", "solid", "white"),
        ("dashed_yellow,yellowdashedline,broken yellow,yellow_dash,黄色虚线,黃虛線,b_y_g", "dashed", "yellow"),
        ("double_solid_yellow,ds_y_dn,双黄实线", "solid", "yellow"),
        ("single_white,double white,sb_w_do,white_solid_dashed,白色虚实线", None, "white"),
        ("dotted,DashedLine,虚线,dashed_white_and_yellow", "dashed", None),
        ("lane,class_1,left_1,double_other,dashboard,consolidated,guiding", None, None),
    ],
)
def test_a_name_gives_a_lane_its_style_and_color(names, style, color):
    classes = Classes.from_names(["background", *names.split(",")])
    found = {name: (classes.style(index), classes.color(index)) for index, name in enumerate(classes.names) if index}
    assert found == dict.fromkeys(names.split(","), (style, color))


def test_apolloscapes_groups_have_a_style():
    classes = SCHEMES["baidu9"].classes
    assert [classes.style(index) for index in range(4)] == [None, "solid", "dashed", None]


def test_only_the_ground_may_be_the_background():
    names = [
        "road",
        "Void",
        "unlabeled",
        "not_lane",
        "class_0",
        "0",
        "路面",
        "solid",
        "road_line",
        "lane_0",
        "cone",
        "arrow",
        "road_crack",
        "Spur",
    ]
    assert list(filter(may_be_background, names)) == names[:7]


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
    assert kind_by_name(names[1]) in ("line", "other", None)
