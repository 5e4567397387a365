"""The files that `lanseg infer` writes, and the folder that they go to."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import json
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lanseg.media.encode import to_planes, video_writer
from lanseg.media.live import LiveSource
from lanseg.media.video import Clip
from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.report import draw
from lanseg.system.errors import LansegError
from lanseg.system.files import name_failed_write, partial_name, remove_leftovers
from lanseg.system.pool import usable_cores
from lanseg.system.results import Results, files_of

OUTPUTS = ("overlays", "masks", "lanes")
_MAX_DRAWING_THREADS = 4

Write = Callable[[Prediction], None]


def image_entry(source: Input, prediction: Prediction) -> dict[str, Any]:
    width, height = prediction.frame
    return {"image": source.public_path, "width": width, "height": height, **prediction.road.as_json()}


def frame_entry(clip: Clip, prediction: Prediction) -> dict[str, Any]:
    entry = {"frame": prediction.number, "time": round(prediction.time or 0, 4)}
    if isinstance(clip, LiveSource):
        entry["dropped"] = clip.dropped
    width, height = prediction.frame
    return {**entry, "width": width, "height": height, **prediction.road.as_json()}


@contextlib.contextmanager
def _lanes_writer(file: Path, clip: Clip) -> Iterator[Write]:
    with file.open("w", encoding="utf-8", buffering=1 if isinstance(clip, LiveSource) else -1) as lines:
        yield lambda prediction: print(json.dumps(frame_entry(clip, prediction)), file=lines)


@contextlib.contextmanager
def _overlay_writer(file: Path, clip: Clip) -> Iterator[Write]:
    """Threads draw a few frames ahead of the encoder, except in a live recording, which may be killed at any time."""
    live, threads = isinstance(clip, LiveSource), min(usable_cores(), _MAX_DRAWING_THREADS)
    drawing: deque[tuple[Future[Any], float]] = deque()
    start: tuple[tuple[int, int], float] | None = None

    def write(prediction: Prediction) -> None:
        nonlocal start
        size, time = start = start or (prediction.frame, prediction.time or 0)
        drawing.append((pool.submit(lambda: to_planes(prediction.overlay(), size)), (prediction.time or 0) - time))
        encode_all_but(0 if live else threads)

    def encode_all_but(count: int) -> None:
        while len(drawing) > count:
            planes, time = drawing.popleft()
            encode(planes.result(), time)

    with video_writer(file, clip, live=live) as encode, ThreadPoolExecutor(threads) as pool:
        yield write
        encode_all_but(0)


_VIDEO_WRITERS = {"overlays": (".mp4", _overlay_writer), "lanes": (".jsonl", _lanes_writer)}
"""A video's outputs, by folder. A writer gets each tracked frame in order, and finishes its file as its block ends."""
_IMAGE_SUFFIXES = {"overlays": ".jpg", "masks": ".png", "lanes": ".json"}


@contextlib.contextmanager
def video_writers(files: Mapping[str, Path], clip: Clip) -> Iterator[list[Write]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(_VIDEO_WRITERS[kind][1](file, clip)) for kind, file in files.items()]


