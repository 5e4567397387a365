"""A calibrated camera above a road, and the file that describes it."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml

from lanseg.config.fields import Size
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

_UNDISTORTION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


@dataclass(frozen=True, eq=False)
class Camera:
    matrix: np.ndarray
    """OpenCV's 3×3 intrinsics, which put pixel centres at whole numbers."""
    distortion: np.ndarray
    height: float
    """In metres above the road."""
    pitch: float
    """In degrees. Positive is down for the pitch, right for the yaw, and clockwise from behind for the roll."""
    yaw: float = 0.0
    roll: float = 0.0
    size: Size | None = None
    """Of the frames that it was calibrated on."""
    is_fisheye: bool = False
    source: str = "the camera file"

    def level(self, points: np.ndarray, frame: Size) -> np.ndarray:
        """Pixels as an ideal camera would see them that looks level and straight ahead: right and down, over ahead.

        NaN for those that are behind it, or where the lens model cannot be inverted.
        """
        pixels = (points * self.scale_from(frame) - 0.5).reshape(-1, 1, 2)
        ideal = self._undistorted(pixels).reshape(-1, 2)
        rays = np.column_stack([ideal, np.ones(len(ideal))])
        if self.distortion.any() or self.is_fisheye:
            project = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
            again = project(rays[:, None], np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]
            rays[np.abs(again - pixels).max(axis=(1, 2)) > 1] = np.nan
        rays = rays @ (_turn(1, self.yaw) @ _turn(0, -self.pitch) @ _turn(2, self.roll)).T
        return rays[:, :2] / np.where(rays[:, 2:] > 0.05, rays[:, 2:], np.nan)

    def scale_from(self, frame: Size) -> np.ndarray:
        """What takes a frame's pixels to the calibration's. A frame may be resized, but not cropped."""
        if self.size is None:
            if abs(self.matrix[0, 2] / frame[0] - 0.5) > 0.1:
                raise LansegError(
                    f"{self.source} has its centre at column {self.matrix[0, 2]:.0f}, far from the middle of a "
                    f"{frame[0]}×{frame[1]} frame. Add the image_width and image_height that it was calibrated at."
                )
            return np.ones(2)
        scale = np.divide(self.size, frame)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise LansegError(
                f"{self.source} is for frames of {self.size[0]}×{self.size[1]}, and this one of {frame[0]}×{frame[1]} "
                "has another shape. Calibrate the camera in the mode that it records in."
            )
        return scale

    def _undistorted(self, pixels: np.ndarray) -> np.ndarray:
        if self.is_fisheye:
            return cv2.fisheye.undistortPoints(pixels, self.matrix, self.distortion)
        # OpenCV's default of five iterations is pixels off in the corners of a wide lens. Version 5 renamed the call.
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        return undistort(pixels, self.matrix, self.distortion, R=None, P=None, criteria=_UNDISTORTION)


def _turn(axis: int, degrees: float) -> np.ndarray:
    """About x (right), y (down) or z (ahead)."""
    return cv2.Rodrigues(np.eye(3)[axis] * math.radians(degrees))[0]


# Reading a camera file: what OpenCV's or ROS's calibration writes, with the height and pitch added


MAX_BYTES = 1 << 20
_MAX_PARSED = 32 << 10
"""Characters. PyYAML takes 15 seconds for a megabyte."""
_CALIBRATION_POINTS = re.compile(r"\[[^][]{1000,}\]")
# OpenCV up to version 4 begins with a directive that is not YAML, and users add their keys above or below it.
_YAML_MARKERS = re.compile(r"(?m)^(%YAML.*|---|\.\.\.) *$")

