"""`lanseg train`."""

from __future__ import annotations

import argparse
from pathlib import Path

from lanseg.cli.options import add_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    what = parser.add_argument_group("what to train")
    what.add_argument(
        "--model", metavar="NAME", help="deeplabv3p (default), lanelite, unet, ..., or your own as module:callable"
    )
    what.add_argument("--encoder", metavar="NAME", help="resnet18 (default), resnet34, resnet50, xception_slim, ...")
    what.add_argument(
        "--no-pretrained", dest="pretrained", action="store_false", default=None, help="start from random weights"
    )
    what.add_argument("--weights", metavar="CKPT", help="fine-tune this checkpoint, also onto other classes")
    what.add_argument("--norm", metavar="batch|group|frozen", help="the kind of normalisation layer (default: batch)")
    what.add_argument(
        "--data",
        action="append",
        metavar="PATH",
        help="a data set; repeatable (default: data/, else generated)",
    )
    what.add_argument(
        "--unlabelled", action="append", metavar="PATH", help="images or videos to learn from too; repeatable"
    )
    what.add_argument("--skip-bad", action="store_true", default=None, help="train without the files that are bad")
    what.add_argument("--size", metavar="WxH", help="the network's input size (default: from the data and the device)")
    what.add_argument("--crop-top", metavar="ROWS|auto", help="rows of sky to drop (default: from the labels)")
    what.add_argument("--crop-bottom", metavar="ROWS|auto", help="rows of bonnet to drop (default: 0)")
    what.add_argument("--trust-code", action="store_true", help="import the modules that a checkpoint names")
    what.add_argument("--overfit", type=int, metavar="N", help="see whether the network can fit N samples")

    length = parser.add_argument_group("for how long (default: 50 epochs on GPUs, 10 on the CPU)")
    one_length = length.add_mutually_exclusive_group()
    one_length.add_argument("--steps", type=int, metavar="N", help="optimizer steps")
    one_length.add_argument("--epochs", type=float, metavar="N", help="passes over the training split")
    one_length.add_argument("--minutes", type=float, metavar="M", help="fit the whole schedule into this time")

    how = parser.add_argument_group("on what")
    how.add_argument("--devices", metavar="auto|N|0,2|cpu|cpu:N", help="default: every visible GPU, or else CPU ranks")
    how.add_argument("--batch-size", type=int, metavar="GLOBAL", help="images per step, kept by accumulation")
    how.add_argument("--batch-per-device", metavar="N|auto", help="images on a device at once; auto finds the most")
    how.add_argument("--lr", type=float, metavar="X", help="peak learning rate (default: scaled to the batch)")
    how.add_argument("--compile", action=argparse.BooleanOptionalAction, help="default: on CUDA only")
    how.add_argument("--seed", type=int, metavar="N", help="default: 0")

    cuda = parser.add_argument_group("on CUDA (defaults follow the card; `lanseg doctor` times the choices)")
    cuda.add_argument("--precision", metavar="auto|float32|float16|bfloat16", help="of the forward and backward passes")
    cuda.add_argument("--layout", metavar="auto|nchw|nhwc", help="the order of the activations in memory")
    for flag, meaning in (
        ("cudnn-search", "let cuDNN time its algorithms"),
        ("cinn", "generate kernels with CINN"),
        ("sync-norm", "share batch norm's statistics among the devices"),
    ):
        cuda.add_argument(f"--{flag}", action=argparse.BooleanOptionalAction, help=meaning)

    run = parser.add_argument_group("the run")
    run.add_argument("--out", type=Path, metavar="DIR", help="the run folder (default: a new one under runs/)")
    run.add_argument("--resume", action="store_true", help="go on with the run in --out")
    run.add_argument("--save-every", type=int, metavar="N", help="steps between validations, each with a save")
    run.add_argument("--preview-every", type=int, metavar="N", help="steps between previews (default: each validation)")
    run.add_argument(
        "--stall-seconds", type=float, metavar="N", help="end a job that is stuck this long (default: 600)"
    )


def run(arguments: argparse.Namespace) -> int:
    from lanseg.config.load import TRAIN_FLAGS
    from lanseg.config.request import Request
    from lanseg.training.run import train

    request = Request(arguments.config, {name: getattr(arguments, name) for name in TRAIN_FLAGS}, arguments.set)
    train(request, arguments.out, arguments.resume, arguments.trust_code)
    return 0
