import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import read_checkpoint
from lanseg.models.starter import STARTER
from lanseg.scenes import render_scene

REPOSITORY = Path(__file__).parents[2]


def test_the_starter_is_small_and_names_no_folder():
    checkpoint = read_checkpoint(STARTER, with_state=True)
    assert STARTER.stat().st_size < 5e6
    assert checkpoint.state is None
    assert list(checkpoint.card.classes.names) == ["background", "lane"]
    assert "/" not in checkpoint.card.model_dump_json()


@pytest.mark.core
def test_the_starter_finds_the_paint_in_scenes_of_a_kind_that_it_never_saw():
    predictor, both, either = lanseg.Predictor(STARTER), 0, 0
    for seed in range(3):
        image, ids = render_scene(seed, (768, 388))
        found, paint = predictor(image).mask == 1, (ids > 0) & (ids < 255)
        both, either = both + (found & paint).sum(), either + (found | paint).sum()
    assert both / either > 0.6


def test_the_recipes_data_is_written_from_the_training_split_alone(tmp_path):
    frame = np.full((720, 1280, 3), 90, np.uint8)
    frame[480:680, 630:650] = frame[480:680, 900:920] = 230
    for folder in ("images", "labels"):
        (tmp_path / "dashcam" / "train" / folder).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "dashcam/train/images/road.jpg"), frame)
    # As in the real set, the label runs on where there is no paint, and leaves a second line out.
    (tmp_path / "dashcam/train/labels/road.txt").write_text("0 0.49 0.6 0.51 0.6 0.51 0.95 0.49 0.95\n")
    script, options = REPOSITORY / "starter" / "make_data.py", ["--scenes", "2", "--windows", "4", "--size", "192x80"]
    subprocess.run([sys.executable, script, tmp_path / "dashcam", tmp_path / "out", *options], check=True)

    assert len(list((tmp_path / "out/train/images").iterdir())) == 6
    images, masks = (
        np.stack([cv2.imread(str(file), 0) for file in sorted((tmp_path / "out/train" / kind).glob("road_*"))])
        for kind in ("images", "masks")
    )
    assert np.quantile(images[masks == 1], 0.05) > 130
    assert (images[masks == 0] > 200).sum() == 0
    assert (images[masks == 255] > 200).any()
