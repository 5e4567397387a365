"""With line labels, validation scores lanes as `eval` does, and that score chooses best/."""

import json
import shutil

import numpy as np
import pytest

import lanseg
from lanseg.checkpoint import find_checkpoint, read_checkpoint
from lanseg.config.data import DataConfig
from lanseg.config.schema import TrainConfig
from lanseg.data.formats import culane, curvelanes, open_dataset
from lanseg.data.formats.tusimple import at_rows
from lanseg.evaluation.evaluator import choose_score
from lanseg.report.history import SCORE_TITLES
from lanseg.system.errors import LansegError
from lanseg.training.plan.schedule import Progress
from tests.predict.models import FRAME, lane_lines, road, save, trained_run, write_dataset
from tests.training.runs import fit, rows, together

KEYS = {"tusimple": "tusimple_accuracy", "culane": "culane_f1", "curvelanes": "curvelanes_f1", "labelme": "lane_f1"}
ROWS = list(range(64, 144, 8))


def write_lines(root, kind):
    """The last frame's label has a lane that is not painted."""
    for seed in range(7):
        folder, lanes = root / ("train" if seed < 4 else "val"), list(lane_lines(seed))
        lanes += [np.array([(128.0, 144), (128, 64)])] * (seed == 6)
        image = save(folder / f"{seed}.png", road(seed)[0])
        if kind == "tusimple":
            record = {"raw_file": f"{folder.name}/{image.name}", "h_samples": ROWS, "lanes": at_rows(lanes, ROWS, 256)}
            with (root / f"{folder.name}.json").open("a") as file:
                print(json.dumps(record), file=file)
        elif kind == "culane":
            image.with_suffix(".lines.txt").write_text(culane.format_lanes(lanes))
        elif kind == "curvelanes":
            image.with_suffix(".lines.json").write_text(curvelanes.format_lanes(lanes, FRAME))
        else:
            shapes = [{"label": "lane", "shape_type": "linestrip", "points": each.tolist()} for each in lanes]
            image.with_suffix(".json").write_text(json.dumps({"imagePath": image.name, "shapes": shapes}))
    return root


def fine_tuning(data):
    return "--weights", trained_run(), "--data", data, "--steps", 2, "--save-every", 1, "--batch-size", 2, "--lr", 1e-5


@pytest.mark.parametrize("kind", KEYS)
def test_the_default_score_follows_the_labels(tmp_path, kind):
    dataset = open_dataset(DataConfig(path=str(write_lines(tmp_path, kind))))
    assert choose_score(TrainConfig(), dataset) == KEYS[kind]
    assert choose_score(TrainConfig(best_by="lane_f1"), dataset) == "lane_f1"
    for train in (TrainConfig(best_by="miou"), TrainConfig(overfit=2)):
        assert choose_score(train, dataset) == "foreground_miou"


def test_masks_go_by_their_iou_and_have_no_official_score(tmp_path):
    dataset = open_dataset(DataConfig(path=str(write_dataset(tmp_path))))
    assert choose_score(TrainConfig(), dataset) == "foreground_miou"
    with pytest.raises(LansegError, match="best_by is official"):
        choose_score(TrainConfig(best_by="official"), dataset)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "pipeline"), list(zip(KEYS, ["host", "device"] * 2, strict=True)))
def test_the_log_the_summary_the_report_and_eval_give_one_value(tmp_path, monkeypatch, kind, pipeline):
    monkeypatch.setattr("lanseg.system.progress._SECONDS_BETWEEN_LINES", 0)
    data, run, key = write_lines(tmp_path / "data", kind), tmp_path / "run", KEYS[kind]
    printed = fit(*fine_tuning(data), "--out", run, "--set", f"data.pipeline={pipeline}")
    logged, best = rows(run)[-1]["val"], read_checkpoint(find_checkpoint(run)).metadata
    scores = lanseg.evaluate(run, shutil.copytree(data, tmp_path / "copy"))
    assert 0.5 < logged[key] < 1 and logged["lane_fn"] >= 1
    assert (best.step, best.score) == (2, logged[key])
    lanes = {name: value for name, value in logged.items() if name.startswith(("lane_", kind))}
    assert lanes == {name: scores[name] for name in lanes}
    said = f"{SCORE_TITLES[key]} {logged[key]:.3f}"
    assert f"{said} (best)" in printed and f"Best {said}, at step 2" in printed
    assert f"left  val {SCORE_TITLES[key]} {rows(run)[0]['val'][key]:.3f}" in printed
    assert f"<b>{logged[key]:.3f}</b>best {SCORE_TITLES[key]}, at step 2" in (run / "report.html").read_text()
    if kind != "labelme":
        assert lanseg.evaluate(run, format=kind)[key.removeprefix(f"{kind}_")] == logged[key]


@pytest.mark.slow
def test_ranks_share_the_frames_of_an_official_score(tmp_path):
    run = together(2, tmp_path, run=fine_tuning(write_lines(tmp_path / "data", "tusimple")))["run"].run
    assert rows(run)[-1]["val"] | {"notes": []} == lanseg.evaluate(run / "last") | {"notes": []}


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "expected"), [(20, 2), (20_000, 1)])
def test_the_later_checkpoint_wins_unless_the_validation_set_can_tell_that_it_is_worse(lanes, expected):
    from lanseg.training.engine.validation import standard_error

    progress = Progress()
    for progress.step, f1 in enumerate((0.9, 0.86, 0.8), 1):
        margin = standard_error(
            {"lane_f1": f1, "lane_tp": round(f1 * lanes), "lane_fn": round((1 - f1) * lanes)}, "lane_f1"
        )
        progress.record_validation(f1, 1, False, margin)
    assert (progress.best_step, progress.top_score, progress.validations_since_best) == (expected, 0.9, 2)
