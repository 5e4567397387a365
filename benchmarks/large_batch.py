"""Whether a larger global batch gives a worse model, with the length and learning rate that the defaults choose.

    python benchmarks/large_batch.py --data PATH [--batches 8 32 128] [--gpu-length] [FLAGS OF lanseg train]

Each batch is accumulated from 8 images at a time on one CPU core. So batch norm sees 8 images, as it does on each of
several GPUs. Nothing is timed, and the score is that of the last weights. `--same-epochs` adds runs that keep the first
batch's epochs, to show what the longer default is for.
"""

from __future__ import annotations

import argparse

from harness import log_rows, print_table, scratch, train

import lanseg
from lanseg.config.load import load_config
from lanseg.training.plan.batch import default_epochs, epochs_for_batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--colors", help="the masks' colour table, such as camvid")
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 32, 128])
    parser.add_argument("--gpu-length", action="store_true", help="the default length on GPUs, not that on the CPU")
    parser.add_argument("--same-epochs", action="store_true")
    arguments, flags = parser.parse_known_args()
    flags += ["--data", arguments.data, "--set", f"data.colors={arguments.colors or 'null'}", "--devices", "cpu"]
    flags += ["--batch-per-device", "8", "--save-every", "1000000", "--set", "data.workers=0"]

    images = len(lanseg.open_dataset(arguments.data, colors=arguments.colors).train)
    usual = default_epochs(load_config(flags={"data.path": arguments.data}), arguments.gpu_length, images)
    runs = [(batch, epochs_for_batch(usual, images, batch)) for batch in arguments.batches]
    runs += [(batch, runs[0][1]) for batch in arguments.batches[1:] if arguments.same_epochs]
    rows, scores = [], []
    for batch, epochs in runs:
        with scratch() as folder:
            train(folder / "run", *flags, "--batch-size", batch, "--epochs", epochs, OMP_NUM_THREADS="1")
            log = log_rows(folder / "run")
        scores.append(log[-1]["val"]["foreground_miou"])
        peak = max(row["lr"] for row in log)
        rows.append([batch, epochs, len(log), f"{peak:.3g}", f"{scores[-1]:.3f}", f"{scores[-1] - scores[0]:+.3f}"])
        print(*rows[-1], flush=True)
    print_table(["Batch", "Epochs", "Steps", "Peak learning rate", "Lane IoU", "Against the first"], rows)


if __name__ == "__main__":
    main()
