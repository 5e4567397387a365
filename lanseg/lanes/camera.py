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

from lanseg.config.fields import Size
from lanseg.system.errors import LansegError
from lanseg.system.text import parse_yaml, read_text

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
    """The size of the calibration's frames."""
    is_fisheye: bool = False
    source: str = "the camera file"

    def rays(self, points: np.ndarray, frame: Size) -> np.ndarray:
        """Each pixel's direction as (right, down) / ahead, with the distortion and the camera's rotation undone.

        NaN for pixels that are behind the camera, or where the lens model cannot be inverted.
        """
        pixels = (points * self.scale_from(frame) - 0.5).reshape(-1, 1, 2)
        ideal = self._undistorted(pixels).reshape(-1, 2)
        rays = np.column_stack([ideal, np.ones(len(ideal))])
        if self.distortion.any() or self.is_fisheye:
            project = cv2.fisheye.projectPoints if self.is_fisheye else cv2.projectPoints
            again = project(rays[:, None], np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]
            rays[np.abs(again - pixels).max(axis=(1, 2)) > 1] = np.nan
        rays = rays @ (_rotation(1, self.yaw) @ _rotation(0, -self.pitch) @ _rotation(2, self.roll)).T
        return rays[:, :2] / np.where(rays[:, 2:] > 0.05, rays[:, 2:], np.nan)

    def scale_from(self, frame: Size) -> np.ndarray:
        """The factors from a frame's pixels to the calibration's. A frame may be resized, but not cropped."""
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


def _rotation(axis: int, degrees: float) -> np.ndarray:
    """The matrix of a rotation about x (right), y (down) or z (ahead)."""
    return cv2.Rodrigues(np.eye(3)[axis] * math.radians(degrees))[0]


# Reading a camera file: what OpenCV's or ROS's calibration writes, with the height and pitch added


_MAX_BYTES = 1 << 20
# OpenCV also stores the calibration's corner points, which would take seconds to parse.
_LONG_LISTS = re.compile(r"\[[^][]{1000,}\]")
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
_MAX_SPELL_CHECKED = 64


def _normalised(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


_KEYS = {_normalised(alias): key for key, aliases in _ALIASES.items() for alias in (key, *aliases)}


def read_camera(path: Path) -> Camera:
    text = read_text(path, _MAX_BYTES).replace("\xa0", " ").strip()
    try:
        return _camera(_known_keys(_entries(text, path)), str(path))
    except (ValueError, RecursionError, ElementTree.ParseError) as error:
        cause = " ".join(str(error).split())
        raise LansegError(f"Cannot use the camera file {path}: {cause}. docs/lanes.md has an example.") from None


def _entries(text: str, path: Path) -> Iterable[tuple[str, Any]]:
    """The top-level keys and values of XML or YAML, which includes JSON."""
    if text.startswith("<"):
        return [(element.tag, element.findtext("data") or element.text) for element in ElementTree.fromstring(text)]
    root = parse_yaml(_YAML_MARKERS.sub("", _LONG_LISTS.sub("[]", text.expandtabs(2))), path)
    if not isinstance(root, dict):
        raise ValueError("it is not YAML, JSON or XML with keys such as height and pitch")
    return root.items()


def _known_keys(entries: Iterable[tuple[str, Any]]) -> dict[str, list[str]]:
    """The values by standard key. Calibration programs write many other keys, so only a misspelt one is an error."""
    found: dict[str, list[str]] = {}
    unknown = []
    for name, value in entries:
        if (key := _KEYS.get(_normalised(name))) is None:
            unknown.append(name)
        elif key in found:
            raise ValueError(f"it gives {key} twice")
        else:
            found[key] = _tokens(value, key)
    missing = [alias for alias, key in _KEYS.items() if key not in found]
    for name in unknown[:_MAX_SPELL_CHECKED]:
        if near := difflib.get_close_matches(_normalised(name), missing, 1, 0.85):
            raise ValueError(f"{name} is not a key. Did you mean {_KEYS[near[0]]}")
    return found


def _tokens(value: Any, key: str) -> list[str]:
    """A value as a flat list. OpenCV and ROS write a matrix as a mapping, with its numbers in `data`."""
    if isinstance(value, dict):
        if "data" not in value:
            raise ValueError(f"{key} must be a number or a list of them")
        return _tokens(value["data"], key)
    if isinstance(value, list):
        return [token for item in value for token in _tokens(item, key)]
    return (value or "").split()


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
    height = _number(found, "height", 0.02, 20, "metres above the road (for the image's height, use image_height)")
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
            "it has four distortion coefficients, which fits both of OpenCV's lens models. Add `distortion_model: "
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
