"""`lanseg suggest`: the frames that are most worth labelling next, with a model's lanes to start from."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lanseg.cli.infer import add_model_arguments, load_predictor, note
from lanseg.cli.options import add_settings
from lanseg.system.errors import LansegError, quoted, warn_no_effect

if TYPE_CHECKING:
    from lanseg.data.dataset import Dataset
    from lanseg.labelling.folder import LabelFolder

MAX_COUNT = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="videos, images, folders and patterns")
    parser.add_argument("--count", default=20, type=int, metavar="N", help="frames to pick (default: 20)")
    parser.add_argument(
        "--format", default="labelme", type=str.lower, choices=("labelme", "cvat"), help="default: labelme"
    )
    parser.add_argument(
        "--out",
        default=Path("to-label"),
        type=Path,
        metavar="DIR",
        help="a new folder, or that of an earlier round, which is only added to (default: to-label)",
    )
    parser.add_argument("--data", metavar="PATH", help="a data set whose frames, and their likes, are passed over")
    add_settings(parser)
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.labelling.folder import LabelFolder
    from lanseg.labelling.frames import Footage
    from lanseg.labelling.suggest import suggest
    from lanseg.media.live import is_live
    from lanseg.predict.sources.files import find_inputs

    if not 1 <= arguments.count <= MAX_COUNT:
        raise LansegError(f"--count is from 1 to {MAX_COUNT:,}; got {arguments.count:,}. For more, run more rounds.")
    if any(map(is_live, arguments.inputs)):
        raise LansegError("A camera or a stream cannot be read twice. Record it, and give the file.")
    folder = LabelFolder(arguments.out.expanduser(), arguments.format)
    labelled = [dataset for dataset in (folder.dataset, _open_data(arguments)) if dataset]
    ensemble = load_predictor(arguments).ensemble
    ensemble.cropper.checks_own_crop = True
    if not (inputs := find_inputs(arguments.inputs, skip=folder.holds, note=note)):
        raise LansegError(f"Every input is in {folder.root} already. Give new videos or images.")

    footage = Footage(ensemble, inputs)
    seen = suggest(footage, arguments.count, folder, labelled)
    if folder.drafts:
        _summarise(folder, seen, arguments.count)
    if footage.failed:
        raise LansegError(f"{len(footage.failed):,} of {len(inputs):,} files failed, as named above.")
    if not folder.drafts:
        raise LansegError(f"All {seen:,} frames that were looked at are labelled already. Give new videos or images.")
    return 0


def _open_data(arguments: argparse.Namespace) -> Dataset | None:
    from lanseg.config.load import load_config
    from lanseg.data.formats import open_dataset

    config = load_config(arguments.config, {"data.path": arguments.data}, arguments.set).data
    if config.path:
        return open_dataset(config, hold_out=False)
    if arguments.config or arguments.set:
        warn_no_effect("--config" if arguments.config else "--set", "it says how to read --data, and there is none")
    return None


def _summarise(folder: LabelFolder, seen: int, count: int) -> None:
    from lanseg.data.discovery.source import some_of
    from lanseg.report.draw import printable

    if len(folder.drafts) < count:
        note(f"That is fewer than {count:,}: there are no more frames, apart from repeats and those already labelled.")
    if bare := [draft.image for draft in folder.drafts if not draft.shapes]:
        note(f"The model found nothing in {some_of(bare)}. Draw any lanes there, or they train as road with none.")
    drawn = {shape.label for draft in folder.drafts for shape in draft.shapes}
    if folder.dataset and (new := sorted(drawn - set(folder.dataset.classes.names))):
        note(f"The folder had no class {', '.join(new)}. Relabel those shapes, or give --weights of its own classes.")
    if folder.format == "labelme":
        edit = quoted("labelme", folder.root)
    else:
        edit = f"import {folder.files['upload']} into a CVAT project, and export over {folder.files['annotations']}"
    lines = [
        f"Picked {len(folder.drafts):,} of {seen:,} frames into {folder.root}. They are model-labelled.",
        f"  look       {folder.files['sheet']}",
        f"  correct    {edit}",
        f"  then       {quoted('lanseg', 'check', folder.root)}",
    ]
    print("\n".join(map(printable, lines)))
