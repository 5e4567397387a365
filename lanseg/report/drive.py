"""The page of one drive, and the index of several."""

from __future__ import annotations

import base64
import contextlib
import json
import os
from array import array
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import cv2
import numpy as np

from lanseg.lanes import Event, Road
from lanseg.report.markup import Html, asset, definitions, note, page, section, table, tag, text
from lanseg.system.progress import duration

MAX_POINTS = 30_000
"""The limit for the chart. A drive of two hours has a point every 0.4 s."""
MAX_LISTED_EVENTS = 1000
_THUMBNAIL_PIXELS, _THUMBNAIL_QUALITY = 192, 40
_MAX_FRAME_SECONDS = 2.0
"""A longer wait for a frame is a break in the recording."""
_STEERING_SECONDS = 2.0
"""For this long before and after a lane change, the car is off centre on purpose."""
_DISCLAIMER = "For analysis only. This is not a safety system: it can miss events, and report false ones."
_KINDS = {"lane_change": "Lane change", "departure": "Departure", "no_lane": "No lane"}
_FIGURES = ("Length", "Frames with a lane", "Time in lane", "Lateral position SD", "Lane changes", "Departures")
_SUMMARY_START, _SUMMARY_END = "<!-- lanseg drive ", " -->\n"


class Events:
    """Collects a video's events. Each frame gives the event in progress, as far as it is known."""

    def __init__(self) -> None:
        self.all: list[Event] = []
        self.in_progress: Event | None = None
        self._first_time: float | None = None

    def add(self, time: float, event: Event | None) -> bool:
        """Returns whether an event begins."""
        self._first_time = time if self._first_time is None else self._first_time
        before, self.in_progress = self.in_progress, event
        if event is None:
            return False
        # The lane can be lost in the very frame in which a crossing starts.
        continues = before and before.start == event.start and (before.kind == "no_lane") == (event.kind == "no_lane")
        if continues:
            self.all.pop()
        # It may have begun in a live recording's previous segment.
        self.all.append(event._replace(start=max(event.start, self._first_time), end=max(event.end, self._first_time)))
        return not continues


class Summary(NamedTuple):
    source: str
    seconds: float
    seconds_with_lane: float
    seconds_in_lane: float
    frames: int
    frames_with_lane: int
    deviation: float | None
    in_metres: bool
    lane_changes: int
    departures: int

    def figures(self) -> dict[str, str]:
        if self.deviation is None:
            deviation = "n/a"
        else:
            deviation = f"{self.deviation:.2f} m" if self.in_metres else f"{self.deviation:.1%}"
        with_lane = _percent(self.frames_with_lane, self.frames)
        in_lane = _percent(self.seconds_in_lane, self.seconds_with_lane)
        values = duration(self.seconds), with_lane, in_lane, deviation, f"{self.lane_changes:,}", f"{self.departures:,}"
        return dict(zip(_FIGURES, values, strict=True))


