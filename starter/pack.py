"""Makes the starter of a run's last checkpoint: its weights with no trainer state, and the ONNX graph beside them."""

from __future__ import annotations

import argparse
from pathlib import Path

from graph import write_graph
from make_data import VIEW

from lanseg.checkpoint import Checkpoint, Metadata, find_checkpoint, read_checkpoint, write_checkpoint
from lanseg.config.schema import Config, GeometryConfig
from lanseg.geometry import Geometry
from lanseg.models.starter import STARTER


def packed(trained: Checkpoint) -> Checkpoint:
    """The checkpoint without its training config, which names this folder's loss. A user's run must not inherit it."""
    metadata = Metadata(
        config=Config(model=trained.metadata.config.model, geometry=GeometryConfig(size=VIEW, crop_top=0)),
        classes=trained.metadata.classes,
        geometry=Geometry(size=VIEW, frame=(1280, 720), any_camera=True),
        normalisation=trained.metadata.normalisation,
        whole_lanes=True,
    )
    return Checkpoint(metadata, trained.weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    write_checkpoint(STARTER, packed(read_checkpoint(find_checkpoint(parser.parse_args().run / "last"))))
    write_graph(STARTER)


if __name__ == "__main__":
    main()
