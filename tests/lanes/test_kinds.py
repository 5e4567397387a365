import pytest

from lanseg.classes import Classes

LINES = ["lane", "other_lane", "OtherLane", "road_line", "road marking", "double_other", "yellow", "class_2", "实线"]
OTHERS = ["drivable_area", "road_surface", "curb", "Road", "other", "other_marking", "stop line", "turnarrow", "cars"]


@pytest.mark.parametrize("name", LINES + OTHERS)
def test_a_name_says_whether_a_class_is_traced(name):
    assert Classes.from_names(["background", name]).kinds[1] == ("line" if name in LINES else "other")
