"""Fits a model's crop to the camera at hand: rows that the user gives, or `auto` from the frames themselves."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeVar

import cv2
import numpy as np

from lanseg.config.fields import Size
from lanseg.data.view import find_bonnet, find_horizon
from lanseg.geometry import Geometry, size_of
from lanseg.system.errors import LansegError

SAMPLE_FRAMES = 12
_SETTLING_FRAMES, _SETTLING_SECONDS = 6, 0.5
_SMALL_WIDTH = 480
_MAX_NOTES = 5
_MAX_CHECKS = 8
"""Folders and videos in which a model's own crop is checked. TuSimple has a folder for each image."""
# Sky to keep, as a share of the road's height. Training's own crop leaves little, and the starter has learnt on more.
_SKY, _STARTER_SKY = 0.1, 0.18
_HIDDEN_ROAD = 0.2
"""The share of the rows under the horizon that a crop may hide with no note. The farthest ones show little paint."""

Item = TypeVar("Item")
Rows = int | Literal["auto"] | None
"""None is the model's own."""


@dataclass(frozen=True)
class Mount:
    """What a camera's frames show of how it is mounted, in their rows."""

    horizon: int | None = None
    bonnet: int = 0
    data: str = ""
    """The data set that they are in, which a model may have been trained on."""


def parse_rows(value: object, name: str) -> Rows:
    text = str(value).strip().lower()
    if value is None or text == "auto":
        return None if value is None else "auto"
    if not (isinstance(value, str | Integral) and text.isdecimal()):
        raise LansegError(f"{name} is a number of rows, 0 or more, or auto; got {value!r}.")
    return int(text)


def spread(items: Sequence[Item], count: int = SAMPLE_FRAMES) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