class DriveReport:
    """Takes a video's frames in order, and keeps only what its page shows."""

    def __init__(self, source: str, frame_seconds: float) -> None:
        """`source` is what the page calls the video. The last frame lasts `frame_seconds`."""
        self._source, self._frame_seconds = source, frame_seconds
        self._events, self._thumbnails = Events(), list[bytes]()
        self._times, self._offsets, self._spacing = array("d"), array("d"), 0.025
        self._in_metres, self._time = False, 0.0
        self.frames = self._frames_with_lane = 0
        self._seconds_with_lane = self._seconds_in_lane = 0.0

    def add(self, time: float, road: Road, picture: Callable[[], np.ndarray]) -> None:
        """`picture` is called only if an event begins."""
        if self._events.add(time, road.event) and len(self._thumbnails) < MAX_LISTED_EVENTS:
            self._thumbnails.append(_thumbnail(picture()))
        seconds = time - self._time if self.frames and time - self._time < _MAX_FRAME_SECONDS else self._frame_seconds
        self._in_metres, self._time, self.frames = road.in_metres, time, self.frames + 1
        if road.offset is not None or road.offset_m is not None:
            self._frames_with_lane += 1
            self._seconds_with_lane += seconds
            self._seconds_in_lane += 0 if road.event and road.event.side else seconds
        if not self._times or time // self._spacing > self._times[-1] // self._spacing:
            offset = road.offset_m if road.in_metres else road.offset
            self._times.append(time)
            self._offsets.append(np.nan if offset is None else offset)
            if len(self._times) > MAX_POINTS:
                self._spacing = 2 * max(self._spacing, float(np.median(np.diff(self._times))))
                self._times, self._offsets = self._times[::2], self._offsets[::2]

    def page(self, name: str, video: str | None) -> str:
        """`video` is the overlay's path from the page's folder."""
        summary, start = self._summary(), self._times[0]
        events = [event._replace(start=event.start - start, end=event.end - start) for event in self._events.all]
        times, offsets = np.array(self._times) - start, np.array(self._offsets)
        chart = {
            "seconds": summary.seconds,
            "inMetres": self._in_metres,
            "longestStep": max(_MAX_FRAME_SECONDS, 3 * float(np.median(np.diff(times, prepend=0)))),
            # Whole hundredths of a second and thousandths of the offset make short text.
            "steps": np.diff(np.rint(100 * times), prepend=0).astype(int).tolist(),
            "offsets": [None if np.isnan(each) else round(1000 * each) for each in offsets.tolist()],
            "events": [(event.kind, round(event.start, 2), round(event.end, 2)) for event in events],
        }
        place = f", from {duration(start)} into the recording" if start else ""
        whole = page(
            name,
            text(self._source + place, Html("<br>"), tag("strong", _DISCLAIMER)),
            summary.figures(),
            [_player(video, self._in_metres), _event_list(events, self._thumbnails), _definitions(summary)],
            f"const drive = {json.dumps(chart, separators=(',', ':'))};\n{asset('drive.js')}",
            style=asset("drive.css"),
            media=True,
        )
        for_index = json.dumps(summary).replace("<", r"\u003c").replace(">", r"\u003e")
        return _SUMMARY_START + for_index + _SUMMARY_END + whole

    def _summary(self) -> Summary:
        times, offsets = np.array(self._times), np.array(self._offsets)
        for event in self._events.all:
            if event.kind == "lane_change":
                first, end = times.searchsorted([event.start - _STEERING_SECONDS, event.end + _STEERING_SECONDS])
                offsets[first:end] = np.nan
        offsets, counts = offsets[~np.isnan(offsets)], Counter(event.kind for event in self._events.all)
        return Summary(
            source=self._source,
            seconds=self._time - self._times[0] + self._frame_seconds,
            seconds_with_lane=self._seconds_with_lane,
            seconds_in_lane=self._seconds_in_lane,
            frames=self.frames,
            frames_with_lane=self._frames_with_lane,
            deviation=float(offsets.std()) if len(offsets) > 1 else None,
            in_metres=self._in_metres,
            lane_changes=counts["lane_change"],
            departures=counts["departure"],
        )


def read_summary(file: Path) -> Summary | None:
    """None unless the file is a drive's page."""
    with contextlib.suppress(OSError, ValueError, TypeError), file.open(encoding="utf-8") as lines:
        if (line := lines.readline(1 << 16)).startswith(_SUMMARY_START):
            return Summary(*json.loads(line.removeprefix(_SUMMARY_START).removesuffix(_SUMMARY_END)))
    return None


def index_page(folder: str, drives: Mapping[str, Summary]) -> str:
    """The page that lists `drives`, which are by name. Their pages are in `folder`, beside the index."""
    rows = [
        [
            text(tag("a", name, href=_url(f"{folder}/{name}.html")), _source_of(name, summary)),
            *summary.figures().values(),
        ]
        for name, summary in drives.items()
    ]
    totals = {
        "Drives": f"{len(drives):,}",
        "Length": duration(sum(each.seconds for each in drives.values())),
        "Lane changes": f"{sum(each.lane_changes for each in drives.values()):,}",
        "Departures": f"{sum(each.departures for each in drives.values()):,}",
    }
    meaning = note("SD is the standard deviation, in metres or as a percentage of the lane's width.")
    listed = section("drives", "Drives", table(["Drive", *_FIGURES], rows, "prose"), meaning, wide=True)
    return page("Drives", tag("strong", _DISCLAIMER), totals, [listed], style=asset("drive.css"))


