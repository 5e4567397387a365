import csv
import dataclasses
import hashlib
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.classes import IGNORE, Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.confusion import score_of
from lanseg.data.dataset import Sample
from lanseg.data.formats import open_dataset
from lanseg.evaluation.evaluator import Evaluator
from lanseg.evaluation.names import model_names, sequences_of
from lanseg.evaluation.review import Row, Scored, write_review
from lanseg.evaluation.score import evaluate
from lanseg.report.diagnosis import SUSPECT_LABEL, causes, diagnose
from lanseg.report.eval_page import FILES
from lanseg.system.errors import LansegError
from lanseg.system.results import OutFolder
from tests.browser import MARKUP, browser, page  # noqa: F401
from tests.evaluation.frames import LEFT, RIGHT, drawn, labelled
from tests.predict.models import LANE, road, save, trained_run, write_dataset, write_run

BOTH = drawn(LEFT, RIGHT)


def diagnosed(*arguments, **options):
    frame = labelled(*arguments, classes=Classes.from_names(["background", "solid", "dashed"]), **options)
    return diagnose(frame.prediction.image, frame.truth, frame.mask, frame.prediction.confidence)


def rows_of(folder):
    with (folder / "images.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("truth", "predicted", "cause"),
    [
        (BOTH, drawn(LEFT), "missed"),
        (BOTH, BOTH * (np.arange(360) > 260)[:, None].astype(np.uint8), "missed"),
        (drawn(LEFT), BOTH, "extra"),
        (BOTH, np.roll(BOTH, 20, axis=1), "shifted"),
        (BOTH, drawn(LEFT) + drawn(RIGHT, value=2), "wrong class"),
        (BOTH, drawn(LEFT, RIGHT, width=0.016), ""),
        (drawn(), drawn(), ""),
        (drawn(), drawn(np.array([[0.5, 0.9], [0.5, 0.9]]), width=0.006), ""),
        (np.where(np.arange(640) > 320, IGNORE, BOTH).astype(np.uint8), BOTH, ""),
    ],
)
def test_a_models_errors_are_named(truth, predicted, cause):
    assert causes([diagnosed(BOTH, BOTH)] * 5 + [diagnosed(truth, predicted)])[-1] == cause


@pytest.mark.parametrize("label", [drawn(), drawn(LEFT), np.roll(BOTH, 20, axis=1), np.roll(BOTH, 70, axis=1)[:, ::-1]])
def test_a_label_is_suspect_only_if_a_good_model_is_confident_of_real_paint(label):
    good, odd = [diagnosed(BOTH, BOTH)] * 5, diagnosed(label, BOTH, paint=BOTH)
    assert causes([*good, odd])[-1] == SUSPECT_LABEL
    assert causes([*good, diagnosed(label, BOTH, paint=BOTH, confidence=0.7)])[-1] != SUSPECT_LABEL
    assert causes([*good, diagnosed(label, BOTH, paint=label)])[-1] != SUSPECT_LABEL
    assert SUSPECT_LABEL not in causes([*good, *[odd] * 9])


def test_half_a_line_missing_is_worse_than_a_thin_line_slightly_off():
    thin = drawn(LEFT, RIGHT, width=0.004)
    off, short = np.roll(thin, 2, axis=1), thin * (np.arange(360) > 260)[:, None].astype(np.uint8)
    assert (thin & off).sum() / (thin | off).sum() < short.sum() / thin.sum()
    assert diagnosed(thin, short).error > 1.5 * diagnosed(thin, off).error


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([1, 2, 7, 64, 1300, 2700]))
def test_the_error_of_any_masks_is_a_fraction_and_0_for_equal_ones(seed, height, width):
    random = np.random.default_rng(seed)
    truth, mask = (
        random.choice(values, (height, width)).astype(np.uint8) for values in ([0, 0, 1, 2, IGNORE], [0, 1, 2])
    )
    image = np.zeros((height, width, 3), np.uint8)
    assert 0 <= diagnose(image, truth, mask).error <= 1 + 1e-9
    assert diagnose(image, mask, mask).error == 0


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/0.png a/1.png b/0.png b/0.png#2", "a/* a/* b/0 b/0"),
        ("clip1_001.jpg clip1_002.jpg clip2_001.jpg", "clip1_* clip1_* clip2_*"),
        ("d_10_cam5.jpg d_11_cam5.jpg", "d_*_cam5 d_*_cam5"),
        ("f_1_jpg.rf.a9c.jpg f_2_jpg.rf.77b.jpg", "f_* f_*"),
        ("face0001.jpg face0002.jpg", "face* face*"),
        ("bridge.jpg tunnel.jpg", "bridge tunnel"),
        ("0a0a0b1a-7c39d841.jpg 0a1a0b1a-7c39d842.jpg", "0a0a0b1a-7c39d841 0a1a0b1a-7c39d842"),
        ("9f8e7d6c_01.jpg 9f8e7d6c_02.jpg 9f8e7d5c_01.jpg", "9f8e7d6c_* 9f8e7d6c_* 9f8e7d5c_01"),
        ("1494452381594376146.jpg 1494452391594376146.jpg 8237498237412093841.jpg", "* * 8237498237412093841"),
    ],
)
def test_sequences_are_found_in_names(names, expected):
    assert sequences(names.split()) == expected.split()
    assert sequences(names.split(), group="drive")[0] == "drive"