class Cropper:
    def __init__(self, geometries: Sequence[Geometry], top: Rows = None, bottom: Rows = None) -> None:
        self._geometries = [geometry for geometry in geometries if not geometry.birds_eye]
        self._top, self._bottom = top, bottom
        self.is_auto = any("auto" in self._asked(geometry) for geometry in self._geometries)
        self.note: Callable[[str], None] = lambda _: None
        self.checks_own_crop = False
        """Whether to look for the horizon even with no `auto`, to note a crop that hides the road."""
        self._notes = self._looks = 0

    def fit(self, geometry: Geometry, frame: Size, mount: Mount) -> Geometry:
        geometry = geometry.of_camera(frame, mount.data)
        top, bottom = self._asked(geometry)
        if geometry.birds_eye or (top is None and bottom is None):
            return geometry
        height, own_top = frame[1], geometry.first_row(frame)
        if not isinstance(bottom, int):
            bottom = mount.bonnet if bottom else height - geometry.end_row(frame)
        if top == "auto" and mount.horizon is not None:
            sky = (_STARTER_SKY if geometry.auto_crop else _SKY) * max(height - bottom - mount.horizon, 0)
            top = max(round(mount.horizon - sky), 0)
        elif not isinstance(top, int):
            top = own_top
        if top + bottom >= height:
            if isinstance(self._top, int) or isinstance(self._bottom, int):
                raise LansegError(
                    f"Cropping {top} rows at the top and {bottom} at the bottom leaves nothing of a frame {height} "
                    "rows high. Give --crop-top and --crop-bottom fewer rows, or auto."
                )
            top = bottom = 0
        return geometry.model_copy(update={"frame": frame, "crop_top": top, "crop_bottom": bottom})

    def look(self, frames: Iterable[np.ndarray], name: object = None) -> dict[Size, Mount]:
        """The mount for each size among `frames`, which are read only as far as needed. Says what it chose."""
        if not (self.is_auto or self._is_checking):
            return {}
        self._looks += 1
        by_size = defaultdict(list)
        for number, frame in enumerate(frames):
            by_size[size_of(frame)].append(small := _shrunk(frame))
            if not (number or self.is_auto or self._hidden_share(size_of(frame), _find_mount([small], size_of(frame)))):
                return {}
        mounts = {size: _find_mount(each, size) for size, each in by_size.items()}
        for size, mount in mounts.items():
            self._describe(size, mount, len(by_size[size]), name)
        return mounts

    def for_items(
        self, items: Iterable[Item], read: Callable[[Item], np.ndarray | None], group: Callable[[Item], Hashable] | None
    ) -> Callable[[Item, np.ndarray], Mount]:
        """One mount for each group and size of a list. An iterator cannot be looked ahead in, so each has its own."""
        if not (self.is_auto or self._is_checking):
            return lambda *_: Mount()
        key = group or (lambda _: None)
        members = defaultdict(list)
        for item in items if isinstance(items, Sequence) else ():
            members[key(item)].append(item)
        mounts: dict[Hashable, dict[Size, Mount]] = {}
        lock = threading.Lock()

        def readable(item: Item) -> np.ndarray | None:
            try:
                return read(item)
            except LansegError:
                return None  # It is reported when its turn comes.

        def mount_of(item: Item, image: np.ndarray) -> Mount:
            with lock:
                if (name := key(item)) not in mounts:
                    frames = (frame for frame in map(readable, spread(members[name])) if frame is not None)
                    mounts[name] = self.look(frames, name)
            return mounts[name].get(size_of(image)) or self.of_one(image)

        return mount_of

    def of_one(self, image: np.ndarray) -> Mount:
        return self.look([image])[size_of(image)] if self.is_auto else Mount()

    def as_they_come(self, name: object = None) -> Callable[[np.ndarray, float], Mount]:
        """For frames and their times, with no look ahead: the first one's mount, and then the first seconds'."""
        seen: list[np.ndarray] = []
        mount, size, due = Mount(), (0, 0), 0.0

        def mount_of(image: np.ndarray, time: float) -> Mount:
            nonlocal mount, size, due
            if size_of(image) != size:
                seen.clear()
                size, due = size_of(image), time
            if len(seen) < _SETTLING_FRAMES and time >= due and (self.is_auto or self._is_checking):
                seen.append(_shrunk(image))
                due = time + _SETTLING_SECONDS
                if len(seen) == _SETTLING_FRAMES or (len(seen) == 1 and self.is_auto):
                    mount = _find_mount(seen, size)
                    self._describe(size, mount, len(seen), name)
            return mount

        return mount_of

    @property
    def _is_checking(self) -> bool:
        is_cropped = any(each.crop_top or each.crops for each in self._geometries)
        return self.checks_own_crop and self._top is None and is_cropped and self._looks < _MAX_CHECKS

    def _asked(self, geometry: Geometry) -> tuple[Any, Any]:
        default = "auto" if geometry.auto_crop else None
        return default if self._top is None else self._top, default if self._bottom is None else self._bottom

    def _hidden_share(self, frame: Size, mount: Mount) -> float:
        """Of the rows under the horizon, or 0 if it is no cause for a note."""
        own = [each.of_camera(frame).first_row(frame) for each in self._geometries if self._asked(each)[0] is None]
        if mount.horizon is None or not own:
            return 0
        share = (min(own) - mount.horizon) / max(frame[1] - mount.bonnet - mount.horizon, 1)
        return min(share, 1) if share > _HIDDEN_ROAD else 0

    def _describe(self, frame: Size, mount: Mount, count: int, name: object) -> None:
        frames = f"{count} frames" if count > 1 else "1 frame"
        where = f"{frames} of {frame[0]}×{frame[1]}" + (f" in {name}" if name else "")
        if hidden := self._hidden_share(frame, mount):
            self._say(
                f"The model's crop seems to hide the farthest {hidden:.0%} of the road: in {where}, the horizon is at "
                f"row {mount.horizon}. Try --crop-top auto."
            )
        if self.is_auto:
            try:
                used = self.fit(next(each for each in self._geometries if "auto" in self._asked(each)), frame, mount)
            except LansegError:
                return  # Each frame reports it.
            horizon = "no horizon" if mount.horizon is None else f"the horizon at row {mount.horizon}"
            bonnet = f"{mount.bonnet} rows of bonnet" if mount.bonnet else "no bonnet"
            self._say(
                f"Found {horizon} and {bonnet} in {where}: using --crop-top {used.crop_top} "
                f"--crop-bottom {used.crop_bottom}."
            )

    def _say(self, text: str) -> None:
        self._notes += 1
        if self._notes <= _MAX_NOTES + 1:
            self.note(text if self._notes <= _MAX_NOTES else "Further notes on the crop are left out.")


def _shrunk(frame: np.ndarray) -> np.ndarray:
    width, height = size_of(frame)
    if width <= _SMALL_WIDTH:
        return frame.copy()  # A camera loop may fill the same array again.
    return cv2.resize(frame, (_SMALL_WIDTH, max(round(height * _SMALL_WIDTH / width), 1)), interpolation=cv2.INTER_AREA)


def _find_mount(small: Sequence[np.ndarray], frame: Size) -> Mount:
    horizon, scale = find_horizon(small), frame[1] / len(small[0])
    return Mount(None if horizon is None else round(horizon * scale), round(find_bonnet(small, horizon) * scale))
