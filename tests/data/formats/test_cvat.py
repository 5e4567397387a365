import numpy as np
import pytest

from lanseg.system.errors import LansegError
from tests.data.files import checked, everything, labels, names, opened, photo, save, stripes

LABELS = """<labels>
<label><name>solid</name><attributes><attribute><name>worn</name></attribute></attributes></label>
<label><name>night</name><type>tag</type></label><label><name>road</name></label></labels>"""
LINE = '<polyline label="solid" points="6,22;6,30;6,50" z_order="{}"/>'
ROAD = '<polygon label="road" points="0,20;64,20;64,40;0,40" z_order="0"/>'


def document(body, meta=""):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
    return f"{head}<meta><task>{meta}{LABELS}</task></meta>{body}</annotations>"


def image(shapes, name="0.jpg", more=""):
    return f'<image id="0" name="{name}" width="64" height="40" {more}>{shapes}<tag label="night"/></image>'


def one_image(root, shapes):
    save(root / "images/0.jpg", photo())
    return save(root / "annotations.xml", document(image(shapes)))


@pytest.mark.parametrize(
    "shape",
    [
        LINE.format(0),
        '<polygon label="solid" points="4,20;8,20;8,40;4,40"/>',
        '<box label="solid" xtl="-4" ytl="28" xbr="16" ybr="32" rotation="90"/>',
        '<mask label="solid" left="3" top="22" width="5" height="18" rle="{}"/>'.format(", ".join(["1, 4"] * 18)),
    ],
)
def test_shapes(tmp_path, shape):
    dataset = opened(one_image(tmp_path, shape), line_width=4)
    assert (dataset.format, dataset.classes.names) == ("cvat", ("background", "solid", "road"))
    assert np.array_equal(labels(dataset)[0][22:], stripes(1)[22:])


def test_turns_are_clockwise_and_points_are_not_joined(tmp_path):
    ellipse = '<ellipse label="road" cx="20" cy="20" rx="15" ry="2" rotation="45"/>'
    mask = labels(opened(one_image(tmp_path, ellipse + '<points label="solid" points="50,5;50,35"/>')))[0]
    assert (mask[27, 27], mask[13, 27], mask[5, 50], mask[20, 50], mask[35, 50]) == (2, 0, 1, 0, 1)


@pytest.mark.parametrize(("z_order", "on_top"), [(0, 1), (-1, 2)])
def test_the_smaller_shape_is_on_top_unless_z_order_says_otherwise(tmp_path, z_order, on_top):
    dataset = opened(one_image(tmp_path, LINE.format(z_order) + ROAD))
    assert labels(dataset)[0][30, 6] == on_top
    assert [lane.tolist() for lane in dataset.lanes(dataset.train[0])] == [[[6, 22], [6, 30], [6, 50]]]


def test_a_projects_subsets_are_splits_and_an_empty_image_has_no_lanes(tmp_path):
    save(tmp_path / "images/Train/day/0.jpg", photo(0))
    save(tmp_path / "images/Validation/day/0.jpg", photo(1))
    save(tmp_path / "images/Validation/frame_000007.PNG", photo(2))
    body = image(ROAD, "day/0.jpg", 'subset="Train"')
    body += "".join(image("", name, 'subset="Validation"') for name in ("day/0.jpg", "frame_000007"))
    dataset, _ = checked(save(tmp_path / "annotations.xml", document(body)).parent)
    assert names(dataset.val) == ["images/Validation/day/0.jpg", "images/Validation/frame_000007.PNG"]
    assert [mask.max() for mask in labels(dataset)] == [2, 0, 0]


def video(root, frames, picture="images/frame_{:06}.PNG", step=1):
    for frame in range(4):
        save(root / picture.format(frame * step), photo(frame))
    line = '<polyline frame="{}" outside="{}" keyframe="0" points="{x},20;{x},40"/>'
    track = "".join(line.format(frame * step, outside, x=10 + 10 * frame) for frame, outside in frames)
    meta = "<size>4</size><original_size><width>64</width><height>40</height></original_size>"
    return save(root / "annotations.xml", document(f'<track id="0" label="solid">{track}</track>', meta))


@pytest.mark.parametrize("how", [{}, {"step": 5}, {"picture": "images/shot {}.jpg"}])
def test_a_track_is_drawn_on_its_frames_until_it_is_outside(tmp_path, how):
    dataset, _ = checked(video(tmp_path, [(1, 0), (2, 0), (3, 1)], **how))
    assert [np.flatnonzero(mask[30])[:1].tolist() for mask in labels(dataset)] == [[], [15], [25], []]
    assert len(everything(dataset)) == 4


def test_a_track_with_only_its_keyframes_is_refused(tmp_path):
    with pytest.raises(LansegError, match="no shape on frame 1"):
        opened(video(tmp_path, [(0, 0), (3, 0)]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE annotations [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotations>&b;</annotations>', "entities"),
        ("<annotations>" + "<a/>" * 4_000_000, "4,000,000 tags"),
        (document(image(ROAD))[:-5], "not valid XML"),
        (document(image(ROAD, "gone.jpg")), "Save images"),
        (document(image(ROAD).replace('"64"', '"640"')), "drawn on 640×40"),
        (document(image('<cuboid label="road"/>')), "a cuboid on images/0.jpg has a type"),
        (document(image('<box label="road" xtl="a"/>')), "no usable number in xtl"),
        (document(image('<mask label="road" left="0" top="0" width="2" height="2" rle="1, 9"/>')), "do not add up"),
        (
            document(image('<mask label="road" left="0" top="0" width="999999" height="999999" rle="1"/>')),
            "invalid size or invalid run lengths",
        ),
        (document(image(ROAD.replace("road", "rode"))), "label 'rode'"),
    ],
    ids=lambda value: value[-20:],
)
def test_mistakes(tmp_path, text, cause):
    save(one_image(tmp_path, ""), text)
    with pytest.raises(LansegError, match=cause):
        checked(tmp_path)


def test_the_data_may_state_its_line_width(tmp_path):
    save(one_image(tmp_path, LINE.format(0)).with_name("line_width.txt"), "4\r\n")
    assert [labels(opened(tmp_path, line_width=width))[0][30].sum() for width in (None, 2)] == [4, 2]
    save(tmp_path / "line_width.txt", "wide")
    with pytest.raises(LansegError, match="one whole number"):
        opened(tmp_path)


def test_two_frames_with_one_name_are_not_both_drawn_on_one_image(tmp_path):
    save(one_image(tmp_path, ""), document(image(ROAD) + image(LINE.format(0))))
    with pytest.raises(LansegError, match=r"images/0\.jpg twice, with different shapes"):
        opened(tmp_path)


@pytest.mark.parametrize(("source", "count"), [("auto", 1), ("semi-auto", 2), ("file", 2)])
def test_shapes_that_only_cvats_model_drew_are_drafts(tmp_path, source, count):
    for index in range(2):
        save(tmp_path / f"images/{index}.jpg", photo(index))
    drawn = LINE.format(0).replace("/>", f' source="{source}"/>')
    save(tmp_path / "annotations.xml", document(image(LINE.format(0)) + image(drawn, "1.jpg")))
    assert len(opened(tmp_path).train) == count
