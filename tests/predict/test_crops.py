import json

import numpy as np
import pytest

from lanseg.cli import main
from lanseg.geometry import Geometry
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import ColourModel, drive, road, save, trained_run
from tests.predict.videos import write_video

ANY_CAMERA = Geometry(size=(128, 48), frame=(256, 144), crop_top=48, auto_crop=True)


def seen_rows(prediction):
    rows = np.flatnonzero(prediction.confidence.any(axis=1))
    return rows[0], rows[-1] + 1


def test_rows_are_those_of_the_frame_and_each_side_is_apart():
    image = drive(1, 100)[0]
    for crop, rows in (((None, None), (90, 270)), ((30, None), (30, 270)), ((None, 20), (90, 250))):
        assert seen_rows(Predictor.from_backends([ColourModel()], crop=crop)(image)) == rows


def test_auto_is_found_once_for_each_folder_and_size(tmp_path):
    cameras = {"high": drive(4, 60, 30), "low": drive(4, 150)}
    files = [save(tmp_path / name / f"{i}.png", each) for name in cameras for i, each in enumerate(cameras[name])]
    files.append(save(tmp_path / "low" / "small.png", cameras["high"][0][::2, ::2]))
    predictor = Predictor.from_backends([ColourModel(geometry=ANY_CAMERA)])
    rows = [seen_rows(each) for each in predictor.stream(files)]
    assert len(set(rows[:4])) == len(set(rows[4:8])) == 1
    assert rows[0] == pytest.approx((28, 240), abs=8) and rows[4] == pytest.approx((128, 270), abs=8)
    assert rows[8][0] < 30
    assert len(predictor.notes) == 3 and f"--crop-top {rows[0][0]} --crop-bottom {270 - rows[0][1]}" in str(
        predictor.notes
    )


def test_tracking_settles_on_a_crop_with_no_future_frame():
    predictor, frames = Predictor.from_backends([ColourModel(geometry=ANY_CAMERA)]), iter(drive(8, 60, 40))
    found = predictor.track(frames, fps=2)
    assert seen_rows(next(found))[1] == 270 and frames.__length_hint__() == 7
    *_, last = found
    assert seen_rows(last)[1] == pytest.approx(230, abs=3) and all(lane.track for lane in last.lanes) and last.lanes


@pytest.mark.parametrize("rows", [-1, 1.5, "half", True])
def test_a_crop_that_is_no_number_of_rows_is_refused(rows):
    with pytest.raises(LansegError, match="crop_top is a number of rows"):
        Predictor("unread", crop_top=rows)


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_a_users_model_keeps_its_crop_and_a_note_says_if_that_hides_the_road(tmp_path, capsys, name):
    def infer(horizon, *words):
        frames = drive(4, horizon)
        file = save(tmp_path / name, frames[0]) if name == "a.png" else write_video(tmp_path / name, frames)
        assert main(["infer", str(file), "--weights", str(trained_run()), "--outputs", "none", "--json", *words]) == 0
        printed = capsys.readouterr()
        return min(lane["points"][-1][1] for lane in json.loads(printed.out.splitlines()[0])["lanes"]), printed.err

    top, said = infer(20)
    assert top >= 89 and "seems to hide" in said
    other_top, said = infer(20, "--crop-top", "auto")
    assert other_top != top and "using --crop-top 0 " in said and "seems to hide" not in said
    assert "note" not in infer(100)[1]


def test_a_crop_that_leaves_nothing_fails_only_that_file(tmp_path, capsys):
    save(tmp_path / "in/small.png", road(1)[0])
    save(tmp_path / "in/large.png", road(1, (512, 288))[0])
    words = ["--weights", trained_run(), "--out", tmp_path / "out", "--crop-top", 100, "--crop-bottom", 44]
    assert main(["infer", str(tmp_path / "in"), *map(str, words)]) == 2
    assert "small.png: Cropping 100 rows" in capsys.readouterr().err and (tmp_path / "out/masks/large.png").is_file()