def _source_of(name: str, summary: Summary) -> str:
    return "" if summary.source.rpartition(".")[0] == name else note(summary.source)


def _player(video: str | None, in_metres: bool) -> Html:
    if video:
        missing = tag("p", f"Cannot play {video}. Move the results folder as a whole.", id="missing", hidden="hidden")
        screen = text(tag("video", src=_url(video), controls="controls", playsinline="true", preload="auto"), missing)
    else:
        screen = note("There is no video, because --outputs left out overlays.")
    unit = "in metres" if in_metres else "as a percentage of the lane's width"
    charts = (
        tag("div", tag("canvas", role="img", **{"aria-label": label}), tag("span"), id=anchor, class_="chart")
        for anchor, label in (("detail", "Offset in one minute"), ("whole", "Offset in the whole drive"))
    )
    return tag(
        "section",
        screen,
        tag("h2", "Offset", tag("output")),
        *charts,
        tag("p", *(tag("span", tag("i"), label, class_=kind) for kind, label in _KINDS.items()), class_="legend"),
        note(f"From the lane's centre, {unit}. Click the chart or an event to go to that time."),
        id="player",
    )


def _event_list(events: list[Event], thumbnails: list[bytes]) -> Html:
    if not events:
        return section("events", "Events", note("No lane change, departure or stretch with no lane was found."))
    listed = events[: len(thumbnails)]
    counts = Counter(word for event in listed for word in (event.kind, event.style))
    choices = {"event": f"All ({len(listed)})"} | {
        word: f"{label} ({counts[word]})" for word, label in (_KINDS | {"solid": "Solid line"}).items() if counts[word]
    }
    options = (tag("option", label, value=word) for word, label in choices.items())
    left_out = f"These are the first {len(listed):,} of {len(events):,}. The chart and the events file have them all."
    return section(
        "events",
        text("Events", tag("select", *options, title="Which events to list")),
        note(left_out) if len(listed) < len(events) else "",
        tag("div", *map(_event_row, listed, thumbnails), class_="list"),
    )


def _event_row(event: Event, thumbnail: bytes) -> Html:
    line = " ".join(filter(None, [event.style, event.color]))
    return tag(
        "button",
        Html(f'<img alt="" src="data:image/webp;base64,{base64.b64encode(thumbnail).decode()}">'),
        tag(
            "span",
            tag("b", _KINDS[event.kind], f", {event.side}" if event.side else ""),
            f"at {_with_tenths(event.start)}, for {event.end - event.start:.1f} s",
            text(Html("<br>"), f"{line} line") if line else "",
        ),
        value=f"{event.start:.3f}",
        class_=" ".join(filter(None, ["event", event.kind, event.style])),
    )


def _definitions(summary: Summary) -> Html:
    unit = "in metres" if summary.in_metres else "as a percentage of the lane's width. --lane-width gives metres"
    meanings = {
        "Frames with a lane": f"The car's lane was found in {summary.frames_with_lane:,} of {summary.frames:,} frames.",
        "Time in lane": f"The car was between its lines for {_with_tenths(summary.seconds_in_lane)} "
        f"of the {_with_tenths(summary.seconds_with_lane)} with a lane.",
        "Lateral position SD": f"The standard deviation of the offset, {unit}. "
        f"Lane changes are left out, with {_STEERING_SECONDS:g} s before and after.",
        "Lane change": "A side of the car reached a line, and the car went on into the next lane.",
        "Departure": "A side of the car reached a line, and the car came back.",
    }
    return section("summary", "What the figures mean", definitions(meanings), wide=True)


def _thumbnail(picture: np.ndarray) -> bytes:
    """WebP, which is much smaller than JPEG at this size."""
    scale = _THUMBNAIL_PIXELS / max(picture.shape[:2])
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    small = cv2.cvtColor(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".webp", small, [cv2.IMWRITE_WEBP_QUALITY, _THUMBNAIL_QUALITY])[1].tobytes()


def _with_tenths(seconds: float) -> str:
    whole, tenths = divmod(round(10 * seconds), 10)
    return f"{duration(whole)}.{tenths}"


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "n/a"


def _url(path: str) -> str:
    return quote(os.fsencode(path))
