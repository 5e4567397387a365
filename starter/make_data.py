"""Writes the starter's training set: generated scenes, pictures with no road, and the dashcam's training frames."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.fields import Size
from lanseg.geometry import warp
from lanseg.scenes.render import Photos, Setting, TrueLane, render, render_no_road
from lanseg.scenes.rng import Rng

CLASSES = ["background", "solid_white", "dashed_white", "solid_yellow", "dashed_yellow"]
VIEW = (640, 352)
"""The size at which the starter sees a whole frame."""
_KINDS = {"scene": 90, "no road": 6, "dashcam": 6}
_HORIZON_ROW = 400
"""The dashcam's frames hold no road above this."""
_LINE_WIDTHS = (9.0, 3.0)
"""In pixels, near and far. Far lanes are close together, and must not touch."""
_FARTHEST_SOLID = 2.2
"""In lane widths from the camera."""
_VAL_SCENES, _VAL_SEED = 64, 10**9


def lane_mask(lanes: list[TrueLane], size: Size) -> np.ndarray:
    mask = np.zeros((size[1] * 2, size[0] * 2), np.uint8)
    top = min((lane.points[:, 1].min() for lane in lanes), default=0)
    for points, style, color, is_hidden in sorted(lanes, key=lambda lane: not lane.is_hidden):
        steps = np.gradient(points, axis=0)
        width = np.interp(points[:, 1], (top, top + 0.3 * size[1]), _LINE_WIDTHS[::-1]) - 0.5 + 6 * is_hidden
        normals = steps[:, ::-1] * (1, -1) * (width / 2 / np.maximum(np.hypot(*steps.T), 1e-6))[:, None]
        outline = np.vstack([points - normals, (points + normals)[::-1]]) * 2
        label = IGNORE if is_hidden else CLASSES.index(f"{style}_{color}")
        cv2.fillPoly(mask, [np.round(outline * 8).astype(np.int32)], label, shift=3)
    return np.ascontiguousarray(mask[1::2, 1::2])


def without_far_edges(setting: Setting) -> Setting:
    """Leave solid lines far to the side unlabelled. In real frames, what looks like one is a kerb."""
    road = setting.road
    reach = _FARTHEST_SOLID * (road.boundaries[1] - road.boundaries[0])
    lines = [
        replace(line, is_lane=False)
        if line.style == "solid" and np.abs(line.across - setting.camera.offset).min() > reach
        else line
        for line in road.lines
    ]
    return replace(setting, road=replace(road, lines=lines))


def asphalt_texture(frame: Path) -> np.ndarray | None:
    """The middle of the lane in a frame of the cracks set, as seen from above, as a gain around 1."""
    grey = cv2.imread(str(frame), cv2.IMREAD_REDUCED_GRAYSCALE_2)
    lane = cv2.imread(str(frame).replace("RAW.jpg", "LANE.png"), cv2.IMREAD_REDUCED_GRAYSCALE_2) > 127
    rows = len(lane) // 6, len(lane) * 2 // 3
    if not all(lane[row].sum() > 40 for row in rows):
        return None
    corners = [(np.percentile(np.flatnonzero(lane[row]), at), row) for row in rows for at in (14, 86)]
    square = np.array([(0, 0), (96, 0), (0, 128), (96, 128)], np.float32)
    above = warp(cv2.blur(grey, (2, 2)), cv2.getPerspectiveTransform(np.array(corners, np.float32), square), (96, 128))
    gain = (above + np.float32(10)) / (cv2.blur(above, (65, 65)) + np.float32(10))
    # What is much brighter than its surroundings may be paint.
    return gain if np.percentile(cv2.blur(gain, (3, 3)), 99.8) < 1.25 else None


def is_in_mountains(frame: Path) -> bool:
    return frame.name.startswith("harder")


