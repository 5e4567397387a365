import itertools
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import read_checkpoint
from lanseg.config.schema import Config, ModelConfig
from lanseg.lanes.polylines import offsets, resample
from lanseg.models.starter import STARTER, STARTER_PAINT, STARTERS
from lanseg.scenes import render_scene
from lanseg.scenes.render import Setting, render, render_no_road
from lanseg.scenes.rng import Rng
from lanseg.training.plan.start import choose_start, with_starter

REPOSITORY = Path(__file__).parents[2]
UNSEEN_SEED = 2 * 10**9


def test_the_starters_are_small_and_name_no_folder():
    assert sum(file.stat().st_size for file in STARTER.parent.glob("starter*")) < 5e6
    for file in STARTERS.values():
        checkpoint = read_checkpoint(file, with_state=True)
        assert checkpoint.state is None and "/" not in checkpoint.metadata.model_dump_json()
        assert checkpoint.metadata.whole_lanes == (file == STARTER)


@pytest.mark.core
def test_the_starter_finds_whole_lanes_and_their_types_in_scenes_that_it_never_saw():
    predictor, right, typed, counted = lanseg.Predictor(), 0, 0, 0
    for seed in range(UNSEEN_SEED, UNSEEN_SEED + 12):
        image, _, truth = render(Setting.choose(seed, (640, 352)))
        lanes, truth = predictor(image).lanes, [true for true in truth if not true.is_hidden]
        counted += len(lanes) + len(truth)
        for lane, true in itertools.product(lanes, truth):
            if np.median(np.hypot(*offsets(lane.points, resample(true.points))[0].T)) < 4:
                right, typed = right + 1, typed + ((lane.style, lane.color) == (true.style, true.color))
    assert 2 * right / counted > 0.6 and typed / right > 0.7


def test_pictures_with_no_road_get_no_lane():
    predictor = lanseg.Predictor()
    found = [predictor(render_no_road(seed, (640, 352))) for seed in range(UNSEEN_SEED, UNSEEN_SEED + 10)]
    assert sum(bool(each.lanes) for each in found) <= 1 and all(each.offset is None for each in found)


def test_starter_paint_finds_the_paint():
    predictor, both, either = lanseg.Predictor("starter-paint"), 0, 0
    for seed in range(3):
        image, ids = render_scene(seed, (768, 388))
        found, paint = predictor(image).mask == 1, (ids > 0) & (ids < 255)
        both, either = both + (found & paint).sum(), either + (found | paint).sum()
    assert both / either > 0.6


@pytest.mark.parametrize(
    ("encoder", "whole_lanes", "file"),
    [(None, True, STARTER), (None, False, STARTER_PAINT), ("deep", False, STARTER), ("shallow", True, STARTER_PAINT)],
)
def test_lanelite_starts_from_the_starter_for_its_labels_or_its_encoder(encoder, whole_lanes, file):
    config = Config(model=ModelConfig(name="lanelite", encoder=encoder))
    start = with_starter(choose_start(config, trust_code=False), config.model, whole_lanes)
    assert (start.file, start.model.encoder) == (file, "deep" if file == STARTER else "shallow")


@pytest.mark.slow
def test_the_recipe_writes_scenes_and_labels_only_the_cars_lane_in_real_frames(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "dashcam" / "train" / folder).mkdir(parents=True)
    lines = "0 0.44 0.65 0.46 0.65 0.26 0.95 0.24 0.95\n0 0.54 0.65 0.56 0.65 0.76 0.95 0.74 0.95\n"
    for name in ("highway", "harder"):
        cv2.imwrite(str(tmp_path / f"dashcam/train/images/{name}.jpg"), np.full((720, 1280, 3), 90, np.uint8))
        (tmp_path / f"dashcam/train/labels/{name}.txt").write_text(lines)
    recipe = runpy.run_path(str(REPOSITORY / "starter" / "make_data.py"))
    sources = recipe["Sources"](tmp_path / "dashcam", tmp_path / "no-cracks")
    masks = [sources.sample(seed, 192)[1] for seed in range(8)]
    assert {*np.unique(masks)} >= {0, 1, 2} and np.shape(masks) == (8, 192, 640)
    for [frame], across in zip(sources.roads, ([0, 3, 0, 2, 0, 255], [255, 0, 3, 0, 1, 0]), strict=True):
        mask = recipe["dashcam_sample"](frame, Rng(0))[1]
        row = mask[np.flatnonzero((mask == 3).any(axis=1)).mean().astype(int)]
        assert row[np.append(True, np.diff(row) != 0)].tolist() == across