class OutputFolder:
    """Results of earlier commands may be replaced. Nothing else is, not even what a command beside this one writes."""

    def __init__(
        self, root: Path, outputs: Collection[str] = OUTPUTS, note: Callable[[str], None] = lambda _: None
    ) -> None:
        if root.exists() and not root.is_dir():
            raise LansegError(f"--out {root} is a file. Choose a folder.")
        self.root, self.outputs, self.results, self._note = root, outputs, Results(root), note
        self._real = {folder: os.path.realpath(root / folder) + os.sep for folder in OUTPUTS}
        self._numbered: set[Path] = set()
        remove_leftovers(root, recursive=False)
        for folder in OUTPUTS:
            remove_leftovers(root / folder)

    def files(self, name: str, is_video: bool) -> dict[str, Path]:
        """The chosen outputs that such an input has."""
        suffixes = {kind: suffix for kind, (suffix, _) in _VIDEO_WRITERS.items()} if is_video else _IMAGE_SUFFIXES
        return {kind: self.root / kind / (name + end) for kind, end in suffixes.items() if kind in self.outputs}

    def wrote(self, file: str) -> bool:
        """Whether `file`, by whatever path, is a result of an earlier run into this folder."""
        real = os.path.realpath(file)
        return any(
            real.startswith(start) and self.results.proves(self.root / folder / real.removeprefix(start))
            for folder, start in self._real.items()
        )

    def refuse_overwriting(self, targets: Iterable[Path]) -> None:
        """Call it before the work starts. Inputs or a data set's masks/ may be in the way."""
        if not (unknown := [file for file in targets if os.path.lexists(file) and not self.results.proves(file)]):
            return
        # Another command may have written them since this one started, and `writing` then keeps both.
        for file in itertools.filterfalse(Results(self.root).proves, unknown):
            raise LansegError(
                f"{file} would be replaced, and it is not a result of `lanseg infer`, or has been changed since. "
                "Move it, or choose another --out."
            )

    def write_image(self, source: Input, prediction: Prediction) -> None:
        with self.writing(self.files(source.name, is_video=False)) as files:
            if "overlays" in files:
                draw.save_image(files["overlays"], prediction.overlay())
            if "masks" in files:
                draw.save_mask(files["masks"], prediction.mask, prediction.classes)
            if "lanes" in files:
                files["lanes"].write_text(json.dumps(image_entry(source, prediction)) + "\n", "utf-8")

    @contextlib.contextmanager
    def writing(self, targets: dict[str, Path]) -> Iterator[dict[str, Path]]:
        """Yield a temporary name for each file or folder of one input. If the block succeeds, they all move in.

        Should a name have been taken meanwhile, they all get a number, and `targets` is changed to say so.
        """
        partials: dict[str, Path] = {}
        try:
            with contextlib.ExitStack() as stack:
                for kind, target in targets.items():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    partials[kind] = stack.enter_context(partial_name(target.parent, target.suffix))
                yield partials
                if partials and all(each.exists() for each in partials.values()):
                    with self.results.locked():
                        targets.update(self._free_names(targets, partials))
                        for kind, partial in partials.items():
                            self._move_in(partial, targets[kind])
        except BrokenPipeError:
            raise
        except OSError as error:
            failed = (targets[kind] for kind, partial in partials.items() if partial.name in str(error.filename))
            name_failed_write(error, next(failed, self.root))
            raise

    def reserve(self, name: str, ending: str) -> str:
        """`name`, or it with a number, such that no video's file has it with this `ending`. Those files are created."""

        def is_free(choice: str) -> bool:
            files = (self.root / kind / f"{choice}{ending}{suffix}" for kind, (suffix, _) in _VIDEO_WRITERS.items())
            return not any(map(os.path.lexists, files))

        if not self.files(name, is_video=True):
            return name
        with self.results.locked():
            free = next(filter(is_free, itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))))
            for file in self.files(free + ending, is_video=True).values():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch()
        return free

    def _free_names(self, targets: Mapping[str, Path], partials: Mapping[str, Path]) -> Mapping[str, Path]:
        def may_replace(target: Path, partial: Path) -> bool:
            is_same = target.is_file() and partial.is_file() and filecmp.cmp(target, partial, shallow=False)
            return is_same or (target not in self._numbered and all(map(self.results.proves, files_of(target))))

        if all(may_replace(targets[kind], partials[kind]) for kind in targets):
            return targets
        for number in itertools.count(2):
            numbered = {kind: target.with_stem(f"{target.stem}_{number}") for kind, target in targets.items()}
            if not any(map(os.path.lexists, numbered.values())):
                break
        self._numbered.update(numbered.values())
        kind = next(iter(targets))
        self._note(f"Something else wrote {targets[kind]} meanwhile, so this result is {numbered[kind].name}.")
        return numbered

    def _move_in(self, partial: Path, target: Path) -> None:
        for file in files_of(partial):
            self.results.record(target / file.relative_to(partial), file)
        if target.is_dir():
            with partial_name(target.parent) as earlier:
                target.replace(earlier)
                partial.replace(target)
        else:
            partial.replace(target)