def sequences(names, group=""):
    return sequences_of(labelled(BOTH, BOTH).dataset, [Sample(name, name, group=group) for name in names])


def test_frames_named_by_a_hash_are_each_their_own_sequence():
    digests = [hashlib.sha256(bytes([number])).hexdigest() for number in range(250)]
    for names in (digests, [each[:8] for each in digests], [str(uuid.UUID(each[:32])) for each in digests]):
        assert sequences([f"{name}.jpg" for name in names]) == names


def reviewed(frames, classes=LANE):
    evaluator = Evaluator(frames[0].dataset, classes, review=True)
    counts, by_name = list(map(evaluator.count, frames)), {frame.sample.name: frame for frame in frames}
    scorer = SimpleNamespace(
        predictor=SimpleNamespace(paths=[Path(MARKUP)]),
        pictures=lambda _, samples: [evaluator.picture(by_name.get(each.name, frames[0])) for each in samples],
    )
    total, rows = evaluator.total(counts), [Row.of(each, None) for each in counts]
    return Scored(scorer, evaluator, [frame.sample for frame in frames], total, evaluator.result([total]), rows)


def test_the_frames_tallies_add_up_to_the_sets_scores():
    classes = Classes.from_names(["background", "solid", "dashed", "absent"])
    truth = drawn(LEFT) + drawn(RIGHT, value=2)
    masks = drawn(LEFT), truth, drawn(), np.roll(truth, 1, axis=1)
    scored = reviewed([labelled(truth, mask, classes=classes) for mask in masks], classes)
    for key in ("foreground_miou", "lane_f1"):
        assert score_of(scored.tallies(key).sum(axis=0)) == pytest.approx(scored.result.scores[key])
    assert scored.total.bands[:, 1].sum() == 4 * np.count_nonzero(truth) and not scored.total.bands[:8].any()


@pytest.fixture
def spoiled(tmp_path):
    data = write_dataset(tmp_path / "data", [("train", 5), ("val", 1)])
    save(data / "masks/train/3.png", np.roll(road(3)[1], 15, axis=1))
    save(data / "images/train/empty.png", np.full((144, 256, 3), 70, np.uint8))
    save(data / "masks/train/empty.png", np.zeros((144, 256), np.uint8))
    return data


@pytest.mark.slow
def test_a_spoiled_label_comes_first_and_an_empty_road_is_not_bad(spoiled, tmp_path, capsys):
    assert main(f"eval --weights {trained_run()} --data {spoiled} --split all --out {tmp_path / 'out'}".split()) == 0
    assert "1 of 7 frames are bad" in capsys.readouterr().err
    first, *rest = rows_of(tmp_path / "out")
    assert (first["name"], first["cause"], first["difference"]) == ("images/train/3.png", SUSPECT_LABEL, "shifted")
    assert [row["cause"] for row in rest] == [""] * 6
    assert [rest[-1][key] for key in ("name", "score", "iou")] == ["images/train/empty.png", "1.0", "1.0"]
    assert [row["score"] for row in rest] == sorted(row["score"] for row in rest)


@pytest.mark.slow
def test_only_its_own_unedited_files_are_replaced_and_they_are_not_data(spoiled):
    def samples():
        dataset = open_dataset(DataConfig(path=str(spoiled)))
        return dataset.format, dataset.classes, dataset.train, dataset.val

    before = samples()
    for split, count in (("all", 7), ("val", 1)):
        evaluate(trained_run(), spoiled, split=split, out=spoiled)
        assert len(rows_of(spoiled)) == count and samples() == before
    mine = (spoiled / "images.csv").read_text() + "checked\n"
    (spoiled / "images.csv").write_text(mine)
    (spoiled / "other").mkdir()
    (spoiled / "other/eval.html").write_text(mine)
    for out in (spoiled, spoiled / "other", spoiled / "images.csv", spoiled / "images.csv/below"):
        with pytest.raises(LansegError, match=r"would be overwritten|is a file"):
            evaluate("a model that is never loaded", spoiled, out=out)
    assert (spoiled / "images.csv").read_text() == (spoiled / "other/eval.html").read_text() == mine


