"""A video's events file and report, from the command to a real browser."""

import csv
import gc
import itertools
import math
import re
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from lanseg.cli import main
from lanseg.lanes import Event, Road
from lanseg.predict.predictor import Predictor
from lanseg.report import drive
from lanseg.report.drive import DriveReport, Events, read_summary
from lanseg.system.errors import LansegError
from tests.browser import browser  # noqa: F401
from tests.predict.models import road, save
from tests.predict.videos import steered, typed_model, write_video

NAME = "día #1 %41?&'\"<img src=x onerror=alert(1)>--><!--$title"
# At 10 frames a second: out to the left and back, a change to the right, and 3 s with no lines.
PLACES = [*[0] * 10, *(-1.3 * np.sin(np.linspace(0, np.pi, 40)) ** 2), *np.linspace(0, 3.6, 40), *[3.6] * 10]
PLACES += [None] * 30


def infer(*words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lanseg.predict.predictor.load_backends", lambda *_: [typed_model()])
        return main(["infer", *map(str, words)])


def rows_of(file):
    return list(csv.reader(file.read_text().splitlines()))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Of two drives, and moved since."""
    folder = tmp_path_factory.mktemp("private")
    (folder / "in/day 1").mkdir(parents=True)
    write_video(folder / "in/day 1" / f"{NAME}.mp4", list(steered(PLACES)), 10, pixels="yuv444p")
    write_video(folder / "in/straight.mp4", list(steered([0.36] * 5)), 10)
    assert infer(folder / "in", "--lane-width", 3.6, "--out", folder / "out") == 0
    return (folder / "out").rename(folder / "moved")


@pytest.mark.slow
def test_the_events_file_lists_each_event_once_with_the_line_crossed(results):
    head, *rows = rows_of(results / "events/day 1" / f"{NAME}.csv")
    assert [head] == rows_of(results / "events/straight.csv") == [["event", "start", "end", "side", "style", "color"]]
    assert [[row[0], *row[3:]] for row in rows] == [
        ["departure", "left", "solid", "yellow"],
        ["lane_change", "right", "dashed", "white"],
        ["no_lane", "", "", ""],
    ]
    times = [float(time) for row in rows for time in row[1:3]]
    assert times == pytest.approx([2.2, 3.7, 6, 7.9, 9.9, 12.9], abs=0.35)


@pytest.mark.slow
def test_no_result_has_an_absolute_path(results):
    assert not [file for file in results.rglob("*") if file.is_file() and b"private" in file.read_bytes()]


def test_a_narrower_car_does_not_reach_the_line(tmp_path):
    clip = write_video(tmp_path / "a.mp4", list(steered([-1.1] * 4)), 10, pixels="yuv444p")
    for width, events in ((1.8, ["departure"]), (1.0, [])):
        assert infer(clip, "--car-width", width, "--outputs", "events", "--out", tmp_path) == 0
        assert [row[0] for row in rows_of(tmp_path / "events/a.csv")[1:]] == events


@pytest.mark.parametrize("width", [0, -1, 180, math.nan, math.inf, "1.8", True, 3.0])
def test_a_car_width_that_cannot_be_is_refused(width):
    with pytest.raises(LansegError, match="car's width must be in metres"):
        Predictor(car_width=width, lane_width=3.0)


def test_outputs_that_were_left_out_cost_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Events, "add", None)
    monkeypatch.setattr(DriveReport, "add", None)
    clip = write_video(tmp_path / "a.mp4", list(steered([0] * 2)))
    assert infer(clip, "--outputs", "lanes", "--out", tmp_path / "out") == 0
    assert [file.name for file in tmp_path.glob("out/[!.]*")] == ["lanes"]


def test_inputs_that_have_none_of_the_outputs_are_skipped_or_refused(tmp_path, capsys):
    photo, clip = save(tmp_path / "a.png", road(1)[0]), write_video(tmp_path / "b.mp4", [road(1)[0]])
    assert infer(photo, clip, "--outputs", "events,report", "--out", tmp_path / "out") == 0
    assert "Skipped the images (1)" in capsys.readouterr().err
    for source, outputs, advice in ((photo, "events", "masks"), (clip, "masks", "events")):
        assert infer(source, "--outputs", outputs, "--out", tmp_path / "out") == 2
        assert advice in capsys.readouterr().err


@pytest.mark.slow
def test_the_default_command_imports_nothing_heavy(tmp_path):
    program = "import sys; from lanseg.cli import main; main(); sys.exit('matplotlib' in sys.modules)"
    words = ["infer", write_video(tmp_path / "a.mp4", [road(1)[0]] * 2), "--out", tmp_path]
    subprocess.run([sys.executable, "-c", program, *words], check=True)
    assert (tmp_path / "reports/a.html").is_file()


def test_events_are_told_apart_and_start_within_their_segment():
    events, lost = Events(), Event("no_lane", 11, 12)
    crossing = Event("departure", 11, 11, "left")
    for time, event in [(10, Event("no_lane", 2, 10)), (10.5, None), (11, crossing), (12, lost), (13, lost)]:
        events.add(time, event)
    assert events.all == [Event("no_lane", 10, 10), crossing, lost]


def report_of(roads, rate):
    report, picture = DriveReport("made-up.mp4", 1 / rate), road(0)[0]
    for number, each in enumerate(roads):
        report.add(number / rate, each, lambda: picture)
    return report


@pytest.mark.parametrize(("in_metres", "deviation"), [(True, "0.20 m"), (False, "5.0%")])
def test_the_summary_leaves_lane_changes_out_of_the_deviation(tmp_path, in_metres, deviation):
    def at(offset, event=None):
        return Road(offset=offset, offset_m=4 * offset if in_metres else None, in_metres=in_metres, event=event)

    change = [at(0.2)] * 15 + [at(0.4, Event("lane_change", 31.5, 33.4, "right"))] * 20 + [at(-0.2)] * 15
    roads = [at(0.05), at(-0.05)] * 150 + change + [Road(in_metres=in_metres)] * 50
    (file := tmp_path / "a.html").write_text(report_of(roads, 10).page("a", None), "utf-8")
    assert list(read_summary(file).figures().values()) == ["0:40", "87.5%", "94.3%", deviation, "1", "0"]


def long_drive(seconds, rate):
    """A departure in every 15 s."""
    for time in (number / rate for number in range(seconds * rate)):
        event = Event("departure", time // 15 * 15 + 5, time, "left", "solid") if 5 <= time % 15 < 7 else None
        yield Road(offset=-0.3 if event else 0.1 * math.sin(time), event=event)


@pytest.mark.slow
def test_memory_and_the_page_stop_growing(monkeypatch):
    monkeypatch.setattr(drive, "MAX_POINTS", 200)
    monkeypatch.setattr(drive, "MAX_LISTED_EVENTS", 2)
    held, pages = [], []
    for seconds in (40, 400):
        tracemalloc.start()
        report = report_of(long_drive(seconds, 25), 25)
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        pages.append(report.page("a", None))
    assert held[1] - held[0] < 15_000 and len(pages[1]) - len(pages[0]) < 2000 and "first 2 of 27" in pages[1]


@pytest.fixture(params=[1280, 360])
def tab(browser, request):  # noqa: F811
    """It fails the test if the page complains, is wider than the screen or asks the network for anything."""
    is_phone, trouble = request.param < 500, []
    viewport = {"width": request.param, "height": 740}
    tab = browser.new_page(offline=True, viewport=viewport, is_mobile=is_phone, has_touch=is_phone)
    tab.press_at = tab.touchscreen.tap if is_phone else tab.mouse.click
    for event in ("pageerror", "dialog"):
        tab.on(event, lambda what: trouble.append(what))
    tab.on("console", lambda message: "ERR_FILE_NOT_FOUND" in message.text or trouble.append(message))
    tab.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or trouble.append(sent))
    yield tab
    assert not trouble and tab.evaluate("document.documentElement.scrollWidth") == request.param
    tab.close()


def click_chart(tab, chart, fraction):
    """Returns the column. The axis has margins of 46 and 6 pixels."""
    tab.locator(chart).scroll_into_view_if_needed()
    box = tab.locator(chart).bounding_box()
    tab.press_at(x := box["x"] + 46 + fraction * (box["width"] - 52), box["y"] + 60)
    return x


def wait_until(tab, condition):
    """Playwright's own wait needs `eval`, which the page forbids."""
    for tries in itertools.count():
        if tab.evaluate(condition):
            return
        assert tries < 400, condition
        tab.wait_for_timeout(50)


@pytest.mark.slow
def test_clicks_seek_the_video_and_the_cursor_follows_it(tab, results):
    def cursor():
        return tab.locator("#whole span").bounding_box()["x"]

    tab.goto((results / "index.html").as_uri())
    assert "not a safety system" in tab.inner_text("header") and tab.locator("tbody tr").count() == 2
    tab.get_by_role("link", name=NAME).click()
    wait_until(tab, "document.querySelector('video')?.readyState > 1")
    assert tab.inner_text("h1") == f"day 1/{NAME}" and "not a safety system" in tab.inner_text("header")
    assert tab.evaluate("video.duration") == pytest.approx(13, abs=0.11)

    x = click_chart(tab, "#whole", 3 / 13)
    wait_until(tab, "Math.abs(video.currentTime - 3) < 0.1 && !video.seeking")
    assert cursor() == pytest.approx(x, abs=3) and re.search(r"1\.[23]\d m left", tab.inner_text("output"))

    assert tab.evaluate("[...document.images].map((image) => image.naturalWidth)") == [192] * 3
    start = rows_of(results / "events/day 1" / f"{NAME}.csv")[2][1]
    tab.get_by_role("button", name="Lane change, right").click()
    wait_until(tab, f"video.currentTime == {start} && !video.seeking && video.getBoundingClientRect().top >= -1")
    before = cursor()
    tab.evaluate("video.play()")
    wait_until(tab, f"video.currentTime > {start} + 1")
    assert cursor() > before + 10

    tab.select_option("select", "solid")
    [shown] = tab.locator(".event:visible").all_inner_texts()
    assert "Departure, left" in shown and "solid yellow line" in shown


@pytest.mark.slow
def test_a_page_that_was_moved_alone_says_so_and_still_works(tab, results, tmp_path):
    tab.goto((tmp_path / shutil.copy(results / "reports/straight.html", tmp_path)).as_uri())
    tab.get_by_text("Cannot play").wait_for()
    click_chart(tab, "#whole", 0.5)
    assert re.search(r"0\.3\d m right", tab.inner_text("output"))


@pytest.fixture(scope="module")
def two_hours(tmp_path_factory):
    file = tmp_path_factory.mktemp("long") / "a.html"
    file.write_text(report_of(long_drive(7200, 25), 25).page("a", None), "utf-8")
    return file


@pytest.mark.slow
def test_two_hours_make_a_small_page_with_a_chart_of_one_minute(tab, two_hours):
    tab.goto(two_hours.as_uri())
    assert two_hours.stat().st_size < 1_500_000 and tab.locator(".event").count() == 480
    assert not tab.locator("video").count() and "There is no video" in tab.inner_text("#player")
    tab.locator(".event").nth(240).click()
    assert tab.inner_text("output").startswith("1:00:05")
    tab.wait_for_timeout(700)  # It scrolls.
    click_chart(tab, "#detail", (20 + 16.4) / 60)  # The cursor is a third of the way in.
    assert tab.inner_text("output") == "1:00:21 · 30% left"
    blue = "(c) => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((v) => v == 235).length"
    assert all(canvas.evaluate(blue) > 200 for canvas in tab.locator("canvas").all())
