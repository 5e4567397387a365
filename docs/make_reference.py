"""Writes the reference pages from the code: python docs/make_reference.py

The text above each page's marker is written by hand, and is kept.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import inspect
import io
import itertools
import json
import sys
import tempfile
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent))

import lanseg  # noqa: E402
from lanseg import cli  # noqa: E402
from lanseg.config.data import DataConfig, SetConfig  # noqa: E402
from lanseg.config.load import leaves  # noqa: E402
from lanseg.config.request import TRAIN_FLAGS  # noqa: E402
from lanseg.config.schema import Config, ModelConfig  # noqa: E402
from lanseg.lanes import Event, Lane  # noqa: E402
from lanseg.models import catalog  # noqa: E402
from lanseg.predict.prediction import Prediction  # noqa: E402
from tests.predict.videos import write_video  # noqa: E402
from tests.training.runs import write_roads  # noqa: E402

MARKER = "<!-- The rest is generated. Edit the code, and run: python docs/make_reference.py -->"
PUBLIC_METHODS = {"Predictor": ("__call__", "stream", "track"), "Trainer": ("fit",), "Prediction": ("overlay",)}


def table(head: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [head.split(", "), ["---"] * len(head.split(", ")), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def commands() -> Iterator[str]:
    def usage(action: argparse.Action) -> str:
        value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or ())
        return ", ".join(f"`{f'{flag} {value}'.strip()}`" for flag in action.option_strings) or f"`{value}...`"

    for parser in cli.build_parsers()[1:]:
        yield f"## {parser.prog}\n\n{parser.description}"
        yield "\n".join(["```text", *(line.strip() for line in (parser.epilog or "").splitlines()[1:]), "```"])
        yield table("Argument, Meaning", [(usage(each), each.help) for each in parser._actions if each.dest != "help"])


def within(annotation: Any) -> Iterator[Any]:
    """A type and all its parts, down to the values of a Literal."""
    yield annotation
    for part in typing.get_args(annotation):
        yield from within(part)


def code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def settings(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, str, str]]:
    flags = {key: f"--{name.replace('_', '-')}" for name, key in TRAIN_FLAGS.items()}
    known_flags = cli.build_parsers(["train"])[1]._option_string_actions
    for name, field in section.model_fields.items():
        if section is SetConfig and name in DataConfig.model_fields:
            continue
        parts, meaning, key = list(within(field.annotation)), field.description, prefix + name
        choices = [part for part in parts if isinstance(part, str)]
        if len(choices) > 1 and not all(choice in meaning for choice in choices):
            meaning += f" One of {', '.join(map(code, choices))}."
        if flags.get(key) in known_flags and flags[key] not in meaning:
            meaning += f" Flag: `{flags[key]}`."
        yield code(key), "" if field.is_required() or field.default in (None, [], {}) else code(field.default), meaning
        for inner in (part for part in parts if hasattr(part, "model_fields")):
            yield from settings(inner, f"{key}.N." if inner is SetConfig else f"{key}.")


def configuration() -> Iterator[str]:
    for name, field in Config.model_fields.items():
        yield f"## {name}\n\n{field.description}"
        for section in (part for part in within(field.annotation) if hasattr(part, "model_fields")):
            yield table(
                "Key, Default, Meaning", settings(section, name + ("." if section is field.annotation else ".N."))
            )
    rows: dict[tuple[str, ...], list[str]] = {}
    for name, entry in catalog.NETWORKS.items():
        keys = dict(itertools.chain.from_iterable(leaves(*section) for section in entry.recipe.items()))
        rates = [
            catalog.default_lr(ModelConfig(name=name, pretrained=on), keys["optimizer.name"]) for on in (True, False)
        ]
        row = *map(str, rates), ", ".join(code(f"{key}={value}") for key, value in keys.items())
        rows.setdefault(row, []).append(code(name))
    yield "## Default recipes\n\nLearning rates are for a global batch of 8. Each optimizer has its own default rate."
    head = "Network, Learning rate, With `--no-pretrained`, Settings"
    yield table(head, [(", ".join(names), *row) for row, names in rows.items()])


def attributes(owner: type) -> dict[str, str]:
    """The properties and fields that have a docstring."""
    body = ast.parse(inspect.getsource(owner)).body[0].body
    found = {
        field.target.id: text.value.value
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
    return found | {
        name: each.__doc__ for name, each in vars(owner).items() if isinstance(each, property) and each.__doc__
    }


def described(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`\n\n{inspect.getdoc(function)}"


def api() -> Iterator[str]:
    names = sorted(lanseg.__all__, key=str.lower)
    for owner in [*(getattr(lanseg, name) for name in names), Prediction, Lane, Event]:
        name, is_result = owner.__name__, owner.__name__ not in names
        yield f"## {name}"
        yield inspect.getdoc(owner) if is_result or owner is lanseg.LansegError else described(f"lanseg.{name}", owner)
        if is_result and (found := attributes(owner)):
            yield table("Attribute, Meaning", [(code(key), text) for key, text in found.items()])
        for method in PUBLIC_METHODS.get(name, ()):
            yield described(f"{name.lower()}.{method}".removesuffix(".__call__"), getattr(owner, method))


def printed(*words: object) -> list[dict[str, Any]]:
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        assert cli.main([*map(str, words), "--json"]) == 0, errors.getvalue()
    return [json.loads(line) for line in output.getvalue().splitlines()]


def real_outputs(folder: Path) -> dict[str, list[dict[str, Any]]]:
    """Objects that lanseg writes, by their heading. The settings are those that give the most keys."""
    sets = [write_roads(folder / name, seed=seed) for seed, name in enumerate("ab")]
    data, video = ["--data", sets[0], "--data", sets[1]], folder / "clip.mp4"
    write_video(video, [np.zeros((32, 64, 3), np.uint8)])
    tiny = {"model": "lanelite", "pretrained": False, "size": (64, 32), "steps": 1}
    run = lanseg.Trainer(data=sets, out=folder / "run", **tiny).fit()["run"]
    official = DOCS.parent / "tests" / "evaluation" / "official"
    return {
        "Lanes": printed("infer", sets[0] / "val" / "images", video, "--lane-width", 3, "--out", folder / "out"),
        "Each lane": [Lane(np.ones((32, 2)), 1, "lane", 1, track=1).as_json(in_metres=True)],
        "The training log": [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()],
        "Scores": printed("eval", "--weights", run, *data, "--out", folder / "review"),
        "TuSimple's score": printed(
            "eval",
            "--format",
            "tusimple",
            "--truth",
            official / "tusimple/truth.json",
            "--pred",
            official / "tusimple/pred.json",
        ),
        "CULane's and CurveLanes' scores": printed(
            "eval", "--format", "culane", "--truth", official / "culane/truth", "--pred", official / "culane/pred"
        ),
        "Comparisons": printed("compare", run, run / "last", "--out", folder / "review"),
        "Data checks": printed("check", *sets),
        "Exports": [lanseg.export(run, format="paddle", out=folder / "export")],
    }


def json_keys() -> Iterator[str]:
    """The keys are those of real outputs. Their meanings are in json_keys.yaml, or else in docstrings."""
    meanings = yaml.safe_load((DOCS / "json_keys.yaml").read_text(encoding="utf-8"))
    lane = attributes(Lane)
    docstrings = {"Lanes": attributes(Prediction), "Each lane": {**lane, "class": lane["class_name"]}}
    with tempfile.TemporaryDirectory() as folder:
        outputs = real_outputs(Path(folder))
    for heading, objects in outputs.items():
        keys, about, own = [*dict.fromkeys(itertools.chain(*objects))], *meanings[heading].values()
        texts = {
            key: text.replace("None", "`null`").replace("False", "`false`")
            for key, text in docstrings.get(heading, {}).items()
        } | own
        if wrong := [key for key in keys if key not in texts] + [key for key in own if key not in keys]:
            sys.exit(f'Under "{heading}" in docs/json_keys.yaml, add or remove: {", ".join(wrong)}.')
        yield f"## {heading}\n\n{about.strip()}"
        yield table("Key, Meaning", [(code(key), texts[key]) for key in keys])


PAGES = {"commands.md": commands, "configuration.md": configuration, "api.md": api, "json.md": json_keys}


def page(name: str) -> str:
    by_hand = (DOCS / name).read_text(encoding="utf-8").partition(MARKER)[0]
    return "\n\n".join([by_hand + MARKER, *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(page(name), encoding="utf-8")