_INTRINSICS = ("fx", "fy", "cx", "cy")
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_ALIASES = {
    "height": ("height_m", "camera_height"),
    "pitch": ("pitch_deg",),
    "yaw": ("yaw_deg",),
    "roll": ("roll_deg",),
    "camera_matrix": ("K", "mtx", "intrinsics"),
    "distortion_coefficients": ("D", "dist", "dist_coeffs", "dist_coeff", "distortion"),
    "image_size": ("camera_resolution",),
    **dict.fromkeys(("image_width", "image_height", "fisheye_model", "distortion_model"), ()),
    **dict.fromkeys(_INTRINSICS + _COEFFICIENTS, ()),
}
_IS_FISHEYE = {"plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}
_MAX_VALUES = 64


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


_KEYS = {_plain(alias): key for key, aliases in _ALIASES.items() for alias in (key, *aliases)}


def read_camera(path: Path) -> Camera:
    text = read_text(path, MAX_BYTES).replace("\xa0", " ").strip()
    try:
        return _camera(_known(_entries(text)), str(path))
    except (ValueError, RecursionError, yaml.YAMLError, ElementTree.ParseError) as error:
        cause = " ".join(str(error).split())
        raise LansegError(f"Cannot use the camera file {path}: {cause}. docs/lanes.md has an example.") from None


def _entries(text: str) -> Iterable[tuple[str, Any]]:
    """The top level's keys, with their values as the format's own parser gives them."""
    if text.startswith("<"):
        return [(element.tag, element) for element in ElementTree.fromstring(text)]
    text = _YAML_MARKERS.sub("", _CALIBRATION_POINTS.sub("[]", text.expandtabs(2)))
    if len(text) > _MAX_PARSED:
        raise ValueError(f"it is over the limit of {_MAX_PARSED:,} characters. Keep only the camera's own keys")
    # YAML includes JSON. Its nodes need no constructor for the tag that OpenCV gives a matrix.
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("it is not YAML, JSON or XML with keys such as height and pitch")
    return [(key.value, value) for key, value in root.value if isinstance(key, yaml.ScalarNode)]


def _known(entries: Iterable[tuple[str, Any]]) -> dict[str, list[str]]:
    """Calibration programs write many other keys, so only those that look misspelt are refused."""
    found: dict[str, list[str]] = {}
    strangers = []
    for name, value in entries:
        if (key := _KEYS.get(_plain(name))) is None:
            strangers.append(name)
        elif key in found:
            raise ValueError(f"it gives {key} twice")
        else:
            found[key] = _words(value, key)
    missing = [alias for alias, key in _KEYS.items() if key not in found]
    for name in strangers[:_MAX_VALUES]:
        if near := difflib.get_close_matches(_plain(name), missing, 1, 0.85):
            raise ValueError(f"{name} is not a key. Did you mean {_KEYS[near[0]]}")
    return found


def _words(value: ElementTree.Element | yaml.Node, key: str) -> list[str]:
    """A single value, those in a list of any depth, or the `data` of one of OpenCV's or ROS's matrices."""
    if isinstance(value, ElementTree.Element):
        return (value.findtext("data") or value.text or "").split()
    words, queue = [], [value]
    for count, node in enumerate(queue):
        if count > _MAX_VALUES:
            raise ValueError(f"{key} holds too many values")
        if isinstance(node, yaml.MappingNode):
            if not (data := [part for name, part in node.value if name.value == "data"]):
                raise ValueError(f"{key} must be a number or a list of them")
            queue += data
        elif isinstance(node, yaml.SequenceNode):
            queue += node.value
        else:
            words += node.value.split()
    return words


def _numbers(found: dict[str, list[str]], key: str, *counts: int) -> np.ndarray:
    if key not in found:
        raise ValueError(f"it has no {key}")
    try:
        values = np.array(found[key], float)
    except ValueError:
        raise ValueError(f"{key} is {' '.join(found[key])[:60]!r}: write plain numbers, such as 1.35") from None
    if len(values) not in counts or not np.isfinite(values).all():
        raise ValueError(f"{key} needs {' or '.join(map(str, counts))} finite number{'' if counts == (1,) else 's'}")
    return values


def _number(found: dict[str, list[str]], key: str, low: float, high: float, unit: str) -> float:
    [value] = _numbers(found, key, 1).tolist()
    if not low <= value <= high:
        raise ValueError(f"{key} is {value:g}, and must be from {low:g} to {high:g} {unit}")
    return value


def _camera(found: dict[str, list[str]], source: str) -> Camera:
    if "height" not in found or "pitch" not in found:
        raise ValueError("it needs both height (metres above the road) and pitch (degrees down from level)")
    height = _number(found, "height", 0.02, 20, "metres above the road (the picture's is image_height)")
    found = {"yaw": ["0"], "roll": ["0"], **found}
    pitch, yaw, roll = (_number(found, key, -60, 60, "degrees") for key in ("pitch", "yaw", "roll"))
    model = " ".join(found.get("distortion_model", ["plumb_bob"])).lower()
    if model not in _IS_FISHEYE:
        raise ValueError(f"distortion_model must be one of {', '.join(_IS_FISHEYE)}")
    is_fisheye = _IS_FISHEYE[model] or " ".join(found.get("fisheye_model", ["0"])).lower() not in ("0", "false", "no")
    distortion = _distortion(found, is_fisheye)
    has_four = len(distortion) == 4 or found.keys() & set(_COEFFICIENTS) == {"k1", "k2", "k3", "k4"}
    if has_four and not found.keys() & {"distortion_model", "fisheye_model"}:
        raise ValueError(
            "it has four distortion coefficients, as both of OpenCV's lens models can. Add `distortion_model: "
            "equidistant` if cv2.fisheye made them, or else `distortion_model: plumb_bob`"
        )
    return Camera(_matrix(found), distortion, height, pitch, yaw, roll, _size(found), is_fisheye, source)


def _matrix(found: dict[str, list[str]]) -> np.ndarray:
    if ("camera_matrix" in found) == any(key in found for key in _INTRINSICS):
        raise ValueError("it needs either camera_matrix, or fx, fy, cx and cy")
    if "camera_matrix" in found:
        matrix = _numbers(found, "camera_matrix", 9).reshape(3, 3)
    else:
        fx, fy, cx, cy = (_numbers(found, key, 1)[0] for key in _INTRINSICS)
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    if matrix[2].tolist() != [0, 0, 1] or not all(20 <= matrix[axis, axis] <= 1e6 for axis in (0, 1)):
        raise ValueError("the intrinsics must be in pixels, with the rows [fx, 0, cx], [0, fy, cy] and [0, 0, 1]")
    return matrix


def _distortion(found: dict[str, list[str]], is_fisheye: bool) -> np.ndarray:
    names = ("k1", "k2", "k3", "k4") if is_fisheye else _COEFFICIENTS
    if not found.get("distortion_coefficients"):
        return np.array([_numbers(found, key, 1)[0] if key in found else 0.0 for key in names])
    if any(key in found for key in names):
        raise ValueError("it gives the distortion twice, as a list and as single coefficients")
    return _numbers(found, "distortion_coefficients", *([4] if is_fisheye else [4, 5, 8, 12, 14]))


def _size(found: dict[str, list[str]]) -> tuple[int, int] | None:
    if "image_width" not in found and "image_height" not in found:
        if "image_size" not in found:
            return None
        sides = [[str(side)] for side in _numbers(found, "image_size", 2)]
        found = {"image_width": sides[0], "image_height": sides[1]}
    width, height = (round(_number(found, key, 16, 1e5, "pixels")) for key in ("image_width", "image_height"))
    return width, height
