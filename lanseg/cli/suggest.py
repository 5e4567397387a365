"""`lanseg suggest`: the frames that are most worth labelling next, with a model's lanes to start from."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from lanseg.cli.options import add_model_arguments, add_settings, load_predictor, note
from lanseg.system.errors import LansegError, quoted, warn_no_effect

if TYPE_CHECKING:
    from lanseg.data.dataset import Dataset
    from lanseg.labelling.folder import LabelFolder

MAX_COUNT = 1000

_EXAMPLES = """examples:
  lanseg suggest clip.mp4 --out labels                         20 frames to correct in LabelMe
  lanseg suggest clip.mp4 --weights runs/first --out labels    20 more, picked by your own model
  lanseg suggest photos/ --count 50 --format cvat              50 images for CVAT"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="videos, images, folders and patterns")
    parser.add_argument("--count", default=20, type=int, metavar="N", help="how many frames to pick (default: 20)")
    parser.add_argument(
        "--format",
        default="labelme",
        type=str.lower,
        choices=("labelme", "cvat"),
        help="the labelling tool (default: labelme)",
    )
    parser.add_argument(
        "--out",
        default=Path("to-label"),
        type=Path,
        metavar="DIR",
        help="output directory; frames are added to those already there (default: to-label)",
    )
    parser.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="a data set that is already labelled, so that similar frames are not picked; can be repeated",
    )
    add_settings(parser)
    add_model_arguments(parser)
    parser.epilog = _EXAMPLES


def run(arguments: argparse.Namespace) -> int:
    from lanseg.data.sets import reserved_files
    from lanseg.labelling.choice import Footage
    from lanseg.labelling.folder import LabelFolder
    from lanseg.labelling.suggest import suggest
    from lanseg.media.live import is_live
    from lanseg.predict.inputs import find_inputs

    if not 1 <= arguments.count <= MAX_COUNT:
        raise LansegError(f"--count is {arguments.count:,}. Give 1 to {MAX_COUNT:,}; for more, run more rounds.")
    if any(map(is_live, arguments.inputs)):
        raise LansegError("A camera or a stream cannot be read twice. Record it, and give the file.")
    folder = LabelFolder(arguments.out.expanduser(), arguments.format)
    labelled = [*filter(None, [folder.dataset]), *_open_data(arguments)]
    predictor = load_predictor(arguments)
    reserved = reserved_files(arguments.inputs, labelled)
    found = find_inputs(arguments.inputs, skip=folder.holds, note=note)
    inputs = [each for each in found if each.path not in reserved]
    if skipped := len(found) - len(inputs):
        note(f"Skipped {skipped:,} files that are masks, or validation or test images.")
    if not inputs:
        raise LansegError(f"Every input is skipped, or is already in {folder.root}. Give new videos or images.")

    footage = Footage(predictor)
    seen = suggest(footage, inputs, arguments.count, folder, labelled, reserved.held_out)
    if folder.drafts:
        _summarise(folder, seen, arguments.count)
    footage.raise_failures()
    if not folder.drafts:
        raise LansegError(f"All {seen:,} sampled frames are already labelled. Give new videos or images.")
    return 0


def _open_data(arguments: argparse.Namespace) -> list[Dataset]:
    """The sets are opened separately, since their classes need not match."""
    from lanseg.config.load import load_config
    from lanseg.data.formats import open_dataset
    from lanseg.data.sets import for_listing, refuse_unknown_sets

    config = load_config(arguments.config, {"data.path": arguments.data}, arguments.set).data
    refuse_unknown_sets(config)
    if not config.paths and (arguments.config or arguments.set):
        warn_no_effect("--config" if arguments.config else "--set", "it says how to read --data, and there is none")
    return [open_dataset(for_listing(config.of_set(index))) for index in range(len(config.paths))]


def _summarise(folder: LabelFolder, seen: int, count: int) -> None:
    from lanseg.data.formats.drafts import HOW_TO_CONFIRM
    from lanseg.system.names import printable, some_of

    if len(folder.drafts) < count:
        note(f"Picked fewer than {count:,} frames, since the inputs have no more new ones.")
    if bare := [draft.image for draft in folder.drafts if not draft.shapes]:
        note(f"The model found nothing in {some_of(bare)}. Draw the lanes there, or confirm that there are none.")
    drawn = {shape.label for draft in folder.drafts for shape in draft.shapes}
    if folder.dataset and (new := sorted(drawn - set(folder.dataset.classes.names))):
        note(f"The drafts add a new class: {', '.join(new)}. Relabel them, or use a model with the folder's classes.")
    if folder.format == "labelme":
        edit = quoted("labelme", folder.root)
    else:
        edit = f"import {folder.files['upload']} into a CVAT project, and export over {folder.files['annotations']}"
    lines = [
        f"Picked {len(folder.drafts):,} of {seen:,} frames into {folder.root}. They are model-labelled drafts.",
        f"  preview    {folder.files['sheet']}",
        f"  correct    {edit}",
        f"  then       {quoted('lanseg', 'check', folder.root)}",
        f"A draft counts as a label once you change it. If one is already right, {HOW_TO_CONFIRM[folder.format]}.",
    ]
    print("\n".join(map(printable, lines)))