def dashcam_sample(frame: Path, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """A real frame and its mask. Only the ego lines are labelled, so the side with more lanes is ignored."""
    lines = []
    for row in (frame.parents[1] / "labels" / f"{frame.stem}.txt").read_text().splitlines():
        polygon = np.zeros((720, 1280), np.uint8)
        cv2.fillPoly(polygon, [(np.array(row.split()[1:], float).reshape(-1, 2) * (1280, 720)).astype(np.int32)], 1)
        rows = np.flatnonzero(polygon.any(axis=1))[::-1]
        middles = cv2.blur(polygon[rows] @ np.arange(1280.0) / polygon[rows].sum(axis=1), (1, 7)).ravel()
        lines.append(np.column_stack([middles, rows]) + 0.5)
    lines.sort(key=lambda line: line[0, 0])
    scale = np.array([rng.uniform(0.5, 0.62), rng.uniform(0.49, 0.65)])
    shift = (VIEW - scale * (1280, 720)) * (rng.uniform(0, 1), rng.uniform(0.5, 1))
    matrix = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])
    image = warp(cv2.GaussianBlur(cv2.imread(str(frame))[..., ::-1], (3, 3), 0.7), matrix, VIEW)
    known = np.zeros(VIEW[::-1], np.uint8)
    known[: round(_HORIZON_ROW * scale[1] + shift[1])] = 1
    if len(lines) != 2:
        return image, np.where(known, 0, IGNORE).astype(np.uint8)
    left, right = (line * scale + shift for line in lines)
    is_mountain_road = is_in_mountains(frame)
    lanes = [TrueLane(left, "solid", "yellow"), TrueLane(right, "solid" if is_mountain_road else "dashed", "white")]
    # On the highway, only a shoulder and a barrier lie to the left. In the mountains, only a verge lies to the right.
    margins = ((14, 0), (640, 0)) if is_mountain_road else ((640, 0), (14, 0))
    top, bottom = max(left[-1, 1], right[-1, 1]) + 3, min(left[0, 1], right[0, 1]) - 3
    between = np.zeros_like(known)
    cv2.fillPoly(between, [np.vstack([left - margins[0], (right + margins[1])[::-1]]).astype(np.int32)], 1)
    known[round(top) : round(bottom)] |= between[round(top) : round(bottom)]
    if not is_mountain_road:
        known[: round(top), : max(round(left[-1, 0]) - 60, 0)] = 1
    mask = lane_mask(lanes, VIEW)
    return image, np.where(known | mask, mask, IGNORE).astype(np.uint8)


class Sources:
    def __init__(self, dashcam: Path, cracks: Path) -> None:
        frames = sorted((dashcam / "train" / "images").glob("*.jpg"))
        self.roads = [[frame for frame in frames if is_in_mountains(frame) == each] for each in (False, True)]
        scenery = [cv2.imread(str(frame), cv2.IMREAD_REDUCED_COLOR_2)[: _HORIZON_ROW // 2] for frame in frames]
        textures = map(asphalt_texture, sorted(cracks.rglob("*RAW.jpg"))[::3])
        self.photos = Photos(
            [cv2.cvtColor(each, cv2.COLOR_BGR2RGB) for each in scenery], [each for each in textures if each is not None]
        )

    def sample(self, seed: int, rows: int, faint: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """A window of `rows` on the view. It mostly holds the road, since the sky has little to teach."""
        rng = Rng(f"sample {seed}")
        kind = rng.weighted(_KINDS) if seed < _VAL_SEED else "scene"
        if kind == "dashcam":
            image, mask = dashcam_sample(rng.choice(*rng.choice(*self.roads)), rng)
        elif kind == "no road":
            image, mask = render_no_road(seed, VIEW, self.photos), np.zeros(VIEW[::-1], np.uint8)
        else:
            setting = Setting.choose(seed, VIEW)
            if rng.chance(faint):
                setting = replace(setting, contrast=setting.contrast ** rng.uniform(0.35, 0.75))
            image, _, lanes = render(without_far_edges(setting), self.photos)
            mask = lane_mask(lanes, VIEW)
        lane_rows = np.flatnonzero(((mask > 0) & (mask != IGNORE)).any(axis=1))
        top = (
            lane_rows[0] - rng.integer(10, 60)
            if len(lane_rows) and rng.chance(0.93)
            else rng.integer(0, VIEW[1] - rows)
        )
        top = min(max(top, 0), VIEW[1] - rows)
        return image[top : top + rows], mask[top : top + rows]


_sources: Sources


def write_sample(out: Path, rows: int, faint: float, seed: int) -> None:
    image, mask = _sources.sample(seed, rows, faint)
    folder, quality = out / ("train" if seed < _VAL_SEED else "val"), (75, 88, 93, 96)[seed % 4]
    cv2.imwrite(str(folder / "images" / f"{seed}.jpg"), image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    cv2.imwrite(str(folder / "masks" / f"{seed}.png"), mask)


def main() -> None:
    global _sources
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dashcam", type=Path, help="the dashcam set; only train/ is read")
    parser.add_argument("cracks", type=Path, help="the cracks and potholes set")
    parser.add_argument("out", type=Path)
    parser.add_argument("--samples", type=int, default=30000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=VIEW[1], help="height of the window on each scene")
    parser.add_argument("--faint", type=float, default=0, help="fraction of the scenes whose paint is made fainter")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    _sources = Sources(arguments.dashcam, arguments.cracks)
    for folder in ("train/images", "train/masks", "val/images", "val/masks"):
        (arguments.out / folder).mkdir(parents=True, exist_ok=True)
    (arguments.out / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    seeds = [*range(arguments.first_seed, arguments.first_seed + arguments.samples)]
    seeds += range(_VAL_SEED, _VAL_SEED + _VAL_SCENES)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(functools.partial(write_sample, arguments.out, arguments.rows, arguments.faint), seeds, chunksize=50)


if __name__ == "__main__":
    main()
