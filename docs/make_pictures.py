"""Draws the manual's pictures from generated scenes: python docs/make_pictures.py [--weights MODEL] [NAME ...]

Run it when the starter, the overlay or a page's look changes. It needs Chromium, and `preview` trains.
"""

from __future__ import annotations

import argparse
import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import Page, sync_playwright

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent))

import lanseg  # noqa: E402
from lanseg import cli  # noqa: E402
from lanseg.classes import IGNORE, Classes  # noqa: E402
from lanseg.lanes import ridges  # noqa: E402
from lanseg.media.images import read_image  # noqa: E402
from lanseg.report import draw  # noqa: E402
from lanseg.scenes.drive import Drive  # noqa: E402
from lanseg.scenes.render import Scene, Setting, TrueLane, render  # noqa: E402
from tests.predict.videos import write_video  # noqa: E402

SIZE = (640, 360)
WIDTH = 900
UNSEEN_SEED, DEMO_SCENES = 2 * 10**9, (18, 2, 4, 27, 33, 24)
LANE = Classes.from_names(["background", "lane"])


def scene(seed: int) -> Scene:
    return Drive(seed, SIZE, 10).frame(1)


def mask_of(lanes: list[TrueLane]) -> np.ndarray:
    return cv2.polylines(np.zeros(SIZE[::-1], np.uint8), [lane.points.astype(np.int32) for lane in lanes], False, 1, 6)


def side_by_side(**tiles: np.ndarray) -> np.ndarray:
    width = WIDTH // len(tiles)
    size = width, width * SIZE[1] // SIZE[0]
    small = [
        (name.replace("_", " "), cv2.resize(tile, size, interpolation=cv2.INTER_AREA)) for name, tile in tiles.items()
    ]
    return draw.contact_sheet(small, len(tiles))


def overlay(weights: str, folder: Path) -> np.ndarray:
    predictor = lanseg.Predictor(weights)
    return side_by_side(By_day=predictor(scene(0).image).overlay(), By_night=predictor(scene(15).image).overlay())


def demo(weights: str, folder: Path) -> np.ndarray:
    predictor, size = lanseg.Predictor(weights), (WIDTH // 3, WIDTH // 3 * SIZE[1] // SIZE[0])
    tiles = [predictor(render(Setting.choose(UNSEEN_SEED + each, SIZE)).image).overlay() for each in DEMO_SCENES]
    tiles = [cv2.resize(tile, size, interpolation=cv2.INTER_AREA) for tile in tiles]
    return np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])


def labels(weights: str, folder: Path) -> np.ndarray:
    image, ids, lanes = scene(12)
    paint = ((ids > 0) & (ids != IGNORE)).astype(np.uint8)
    return side_by_side(Whole_lanes=draw.overlay(image, mask_of(lanes), LANE), Paint=draw.overlay(image, paint, LANE))


def tracer(weights: str, folder: Path) -> np.ndarray:
    found = lanseg.Predictor(weights)(scene(6).image)
    plane = 1 - found.views[0][1][0]
    chains = np.zeros((*plane.shape, 3), np.uint8)
    colors = Classes.from_names([str(number) for number in range(13)]).colors[1:]
    for chain, color in zip(ridges.find_chains(plane, 1, True), colors, strict=False):
        for point in chain.astype(int).tolist():
            cv2.circle(chains, point, 1, color, cv2.FILLED)
    probability = np.dstack([(255 * plane).astype(np.uint8)] * 3)
    return side_by_side(Probability=probability, Chains_of_ridges=chains, Lanes=found.overlay())


@contextlib.contextmanager
def opened(file: Path) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 880}, offline=True)
        page.goto(file.as_uri())
        yield page


def report(weights: str, folder: Path) -> np.ndarray:
    drive = Drive(12, SIZE, 30)
    video = write_video(folder / "clip.mp4", [drive.frame(number / 10).image for number in range(300)], rate=10)
    cli.main(["infer", str(video), "--weights", weights, "--lane-width", "3.6", "--out", str(folder / "results")])
    with opened(folder / "results" / "reports" / "clip.html") as page:
        page.evaluate(f"document.querySelector('video').currentTime = {drive.events[0].start + 0.3}")
        page.wait_for_timeout(2000)
        page.screenshot(path=folder / "report.png")
    return read_image(folder / "report.png")


def review(weights: str, folder: Path) -> np.ndarray:
    """The label of this scene lacks a lane."""
    image, _, lanes = scene(6)
    draw.save_image(folder / "data" / "images" / "road.jpg", image)
    draw.save_mask(folder / "data" / "masks" / "road.png", mask_of(lanes[:2] + lanes[3:]), LANE)
    lanseg.evaluate(weights, folder / "data", out=folder / "review")
    with opened(folder / "review" / "eval.html") as page:
        page.locator(".panels").first.screenshot(path=folder / "review.png")
    return read_image(folder / "review.png")


def preview(weights: str, folder: Path) -> np.ndarray:
    run = lanseg.train(model="lanelite", steps=300, devices="cpu", out=folder / "run")
    return read_image(max((run / "previews").glob("*.jpg")))


if __name__ == "__main__":
    pictures = {each.__name__: each for each in (demo, overlay, labels, tracer, report, review, preview)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(pictures), metavar="NAME", help=", ".join(pictures))
    parser.add_argument("--weights", default="starter")
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            picture = pictures[name](arguments.weights, Path(folder))
        scale = min(WIDTH / picture.shape[1], 1)
        small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        draw.save_image(DOCS / "images" / f"{name}.jpg", small)
