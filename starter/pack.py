"""Makes the starter of a run's last checkpoint: the same weights, no trainer state, and a whole frame's view."""

from __future__ import annotations

import argparse
from pathlib import Path

from lanseg.checkpoint import Checkpoint, Metadata, find_checkpoint, read_checkpoint, write_checkpoint
from lanseg.config.schema import Config
from lanseg.geometry import Geometry
from lanseg.models.starter import STARTER

VIEW = Geometry(size=(640, 256), frame=(1280, 720), crop_top=288)
"""Training saw windows on such a view. The crop serves only where no horizon is found."""


def packed(trained: Checkpoint) -> Checkpoint:
    config = trained.metadata.config.model_dump()
    config["data"]["path"] = config["train"]["weights"] = None  # They name the machine's folders.
    config["geometry"] |= {"size": VIEW.size, "frame": VIEW.frame, "crop_top": VIEW.crop_top}
    metadata = Metadata(
        config=Config.model_validate(config),
        classes=trained.metadata.classes,
        geometry=VIEW,
        normalisation=trained.metadata.normalisation,
        step=trained.metadata.step,
    )
    return Checkpoint(metadata, trained.weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, default=STARTER)
    arguments = parser.parse_args()
    write_checkpoint(arguments.out, packed(read_checkpoint(find_checkpoint(arguments.run / "last"))))


if __name__ == "__main__":
    main()
