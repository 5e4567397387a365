import numpy as np
import pytest

from lanseg.cli import main
from lanseg.geometry import Geometry
from lanseg.lanes.horizon import find_horizon
from lanseg.predict.predictor import Predictor
from lanseg.system.errors import LansegError
from tests.predict.models import ColourModel, drive, road, save, trained_run
from tests.predict.videos import write_video

ANY_CAMERA = Geometry(size=(128, 48), frame=(256, 144), crop_top=48, any_camera=True)


def seen_rows(prediction):
    rows = np.flatnonzero(prediction.confidence.any(axis=1))
    return rows[0], rows[-1] + 1


def test_rows_are_those_of_the_frame_and_each_side_is_apart():
    image = drive(1, 100)[0]
    for crop, rows in (((None, None), (90, 270)), ((30, None), (30, 270)), ((None, 20), (90, 250))):
        assert seen_rows(Predictor([ColourModel()], crop_top=crop[0], crop_bottom=crop[1])(image)) == rows


def test_each_image_gets_its_own_crop_whatever_else_is_in_its_folder(tmp_path):
    images = [drive(1, 60)[0], *drive(3, 150)]
    files = [save(tmp_path / f"{index}.png", image) for index, image in enumerate(images)]
    predictor = Predictor([ColourModel(geometry=ANY_CAMERA)])
    rows = [seen_rows(each) for each in predictor.stream(files)]
    assert rows[0] == pytest.approx((22, 270), abs=8) and rows[1] == pytest.approx((128, 270), abs=8)
    assert rows == [seen_rows(each) for each in predictor.stream(files[::-1])][::-1]
    assert rows == [seen_rows(predictor(image)) for image in images]


def test_a_video_gets_one_crop_which_a_note_gives(tmp_path):
    video = write_video(tmp_path / "a.mp4", [*drive(1, 150, 30), *drive(7, 60, 30)])
    predictor = Predictor([ColourModel(geometry=ANY_CAMERA)])
    [(top, end)] = {seen_rows(each) for each in predictor.track(video)}
    assert (top, end) == pytest.approx((28, 240), abs=8)
    assert f"--crop-top {top} --crop-bottom {270 - end}." in predictor.notes[0]


def test_a_starter_that_was_trained_on_whole_frames_is_cropped_only_if_asked():
    model, image = ColourModel(geometry=ANY_CAMERA.model_copy(update={"crop_top": 0})), drive(1, 150)[0]
    assert seen_rows(Predictor([model])(image)) == (0, 270)
    assert seen_rows(Predictor([model], crop_top="auto")(image))[0] > 100


def test_tracking_settles_on_a_crop_with_no_future_frame():
    predictor, frames = Predictor([ColourModel(geometry=ANY_CAMERA)]), iter(drive(8, 60, 40))
    found = predictor.track(frames, fps=2)
    assert seen_rows(next(found))[1] == 270 and frames.__length_hint__() == 7
    *_, last = found
    assert seen_rows(last)[1] == pytest.approx(230, abs=3) and all(lane.track for lane in last.lanes) and last.lanes


@pytest.mark.parametrize("rows", [-1, 1.5, "half", True])
def test_a_crop_that_is_no_number_of_rows_is_refused(rows):
    with pytest.raises(LansegError, match="--crop-top must be a number of rows"):
        Predictor("unread", crop_top=rows)


@pytest.mark.parametrize(("horizon", "top"), [(20, 0), (80, 90), (150, 90)])
def test_a_users_model_keeps_its_crop_unless_that_hides_the_road(tmp_path, horizon, top):
    predictor, frames = Predictor([ColourModel()]), drive(4, horizon)
    video = write_video(tmp_path / "a.mp4", frames)
    found = [predictor(frames[0]), *predictor.stream(frames), *predictor.track(frames), *predictor.track(video)]
    assert {seen_rows(each)[0] for each in found} == {top}
    assert ("above the model's own crop" in str(predictor.notes)) == (top == 0)
    assert list(predictor.map(frames[:1], lambda _, each: seen_rows(each)[0], keep_crop=True)) == [90]
    assert seen_rows(Predictor([ColourModel()], crop_top=90)(frames[0]))[0] == 90


def test_a_high_horizon_with_no_marking_under_it_leaves_a_users_crop_alone():
    image = drive(1, 20)[0]
    image[:95] = image[:95] // 2
    assert find_horizon([image]) < 32
    assert seen_rows(Predictor([ColourModel()])(image))[0] == 90


def test_a_crop_that_leaves_nothing_fails_only_that_file(tmp_path, capsys):
    save(tmp_path / "in/small.png", road(1)[0])
    save(tmp_path / "in/large.png", road(1, (512, 288))[0])
    words = ["--weights", trained_run(), "--out", tmp_path / "out", "--crop-top", 100, "--crop-bottom", 44]
    assert main(["infer", str(tmp_path / "in"), *map(str, words)]) == 2
    assert "small.png: Cropping 100 rows" in capsys.readouterr().err and (tmp_path / "out/masks/large.png").is_file()
