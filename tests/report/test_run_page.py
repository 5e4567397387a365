# ruff: noqa: F811 (the fixture `page` is imported)
import json
import re
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lanseg
from lanseg.checkpoint import IMAGENET, Metadata
from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.config.schema import Config
from lanseg.geometry import Geometry
from lanseg.report.history import MAX_POINTS, Series, read_history, smoothed
from lanseg.report.panels import Frame
from lanseg.report.run_page import MAX_SLIDES, split_charts, timeline, write_preview, write_report
from tests.browser import MARKUP, browser, page  # noqa: F401

NAMES = ["background", MARKUP, r"_$\frac{$ $title 车道", "absent"]
METADATA = Metadata(
    config=Config(data=DataConfig(images=f"</pre>{MARKUP}")),
    classes=Classes.from_names(NAMES),
    geometry=Geometry(size=(64, 32), frame=(64, 32)),
    normalisation=IMAGENET,
)
CONFUSION = np.array([[900, 10, 0, 0], [20, 60, 20, 0], [0, 10, 30, 0], [0, 0, 0, 0]])

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.slow]


def frame(rows_found):
    truth, predicted = np.ones((32, 64), np.uint8), np.zeros((32, 64), np.uint8)
    predicted[:rows_found] = 1
    return Frame(f"{MARKUP}\udcff.jpg", np.full((32, 64, 3), 90, np.uint8), truth, predicted, rows_found / 32)


def write_log(run, steps, validate_every):
    with (run / "metrics.jsonl").open("w") as log:
        for step in range(1, steps + 1):
            row = {"step": step, "samples": 4 * step, "seconds": step, "loss": 1 / step if step != 3 else None, "lr": 1}
            if step % validate_every == 0:
                score = 0.8 if step == 2 * validate_every else 0.4
                iou = dict(zip(NAMES, (0.9, score, score, None), strict=True))
                row["val"] = {"miou": score, "foreground_miou": score, "iou": iou}
            log.write(json.dumps(row) + "\n")
        log.write('{"step": ')


def report(run, confusion=CONFUSION, worst=()):
    write_report(
        run,
        metadata=METADATA,
        confusion=confusion,
        worst=worst,
        facts={MARKUP: MARKUP},
        best_by="foreground_miou",
        best_step=20,
    )
    return run / "report.html"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    write_log(run, 30, validate_every=10)
    for step in (10, 20, 30):
        write_preview(run, step, [frame(step)], METADATA.classes)
    return report(run, worst=[frame(4), frame(8)])


def test_the_slider_shows_each_steps_prediction(page, finished):
    page.goto(finished.as_uri())
    seen = {}
    for key in ("End", "ArrowLeft", "Home"):
        page.locator("#slider").press(key)
        seen[page.inner_text("#step")] = page.locator("#slides img:visible").get_attribute("src")
    assert list(seen) == ["step 30", "step 20", "step 10"]
    assert len(set(seen.values())) == 3


def test_the_page_has_the_scores_and_names_stay_text(page, finished):
    page.goto(finished.as_uri())
    rows = [row.split("\t") for row in page.locator("#classes tbody tr").all_inner_texts()]
    assert [row[:2] for row in rows] == [
        list(each) for each in zip(NAMES, ("0.968", "0.500", "0.500", "n/a"), strict=True)
    ]
    assert page.locator("#confusion tbody tr").nth(1).locator("td").all_inner_texts() == ["20", "60", "20"]
    assert "0.800\nbest foreground mIoU, at step 20" in page.inner_text("#headlines")
    assert page.locator("#worst h3").first.inner_text() == f"IoU 0.125 {MARKUP}\ufffd.jpg · missed"
    assert page.inner_text("#run").count(MARKUP) == 2
    assert "Label more frames. The validation score has fallen from 0.800 to 0.500" in page.inner_text("#next")
    assert lanseg.__version__ in page.inner_text("#run")
    assert f"</pre>{MARKUP}" in page.inner_text("#config")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (3 + 4 + 2 * 3)


def test_the_page_fits_a_phone(page, finished):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(finished.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#curves img").first.bounding_box()["width"] > 300


def test_a_page_from_before_the_first_validation_works(page, tmp_path):
    page.goto(report(tmp_path, confusion=None).as_uri())
    assert page.get_by_text("No validation yet.").count() == 3


@pytest.mark.parametrize("steps", [1, 5])
def test_curves_are_drawn_before_any_validation(tmp_path, steps):
    write_log(tmp_path, steps, validate_every=99)
    assert "No validation yet." in report(tmp_path, confusion=None).read_text(encoding="utf-8")
    charts = split_charts(np.asarray(Image.open(tmp_path / "curves.png")))
    has_curve = [bool((chart == (37, 99, 235)).all(axis=2).any()) for chart in charts.values()]
    assert has_curve == [True, False, False, True]


def test_a_resumed_run_shows_its_best_score_before_it_validates_again(tmp_path):
    write_log(tmp_path, 30, validate_every=10)
    text = report(tmp_path, confusion=None).read_text(encoding="utf-8")
    assert "<b>0.800</b>" in text
    assert "No validation yet." not in text


def test_hundreds_of_previews_give_a_bounded_slider_from_first_to_last(tmp_path):
    write_preview(tmp_path, 1, [frame(1)], METADATA.classes)
    ((_, first),) = timeline(tmp_path)
    for step in range(2, 501):
        shutil.copy(first, first.with_name(f"step-{step:06d}.jpg"))
    steps = [int(step) for step in re.findall(r'alt="step (\d+)"', report(tmp_path).read_text(encoding="utf-8"))]
    assert (len(set(steps)), steps[0], steps[-1]) == (MAX_SLIDES, 1, 500)
    assert steps == sorted(steps)


def test_a_long_log_is_read_in_bounded_memory(tmp_path):
    write_log(tmp_path, 20_000, validate_every=1000)
    tracemalloc.start()
    history = read_history(tmp_path / "metrics.jsonl", best_step=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "metrics.jsonl").stat().st_size / 2
    assert (history.last["step"], history.best["step"]) == (20_000, 2000)


@given(st.integers(1, 5000))
def test_a_thinned_series_stays_on_its_curve(count):
    series = Series()
    for step in range(count):
        series.add(step, 3.0 * step + 1)
    steps, values = series.points()
    assert min(count, MAX_POINTS // 2) <= len(steps) <= MAX_POINTS
    np.testing.assert_allclose(values, 3 * steps + 1)
    assert steps[-1] >= 0.99 * (count - 1)


def test_smoothing_removes_noise_without_lag():
    trend = np.linspace(2, 1, 800)
    noisy = trend + np.random.default_rng(0).normal(0, 0.2, 800)
    assert np.std(smoothed(noisy) - trend) < 0.05
    np.testing.assert_allclose(smoothed(trend)[:-20], trend[:-20])
