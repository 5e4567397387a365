import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanseg.classes import IGNORE, Classes
from lanseg.cli import main
from lanseg.config.data import DataConfig
from lanseg.data.dataset import Sample
from lanseg.data.formats import open_dataset
from lanseg.evaluation.evaluator import Scope
from lanseg.evaluation.out_folder import OutFolder
from lanseg.evaluation.review.diagnosis import SUSPECT_LABEL, causes, diagnose
from lanseg.evaluation.review.files import write_review
from lanseg.evaluation.review.rows import Lowest, Review, foreground_miou, lane_f1
from lanseg.evaluation.review.sequences import sequences_of
from lanseg.evaluation.score import evaluate
from lanseg.system.errors import LansegError
from tests.browser import MARKUP, browser, page  # noqa: F401
from tests.evaluation.frames import LEFT, RIGHT, drawn, labelled
from tests.predict.models import LANE, road, save, trained_run, write_dataset

BOTH = drawn(LEFT, RIGHT)


def diagnosed(*arguments, **options):
    frame = labelled(*arguments, **options)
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
def test_a_label_is_suspect_only_if_a_good_model_is_sure_of_real_paint(label):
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
def test_the_error_of_any_masks_is_a_share_and_0_for_equal_ones(seed, height, width):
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
        ("a/0.png a/1.png b/0.png b/0.png#2", "a/* a/* b/* b/*"),
        ("clip1_001.jpg clip1_002.jpg clip2_001.jpg", "clip1_* clip1_* clip2_*"),
        ("d_10_cam5.jpg d_11_cam5.jpg", "d_*_cam5 d_*_cam5"),
        ("f_1_jpg.rf.a9c.jpg f_2_jpg.rf.77b.jpg", "f_* f_*"),
        ("bridge.jpg tunnel.jpg", "bridge tunnel"),
    ],
)
def test_sequences_are_found_in_names(names, expected):
    assert sequences_of([Sample(name, name) for name in names.split()]) == expected.split()
    assert sequences_of([Sample(name, name, group="drive") for name in names.split()])[0] == "drive"


def reviewed(frames, classes=LANE):
    total, worst = Review(Scope(classes)), Lowest(2)
    for frame in frames:
        part = Review(total.scope)
        part.add(frame)
        total.merge(part)
        worst.offer(part.rows[0].diagnosis.score(), [(frame, part)])
    return total, [frame for (frame,) in worst.frames()]


def test_the_frames_tallies_add_up_to_the_sets_scores_and_only_the_worst_are_kept():
    classes = Classes.from_names(["background", "solid", "dashed", "absent"])
    truth = drawn(LEFT) + drawn(RIGHT, value=2)
    masks = {"a": drawn(LEFT), "b": truth, "c": drawn(), "d": np.roll(truth, 1, axis=1)}
    total, worst = reviewed(
        [labelled(truth, mask, classes=classes, name=name) for name, mask in masks.items()], classes
    )
    tally, scores = sum(row.tally for row in total.rows), total.result().scores
    assert [foreground_miou(tally), lane_f1(tally)] == pytest.approx([scores["foreground_miou"], scores["lane_f1"]])
    assert [frame.name for frame in worst] == ["c", "a"]
    assert total.bands[:, 1].sum() == 4 * np.count_nonzero(truth) and not total.bands[:8].any()


@pytest.fixture
def spoiled(tmp_path):
    data = write_dataset(tmp_path / "data", [("train", 5), ("val", 1)])
    save(data / "masks/train/3.png", np.roll(road(3)[1], 15, axis=1))
    save(data / "images/train/empty.png", np.full((144, 256, 3), 70, np.uint8))
    save(data / "masks/train/empty.png", np.zeros((144, 256), np.uint8))
    return data


def test_a_spoiled_label_comes_first_and_an_empty_road_is_not_bad(spoiled, tmp_path, capsys):
    assert main(f"eval --weights {trained_run()} --data {spoiled} --split all --out {tmp_path / 'out'}".split()) == 0
    assert "1 of 7 frames are bad" in capsys.readouterr().err
    first, *rest = rows_of(tmp_path / "out")
    assert (first["name"], first["cause"], first["difference"]) == ("images/train/3.png", SUSPECT_LABEL, "shifted")
    assert [row["cause"] for row in rest] == [""] * 6
    assert [rest[-1][key] for key in ("name", "score", "iou")] == ["images/train/empty.png", "1.0", "1.0"]
    assert [row["score"] for row in rest] == sorted(row["score"] for row in rest)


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


def test_names_stay_text_and_the_page_fits_a_phone(tmp_path, page):  # noqa: F811
    classes, names = Classes.from_names(["background", MARKUP]), [f"{MARKUP}\udcff.png", '=1+1,"x"\n.png']
    total, worst = reviewed([labelled(BOTH, drawn(LEFT), classes=classes, name=name) for name in names], classes)
    write_review(OutFolder(tmp_path, []), total, worst, MARKUP, MARKUP, [MARKUP])
    assert [row["name"] for row in rows_of(tmp_path)] == [f"{MARKUP}\\udcff.png", f"'{names[1]}"]
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "eval.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    for part in ("h1", "#notes", "#classes", "#confusion", "#worst"):
        assert MARKUP in page.inner_text(part)


def test_the_page_does_not_grow_with_the_set(tmp_path):
    total, worst = reviewed([labelled(BOTH, drawn(LEFT), name="0/0.png")])
    sizes = []
    for count in (100, 10_000):
        total.rows = [total.rows[0]._replace(sample=Sample(f"{index}/0.png", "")) for index in range(count)]
        write_review(OutFolder(tmp_path, []), total, worst, "run", "frames", [])
        sizes.append((tmp_path / "eval.html").stat().st_size)
        assert len(rows_of(tmp_path)) == count
    assert sizes[1] < sizes[0] + 200