@pytest.mark.slow
def test_names_stay_text_and_the_page_fits_a_phone(tmp_path, page):  # noqa: F811
    classes, names = (
        Classes.from_names(["background", MARKUP]).with_kinds({MARKUP: "line"}),
        [f"{MARKUP}\udcff.png", '=1+1,"x"\n.png'],
    )
    scored = reviewed([labelled(BOTH, drawn(LEFT), classes=classes, name=name) for name in names], classes)
    write_review(OutFolder(tmp_path, FILES), scored, MARKUP, [MARKUP])
    assert [row["name"] for row in rows_of(tmp_path)] == [f"{MARKUP}\\udcff.png", f"'{names[1]}"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "eval.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 8
    assert page.locator("#worst figcaption").last.inner_text() == "lanes: 1 found, 1 missed"
    for part in ("h1", "#notes", "#classes", "#confusion", "#worst"):
        assert MARKUP in page.inner_text(part)


@pytest.mark.slow
def test_the_page_does_not_grow_with_the_set(tmp_path):
    scored, sizes = reviewed([labelled(BOTH, drawn(LEFT))]), []
    for count in (100, 10_000):
        samples = [Sample(f"{index}/0.png", "") for index in range(count)]
        many = dataclasses.replace(scored, samples=samples, rows=scored.rows * count)
        write_review(OutFolder(tmp_path, FILES), many, "frames", [])
        sizes.append((tmp_path / "eval.html").stat().st_size)
        assert len(rows_of(tmp_path)) == count
    assert sizes[1] < sizes[0] + 400


@pytest.mark.slow
def test_images_outside_the_data_set_keep_only_the_folders_that_tell_them_apart(tmp_path):
    folders = [write_dataset(tmp_path / "client" / name, [("val", 1)]) for name in ("day", "night")]
    (data := tmp_path / "client" / "lists").mkdir()
    (data / "val.txt").write_text("".join(f"{each}/images/val/0.png {each}/masks/val/0.png\n" for each in folders))
    run = write_run(tmp_path / "client" / "run")
    evaluate(run / "best", data / "val.txt", out=tmp_path / "out")
    assert sorted(row["name"] for row in rows_of(tmp_path / "out")) == [
        "day/images/val/0.png",
        "night/images/val/0.png",
    ]
    texts = [(tmp_path / "out" / name).read_text() for name in FILES]
    assert "<h1>run/best</h1>" in texts[0] and not any("client/" in text for text in texts)


def test_models_are_named_from_their_run_on():
    paths = ["runs/a", "/home/me/x/run", "/home/me/y/run/checkpoints/step-000000002", "../me/lanes.onnx"]
    assert model_names(list(map(Path, paths))) == ["runs/a", "x/run", "y/run/checkpoints/step-000000002", "lanes.onnx"]


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != ".lanseg-results"}


@pytest.mark.parametrize("moves", range(4))
def test_a_command_that_is_stopped_leaves_both_old_files(tmp_path, monkeypatch, moves):
    OutFolder(tmp_path, FILES).write(["old page", "old table"])
    done, replace = [], Path.replace

    def stopped(source, target):
        done.append(source)
        assert len({text[:3] for name, text in contents_now().items()}) <= 1
        if len(done) == moves + 1:
            raise KeyboardInterrupt
        return replace(source, target)

    def contents_now():
        return {name: (tmp_path / name).read_text() for name in FILES if (tmp_path / name).exists()}

    monkeypatch.setattr(Path, "replace", stopped)
    with pytest.raises(KeyboardInterrupt):
        OutFolder(tmp_path, FILES).write(["new page", "new table"])
    assert contents(tmp_path) == {"eval.html": "old page", "images.csv": "old table"}


def test_commands_side_by_side_both_keep_their_files_and_a_killed_ones_are_cleared(tmp_path):
    (tmp_path / ".partial-0123").mkdir()
    (tmp_path / ".partial-0123.lock").touch()
    first, second = OutFolder(tmp_path, FILES), OutFolder(tmp_path, FILES)
    first.write(["a", "b"])
    assert second.write(["c", "d"]) == [tmp_path / "eval_2.html", tmp_path / "images_2.csv"]
    OutFolder(tmp_path, FILES).write(["e", "f"])
    assert contents(tmp_path) == {"eval.html": "e", "images.csv": "f", "eval_2.html": "c", "images_2.csv": "d"}
