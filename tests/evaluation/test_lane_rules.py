import json

import cv2
import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import IMAGENET, ModelCard, read_checkpoint
from lanseg.config.schema import Config
from lanseg.evaluation.lane_rules import fit_lane_rules
from lanseg.geometry import Geometry

FRAME, ROWS = (320, 180), list(range(60, 180, 4))


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """In TuSimple's format. The labels go on under a bonnet that hides the lowest 40 rows."""
    root, random = tmp_path_factory.mktemp("lines"), np.random.default_rng(0)
    (root / "clips").mkdir()
    for split, count in (("train", 8), ("val", 3)):
        records = []
        for index in range(count):
            image = random.integers(30, 60, (180, 320, 3), np.uint8)
            lanes = [[round(160 + slope * (row - 40)) for row in ROWS] for slope in np.add((-0.8, 0.8), index / 50)]
            for lane in lanes:
                cv2.line(image, (lane[0], ROWS[0]), (lane[-1], ROWS[-1]), (255, 255, 255), 8)
            image[140:] = 0
            cv2.imwrite(str(root / (name := f"clips/{split}{index}.png")), image)
            records.append(json.dumps({"raw_file": name, "h_samples": ROWS, "lanes": lanes}))
        (root / f"label_data_{split}.json").write_text("\n".join(records))
    return root


def brightness(batch):
    paint = batch.mean(axis=3, dtype=np.float32) / 255
    return np.stack([1 - paint, paint], axis=1)


def card_of(dataset):
    geometry = Geometry(size=(160, 90), frame=FRAME)
    return ModelCard(config=Config(), classes=dataset.classes, geometry=geometry, normalisation=IMAGENET)


def test_lines_teach_that_lanes_go_on_under_the_bonnet(lines):
    dataset = lanseg.open_dataset(lines, classes=["background", "lane"])
    assert fit_lane_rules(card_of(dataset), brightness, dataset).near_end == pytest.approx(177 / 180, abs=0.01)


def test_masks_teach_nothing_and_cost_nothing(roads):
    dataset = lanseg.open_dataset(roads)
    assert fit_lane_rules(card_of(dataset), pytest.fail, dataset) is None


def test_a_run_stores_its_rules_and_the_predictor_follows_them(lines, tmp_path):
    settings = {"data.line_width": 10, "augment.flip": 0}
    flags = {"model": "lanelite", "size": "96x48", "crop_top": 40, "steps": 60, "devices": "cpu"}
    run = lanseg.train(data=lines, out=tmp_path / "run", settings=settings, **flags)
    best, last = (read_checkpoint(run / name / "model.safetensors").card.lanes for name in ("best", "last"))
    assert best == last and best.near_end > 0.97
    lanes = lanseg.Predictor(run)(lines / "clips" / "val0.png").lanes
    assert [lane.points[0, 1] for lane in lanes] == pytest.approx([best.near_end * 180] * 2)
