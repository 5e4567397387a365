"""The folder that `lanseg infer` writes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

from lanseg import draw
from lanseg.predict.prediction import Prediction
from lanseg.predict.sources.files import Input
from lanseg.system.errors import LansegError
from lanseg.system.files import write_whole

_LANES_SUFFIX = {("masks", ".png"): ".json", ("overlays", ".jpg"): ".json", ("overlays", ".mp4"): ".jsonl"}


class OutputFolder:
    """A picture counts as ours if its lanes file is there too, so that file is always written first."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise LansegError(f"--out {root} is a file. Choose a folder.")
        self.root = root
        self._real = {folder: os.path.realpath(root / folder) + os.sep for folder in ("masks", "overlays")}

    def mask(self, source: Input) -> Path:
        return self.root / "masks" / f"{source.name}.png"

    def overlay(self, source: Input) -> Path:
        return self.root / "overlays" / f"{source.name}{'.mp4' if source.is_video else '.jpg'}"

    def lanes(self, source: Input) -> Path:
        return self.root / "lanes" / f"{source.name}{'.jsonl' if source.is_video else '.json'}"

    def wrote(self, file: str) -> bool:
        """Whether `file` is a result of an earlier run into this folder."""
        real = os.path.realpath(file)
        for (folder, suffix), lanes_suffix in _LANES_SUFFIX.items():
            if real.startswith(self._real[folder]) and real.endswith(suffix):
                name = real.removeprefix(self._real[folder]).removesuffix(suffix)
                return (self.root / "lanes" / f"{name}{lanes_suffix}").is_file()
        return False

    def refuse_overwriting(self, sources: Iterable[Input]) -> None:
        """Earlier results may be replaced. Anything else there, such as inputs or a data set's masks/, may not."""
        for source in sources:
            for file in [self.overlay(source)] if source.is_video else [self.mask(source), self.overlay(source)]:
                if os.path.lexists(file) and not self.lanes(source).is_file():
                    raise LansegError(
                        f"{file} would be overwritten, and is not a result of `lanseg infer`. Choose another --out."
                    )

    def write(self, source: Input, prediction: Prediction) -> None:
        height, width = prediction.mask.shape
        found = {"image": source.path, "width": width, "height": height, **prediction.road.as_json()}
        write_whole(self.lanes(source), json.dumps(found) + "\n")
        draw.save_mask(self.mask(source), prediction.mask, prediction.classes)
        draw.save_image(self.overlay(source), prediction.overlay())
