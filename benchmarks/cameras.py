"""One `lanelite` for several cameras, against a model for each. Every model sees as many samples of a set.

    python benchmarks/cameras.py DASHCAM CAMVID CULANE --set data.sets.2.colors=camvid [--steps 800]

Each set's markings are merged into one class. Scores are of the last weights, on each set's validation split.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from harness import print_table, scratch, train

import lanseg
from lanseg.config.load import load_config
from lanseg.config.request import as_assignments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="data.sets.N.KEY=VALUE")
    parser.add_argument("--steps", type=int, default=800, help="for each set")
    options = parser.parse_args()
    config = load_config(assignments=options.set).data

    def score(paths: list[Path], settings: list[str]) -> dict:
        steps = options.steps * len(paths)
        flags = [word for path in paths for word in ("--data", path)]
        flags += [word for setting in ("data.classes=[background,lane]", *settings) for word in ("--set", setting)]
        with scratch() as folder:
            train(folder / "run", "--model", "lanelite", "--steps", steps, "--save-every", steps, *flags)
            return lanseg.evaluate(folder / "run" / "last")

    together, rows = score(options.data, options.set)["by_data"], []
    for index, (path, (name, joint)) in enumerate(zip(options.data, together.items(), strict=True)):
        own = score([path], as_assignments({"data.sets.1": config.own(index).model_dump()}))
        alone, shared = own["foreground_miou"], joint["foreground_miou"]
        rows.append((name, f"{alone:.3f}", f"{shared:.3f}", f"{shared - alone:+.3f}"))
    print_table(("Set", "Its own model", "One model", "Difference"), rows)


if __name__ == "__main__":
    main()
