"""`lanseg train`: its flags. The work is in `lanseg.training`."""

from __future__ import annotations

import argparse
from pathlib import Path

from lanseg.cli.options import add_settings

_EXAMPLES = """examples:
  lanseg train --model deeplabv3p --data PATH --out runs/first    train on every visible GPU
  lanseg train --model lanelite --data PATH --minutes 5           a small model, in a fixed time
  lanseg train --resume --out runs/first                          continue an interrupted run"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "%(prog)s [--model NAME] [--data PATH] [--out DIR] [options]", _EXAMPLES
    add_settings(parser)
    on_off = argparse.BooleanOptionalAction

    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME", help="deeplabv3p (default), lanelite, unet, ..., or your own as module:callable")
    add("--encoder", metavar="NAME", help="resnet18 (default), resnet34, resnet50, ...; for lanelite, shallow or deep")
    add("--no-pretrained", dest="pretrained", action="store_false", default=None, help="start from random weights")
    add("--weights", metavar="RUN", help="fine-tune this run or checkpoint; its classes may differ")
    add("--norm", metavar="batch|group|frozen", help="the normalisation layer (default: batch)")
    add("--trust-code", action="store_true", help="allow a checkpoint to import the Python modules that it names")

    add = parser.add_argument_group("data").add_argument
    add("--data", action="append", metavar="PATH", help="a data set; repeatable (default: data/, or generated scenes)")
    add("--unlabelled", action="append", metavar="PATH", help="also learn from these images or videos, with no labels")
    add("--skip-bad", action="store_true", default=None, help="skip files that cannot be read, instead of stopping")
    add("--size", metavar="WxH", help="the network's input size (default: chosen for the data and the device)")
    add("--crop-top", metavar="ROWS|auto", help="rows of sky to drop (default: auto, from the labels)")
    add("--crop-bottom", metavar="ROWS|auto", help="rows of bonnet to drop (default: 0)")
    add("--overfit", type=int, metavar="N", help="test whether the network can fit N samples")

    length = parser.add_argument_group("length (default: 50 epochs on GPUs and 10 on the CPU, more for a small set)")
    add = length.add_mutually_exclusive_group().add_argument
    add("--steps", type=int, metavar="N", help="optimizer steps")
    add("--epochs", type=float, metavar="N", help="passes over the training images")
    add("--minutes", type=float, metavar="M", help="fit the whole schedule into this time")

    add = parser.add_argument_group("devices, batch and learning rate").add_argument
    add("--devices", metavar="auto|N|0,2|cpu|cpu:N", help="where to train (default: every GPU, or else the CPU)")
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="the global batch (default: chosen for the GPUs and the data)",
    )
    add("--batch-per-device", metavar="N|auto", help="the most images on a device at once; auto measures what fits")
    add("--lr", type=float, metavar="X", help="the peak learning rate (default: chosen for the model and the batch)")
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")

    add = parser.add_argument_group("speed on GPUs (`lanseg doctor` times these)").add_argument
    add("--compile", action=on_off, help="compile the network (default: on GPUs)")
    add("--precision", metavar="auto|float32|float16|bfloat16", help="the precision (default: float16 if possible)")
    add("--layout", metavar="auto|nchw|nhwc", help="the memory layout of feature maps")
    add("--cudnn-search", action=on_off, help="let cuDNN time its algorithms (default: on)")
    add("--cinn", action=on_off, help="generate kernels with Paddle's CINN (default: off)")
    add("--sync-norm", action=on_off, help="synchronise batch norm (default: if a GPU has fewer than 4 images)")

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--resume", action="store_true", help="continue the run in --out")
    add("--save-every", type=int, metavar="N", help="steps between validations, each with a checkpoint")
    add("--preview-every", type=int, metavar="N", help="steps between preview images (default: each validation)")
    add("--stall-seconds", type=float, metavar="N", help="end a job that is stuck for this long (default: 600)")


def run(arguments: argparse.Namespace) -> int:
    from lanseg.config.request import TRAIN_FLAGS, Request
    from lanseg.training.run import train

    request = Request(arguments.config, {name: getattr(arguments, name) for name in TRAIN_FLAGS}, arguments.set)
    train(request, arguments.out, arguments.resume, arguments.trust_code)
    return 0
