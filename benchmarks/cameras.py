"""One `lanelite` for several cameras, against a model for each. Every model sees as many samples of a set.

    python benchmarks/cameras.py DASHCAM CAMVID CULANE --set data.sets.2.colors=camvid [--steps 800] [--seeds 3]

Each set's markings are merged into one class. Scores are of the last weights, on each set's validation split, and
are means over the seeds.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from harness import print_table, scratch, train

import lanseg
from lanseg.config.load import load_config
from lanseg.config.request import as_assignments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="data.sets.N.KEY=VALUE")
    parser.add_argument("--steps", type=int, default=800, help="for each set")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    config = load_config(assignments=options.set).data

    def scores(paths: list[Path], settings: list[str]) -> Iterator[dict]:
        steps = options.steps * len(paths)
        flags = [word for path in paths for word in ("--data", path)]
        flags += [word for setting in ("data.classes=[background,lane]", *settings) for word in ("--set", setting)]
        for seed in range(options.seeds):
            with scratch() as folder:
                run = folder / "run"
                train(run, "--model", "lanelite", "--steps", steps, "--save-every", steps, "--seed", seed, *flags)
                result = lanseg.evaluate(run / "last")
            # The whole takes most of an hour on two cores.
            ious = [f"{each['foreground_miou']:.4f}" for each in result.get("by_data", {"": result}).values()]
            print(*paths, f"seed {seed}:", *ious, file=sys.stderr)
            yield result

    together, rows = [each["by_data"] for each in scores(options.data, options.set)], []
    for index, (path, name) in enumerate(zip(options.data, together[0], strict=True)):
        own = scores([path], as_assignments({"data.sets.1": config.own(index).model_dump()}))
        alone = [each["foreground_miou"] for each in own]
        shared = [each[name]["foreground_miou"] for each in together]
        gaps = [one - other for one, other in zip(shared, alone, strict=True)]
        by_seed = ", ".join(f"{gap:+.3f}" for gap in gaps)
        rows.append((name, f"{mean(alone):.3f}", f"{mean(shared):.3f}", f"{mean(gaps):+.3f}", by_seed))
    print_table(("Set", "Its own model", "One model", "Difference", "By seed"), rows)


if __name__ == "__main__":
    main()
