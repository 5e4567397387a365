import contextlib
import json

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from lanseg.lanes.camera import read_camera
from lanseg.system.errors import LansegError

MATRIX, DISTORTION = [[800.0, 0, 486], [0, 810, 266], [0, 0, 1]], [-0.2, 0.05, 0.001, 0, 0]
POSE = "height: 1.35\npitch: -2.5\n"
PLAIN = f"{POSE}image_width: 960\nimage_height: 540\ncamera_matrix: {MATRIX}\ndistortion_coefficients: {DISTORTION}\n"
ROS = f"""image_width: 960
image_height: 540
camera_name: front
camera_matrix: {{rows: 3, cols: 3, data: {np.ravel(MATRIX).tolist()}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: {DISTORTION}}}
rectification_matrix: {{rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}}
{POSE}"""
SINGLES = f"{POSE}image_size: [960, 540]\nfx: 800\nfy: 810\ncx: 486\ncy: 266\nk1: -0.2\nk2: 5e-2\np1: 1e-3\n"


def from_opencv(suffix):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    fields = {"calibration_time": "Mon 10:00", "image_width": 960, "image_height": 540, "board_height": 6}
    fields |= {
        "fisheye_model": 0,
        "camera_matrix": np.array(MATRIX),
        "distortion_coefficients": np.array([DISTORTION]).T,
    }
    for key, value in {**fields, "image_points": np.full((40, 108), 1 / 3), "height": 1.35, "pitch": -2.5}.items():
        storage.write(key, value)
    return storage.releaseAndGetString()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("camera") / "camera.yaml"

    def read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_camera(file)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.upper().replace("\n", "\r\n\r\n"),
        "%YAML:1.0\n---\n" + PLAIN,
        ROS,
        SINGLES,
        json.dumps({"mtx": MATRIX, "dist": [DISTORTION], "height": 1.35, "pitch": -2.5, "imageSize": [960, 540]}),
        json.dumps(yaml.safe_load(PLAIN), indent="\t"),
        yaml.dump(yaml.safe_load(PLAIN)),
        *map(from_opencv, (".yml", ".xml", ".json")),
    ],
    ids=["plain", "capitals", "opencv 4", "ros", "singles", "python", "tabs", "dumped", "yml", "xml", "json"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_camera(read, text, encoding):
    camera = read(text, encoding)
    assert (camera.height, camera.pitch, camera.yaw, camera.size, camera.is_fisheye) == (
        1.35,
        -2.5,
        0,
        (960, 540),
        False,
    )
    assert camera.matrix.tolist() == MATRIX and camera.distortion[:5].tolist() == DISTORTION


@pytest.mark.parametrize(
    ("line", "is_fisheye"),
    [
        ("fisheye_model: 1", True),
        ("distortion_model: equidistant", True),
        ("fisheye_model: 0", False),
        ("distortion_model: plumb_bob", False),
    ],
)
def test_four_coefficients_are_read_by_the_stated_model(read, line, is_fisheye):
    assert read(PLAIN.replace(", 0, 0]\n", ", 0]\n") + line).is_fisheye == is_fisheye


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not YAML"),
        (PLAIN.replace(POSE, ""), "needs both height"),
        (PLAIN.replace("1.35", "540"), "image_height"),
        (PLAIN.replace("1.35", "1,35"), "plain numbers"),
        (PLAIN.replace("1.35", "nan"), "finite"),
        (PLAIN + "Pitch: 3", "pitch twice"),
        (PLAIN + "fx: 700", "either camera_matrix"),
        (PLAIN + "k1: 0.1", "distortion twice"),
        (PLAIN.replace("distortion_co", "distorsion_co"), "mean distortion_coefficients"),
        (PLAIN.replace(str(MATRIX), str(np.transpose(MATRIX).tolist())), "with the rows"),
        (PLAIN.replace("0.001, 0, 0]", "0]"), "needs 4 or 5"),
        (PLAIN.replace("image_height: 540", ""), "no image_height"),
        (PLAIN + "yaw: &a [*a, *a]", "camera.yaml is not valid YAML"),
        ("- " * 5000, "camera.yaml"),
        ("#" * (1 << 21), "limit"),
        ("a: [1]\n" * 130_000, "more than 20,000 values"),
        (PLAIN.replace(", 0, 0]\n", ", 0]\n"), "four distortion.*equidistant.*plumb_bob"),
        (SINGLES.replace("p1:", "k4: 0\nk3:"), "four distortion"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(LansegError, match=cause):
        read(text)


@given(
    st.sampled_from([PLAIN, from_opencv(".json")[:700] + "]}}"]),
    st.integers(0, 400),
    st.text('[]{}:,-"e 1\n<', max_size=4),
)
def test_an_edited_file_is_read_or_refused_with_a_message(read, text, place, typed):
    with contextlib.suppress(LansegError):
        camera = read(text[:place] + typed + text[place + 1 :])
        assert camera.height > 0 and np.isfinite(camera.matrix).all()
