import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import read_checkpoint
from lanseg.models.starter import STARTER
from lanseg.scenes import render_scene
from lanseg.scenes.rng import Rng

REPOSITORY = Path(__file__).parents[2]


def test_the_starter_is_small_and_names_no_folder():
    checkpoint = read_checkpoint(STARTER, with_state=True)
    assert STARTER.stat().st_size < 5e6
    assert checkpoint.state is None
    assert list(checkpoint.metadata.classes.names) == ["background", "lane"]
    assert "/" not in checkpoint.metadata.model_dump_json()


@pytest.mark.core
def test_the_starter_finds_the_paint_in_scenes_of_a_kind_that_it_never_saw():
    predictor, both, either = lanseg.Predictor(STARTER), 0, 0
    for seed in range(3):
        image, ids = render_scene(seed, (768, 388))
        found, paint = predictor(image).mask == 1, (ids > 0) & (ids < 255)
        both, either = both + (found & paint).sum(), either + (found | paint).sum()
    assert both / either > 0.6


@pytest.mark.slow
def test_the_recipe_writes_scenes_and_labels_only_the_cars_lane_in_real_frames(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "dashcam" / "train" / folder).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "dashcam/train/images/road.jpg"), np.full((720, 1280, 3), 90, np.uint8))
    lines = "0 0.44 0.65 0.46 0.65 0.26 0.95 0.24 0.95\n0 0.54 0.65 0.56 0.65 0.76 0.95 0.74 0.95\n"
    (tmp_path / "dashcam/train/labels/road.txt").write_text(lines)
    recipe = runpy.run_path(str(REPOSITORY / "starter" / "make_data.py"))
    sources = recipe["Sources"](tmp_path / "dashcam", tmp_path / "no-cracks")
    masks = [sources.sample(seed, 192)[1] for seed in range(8)]
    assert {*np.unique(masks)} >= {0, 1, 2} and np.shape(masks) == (8, 192, 640)
    mask = recipe["dashcam_sample"](sources.frames[0], Rng(0))[1]
    row = mask[np.flatnonzero((mask == 3).any(axis=1)).mean().astype(int)]
    assert row[np.append(True, np.diff(row) != 0)].tolist() == [255, 0, 3, 0, 2, 0, 255]
