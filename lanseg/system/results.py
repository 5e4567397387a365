"""Proves which files in a folder `lanseg infer` wrote. Only those are ever replaced, and they are never data.

Each file is listed with its checksum in a record beside the results, so one that was edited since is the user's.
Version 0.1 kept no record. Its results are known by their exact form, and by the lanes file that goes with each.
"""

from __future__ import annotations

import contextlib
import functools
import json
import mmap
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from PIL import Image

RECORD_FILE = ".lanseg-results"
_FOLDERS, _FILES = ("masks", "overlays", "lanes", "culane"), ("tusimple.json", "apollo.zip")
_IMAGE_KEYS, _FRAME_KEYS = ["image", "width", "height", "lanes", "offset"], ["frame", "time", "lanes", "offset"]
_TUSIMPLE_KEYS = ["raw_file", "lanes", "h_samples", "run_time"]
_JPEG_QUALITY_90 = [3, 2, 2, 3, 5, 8, 10, 12]
_MAX_LINE = 1 << 20
_NOT_THAT_FORM = (OSError, ValueError, LookupError, TypeError, RecursionError, zipfile.BadZipFile)


def is_result(path: Path) -> bool:
    """Whether `path` is a submission, or a folder that holds results and nothing else. Quick for any other name."""
    if not _may_be_result(path):
        return False
    results, found = Results(path.parent), False
    for file in files_of(path):
        if not file.name.startswith(".") and not (found := results.proves(file)):
            break
    return found


def results_in(folder: Path) -> set[Path]:
    """The results under a folder such as masks/, which may hold the user's own files too."""
    if not _may_be_result(folder):
        return set()
    return set(filter(Results(folder.parent).proves, files_of(folder)))


def _may_be_result(path: Path) -> bool:
    if path.name not in (*_FOLDERS, *_FILES):
        return False
    return (path.parent / RECORD_FILE).is_file() or (path.parent / "lanes").is_dir()


def files_of(path: Path) -> Iterator[Path]:
    """Everything but real folders, at or under `path`."""
    if path.is_dir():
        yield from (file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
    elif os.path.lexists(path):
        yield path


class Results:
    def __init__(self, root: Path) -> None:
        self.root, self._lock = root, threading.Lock()
        self._checksums: dict[str, list[str]] = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), (root / RECORD_FILE).open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError):  # A full disk may have cut it short.
                    name, checksum = json.loads(line)
                    self._checksums.setdefault(name, []).append(checksum)

    def proves(self, file: Path) -> bool:
        """Whether `file`, a path under the root, is as lanseg wrote it."""
        name = self._name(file)
        try:
            if name in self._checksums:
                return file.is_file() and _checksum(file) in self._checksums[name]
            return file.is_file() and self._predates_records(name)
        except (*_NOT_THAT_FORM, Image.DecompressionBombError):
            return False

    def record(self, target: Path, partial: Path) -> None:
        """Call it before `partial` is renamed to `target`, so that no kill leaves a result unrecorded."""
        entries = [(self._name(target), _checksum(partial))]
        with self._lock:
            if not self._checksums and (self.root / "lanes").is_dir():
                # The lanes files that vouch for older results are about to be replaced.
                older = (file for name in (*_FOLDERS, *_FILES) for file in files_of(self.root / name))
                entries += [(self._name(file), _checksum(file)) for file in older if self.proves(file)]
            entries = [(name, checksum) for name, checksum in entries if checksum not in self._checksums.get(name, ())]
            with (self.root / RECORD_FILE).open("a", encoding="ascii") as record:
                record.write("".join(f"\n{json.dumps(entry)}" for entry in entries))
            for name, checksum in entries:
                self._checksums.setdefault(name, []).append(checksum)

    def _name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def _predates_records(self, name: str) -> bool:
        file = self.root / name
        folder, _, rest = name.partition("/")
        stem, _, suffix = rest.rpartition(".")
        match folder, suffix:
            case "lanes", "json" | "jsonl":
                return bool(self._first_line(rest))
            case "masks", "png":
                return _is_picture(file, "PNG", self._first_line(f"{stem}.json"))
            case "overlays", "jpg":
                return _is_picture(file, "JPEG", self._first_line(f"{stem}.json"))
            case "overlays", "mp4":
                return bool(self._first_line(f"{stem}.jsonl")) and _has_our_encoder_settings(file)
            case "culane", "txt":
                starts = self._lane_starts[file.name.removesuffix(".lines.txt")]
                # Its pixel centres are half a pixel from those of a lanes file, which has one decimal fewer.
                xs = (round((float(line.split()[0]) + 0.5) * 100) for line in file.read_text("ascii").splitlines())
                return all(starts & {x - 1, x, x + 1} for x in xs)
            case "tusimple.json", "":
                records = [_parse(line, _TUSIMPLE_KEYS) for line in file.read_text("ascii").splitlines()]
                is_one_run = len({record["run_time"] for record in records}) == 1
                return is_one_run and all(PurePath(each["raw_file"]).stem in self._lane_starts for each in records)
            case "apollo.zip", "":
                with zipfile.ZipFile(file) as archive:
                    entries = archive.infolist()
                is_undated = {entry.date_time[0] for entry in entries} == {1980}
                return is_undated and all(each.filename.removesuffix(".png") in self._lane_starts for each in entries)
        return False

    def _first_line(self, name: str) -> dict[str, Any]:
        """Of a lanes file that has no record. Raises if there is none of that form."""
        if f"lanes/{name}" in self._checksums:
            raise ValueError("it was written with a record, as were its pictures")
        with (self.root / "lanes" / name).open(encoding="ascii") as lines:
            keys = _FRAME_KEYS if name.endswith(".jsonl") else _IMAGE_KEYS
            return _parse(lines.readline(_MAX_LINE).removesuffix("\n"), keys)

    @functools.cached_property
    def _lane_starts(self) -> dict[str, set[int]]:
        """For the stem of each image with a lanes file, the x at which its lanes start, in hundredths of a pixel."""
        starts: dict[str, set[int]] = {}
        for file in (self.root / "lanes").rglob("*.json"):
            with contextlib.suppress(*_NOT_THAT_FORM):
                found = self._first_line(file.relative_to(self.root / "lanes").as_posix())
                xs = {round(lane["points"][0][0] * 100) for lane in found["lanes"]}
                for stem in (PurePath(found["image"]).stem, file.stem):
                    starts.setdefault(stem, set()).update(xs)
        return starts


def _parse(line: str, keys: list[str]) -> dict[str, Any]:
    fields = json.loads(line)
    if list(fields) != keys or json.dumps(fields) != line:
        raise ValueError("lanseg would have written it otherwise")
    return fields


def _is_picture(file: Path, kind: str, lanes: dict[str, Any]) -> bool:
    with Image.open(file, formats=[kind]) as image:
        if image.size != (lanes["width"], lanes["height"]):
            return False
        if kind == "JPEG":
            return "exif" not in image.info and list(image.quantization[0])[:8] == _JPEG_QUALITY_90  # type: ignore[attr-defined]
        palette = image.getpalette() or []
        return not image.info and palette[254 * 3 :] == [0, 0, 0, 255, 255, 255]


def _has_our_encoder_settings(file: Path) -> bool:
    """x264 writes its settings into the first frame."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(b"x264 - core")
        return start >= 0 and {b"subme=1", b"crf=23.0"} <= set(content[start : start + 1024].split())


def _checksum(file: Path) -> str:
    crc = size = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            crc, size = zlib.crc32(block, crc), size + len(block)
    return f"{size}:{crc:08x}"
