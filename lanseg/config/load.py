"""Builds a Config from its layers: a base, a recipe or file, flags, and `--set`. Later layers win."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from lanseg.config.schema import LENGTH_KEYS, Config
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.files import read_text

MAX_CONFIG_BYTES = 1 << 20
_MAX_ALIASES = 64

TRAIN_FLAGS = {
    "model": "model.name",
    "data": "data.path",
    "skip_bad": "data.skip_bad",
    "lr": "optimizer.lr",
    **{name: f"model.{name}" for name in ("encoder", "pretrained", "norm")},
    **{name: f"geometry.{name}" for name in ("size", "crop_top")},
    **{name: f"train.{name}" for name in ("steps", "epochs", "minutes", "batch_size", "batch_per_device", "devices")},
    **{name: f"train.{name}" for name in ("compile", "seed", "weights", "overfit", "save_every", "preview_every")},
    "stall_seconds": "train.stall_seconds",
}
"""The config key of each flag of `lanseg train`, and of each keyword of `lanseg.train`."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a repeated key silently replace the first."""
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if repeated := next((key for index, key in enumerate(keys) if key in keys[:index]), None):
            raise yaml.MarkedYAMLError(problem=f"{repeated!r} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


# Each key's type decides what its value is. YAML's guess makes 8 of the folder `0010`, and False of the class `no`.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def load_config(
    recipe: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
    assignments: Iterable[str] = (),
    base: Config | None = None,
) -> Config:
    """`flags` maps dotted keys to values, with None for not given. `assignments` are `key=value` strings."""
    tree = base.model_dump(mode="json") if base else {}
    source = "the settings"
    if recipe is not None:
        file = _find_recipe(str(recipe))
        source = f"{file}, or the flags"
        _apply(tree, _read_file(file))
    _apply(tree, {key: value for key, value in (flags or {}).items() if value is not None})
    _apply(tree, dict(_parse_assignment(text) for text in assignments))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        problems = dict(reversed([_explain(problem) for problem in error.errors()]))
        lines = "".join(f"\n  {key}: {text}" for key, text in reversed(problems.items()))
        raise LansegError(f"Mistakes in {source} (docs/configuration.md lists every key):{lines}") from None


def load_training_config(
    recipe: str | Path | None, flags: Mapping[str, Any], assignments: Iterable[str], base: Config | None
) -> Config:
    """`flags` are keyed as in TRAIN_FLAGS. A flag also clears the recipe's keys that would change what it means."""
    given = {name for name, value in flags.items() if value is not None}
    recipes_model = recipe and _read_file(_find_recipe(str(recipe))).get("model.name", Config().model.name)
    other_model = "model" in given and recipe and str(flags["model"]).lower() != str(recipes_model).lower()
    cleared = {
        "optimizer.reference_batch": "lr" in given,
        "model.encoder": other_model and "encoder" not in given,
        # `auto` accumulates to the recipe's.
        "train.batch_size": "batch_size" not in given and str(flags.get("batch_per_device")).isdigit(),
    }
    assignments = [*(f"{key}=null" for key, clear in cleared.items() if clear), *assignments]
    return load_config(recipe, {TRAIN_FLAGS[name]: flags[name] for name in given}, assignments, base)


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _find_recipe(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    known = recipes()
    if (stem := name.lower().removesuffix(".yaml")) not in known:
        raise unknown_name("config file or recipe", name, known)
    return known[stem]


def _parse_yaml(text: str, source: object) -> Any:
    try:
        if sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)) > _MAX_ALIASES:
            raise LansegError(f"{source} has more than {_MAX_ALIASES} YAML aliases. Write the values out.")
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise LansegError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _read_file(file: Path) -> dict[str, Any]:
    tree = _parse_yaml(read_text(file, MAX_CONFIG_BYTES).expandtabs(4), file) or {}
    if not isinstance(tree, dict):
        raise LansegError(f"{file} must hold sections of keys, such as `train:` with `steps: 1000` below it.")
    flat = _flatten(tree)
    # A file's paths are relative to the file, where that finds something.
    for key in ("data.path", "data.colors", "model.pretrained", "train.weights"):
        if isinstance(value := flat.get(key), str) and value and (file.parent / value).exists():
            flat[key] = str(file.parent / value)
    return flat


def _flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    flat = {}
    for section, content in tree.items():
        if isinstance(content, dict):
            flat.update({f"{section}.{key}": value for key, value in content.items()})
        elif content is not None:
            flat[str(section)] = content
    return {_normal_key(key): value for key, value in flat.items()}


def _normal_key(key: str) -> str:
    return re.sub(r"[ -]", "_", key.strip().lower())


def _parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise LansegError(f"--set {text}: write KEY=VALUE, such as --set optimizer.name=sgd.")
    return _normal_key(key), _parse_yaml(value, f"--set {text}")


def _apply(tree: dict[str, Any], layer: Mapping[str, Any]) -> None:
    if any(layer.get(f"train.{key}") is not None for key in LENGTH_KEYS) and isinstance(tree.get("train"), dict):
        tree["train"].update(dict.fromkeys(LENGTH_KEYS))  # A later length replaces an earlier one in any unit.
    for key, value in layer.items():
        *parents, leaf = key.split(".")
        node: Any = tree
        try:
            for parent in parents:
                if isinstance(node, dict) and node.get(parent) is None:
                    node[parent] = Config().model_dump(mode="json")["loss"] if parent == "loss" else {}
                node = node[int(parent) if isinstance(node, list) else parent]
            node[int(leaf) if isinstance(node, list) else leaf] = value
        except (ValueError, IndexError, TypeError):
            raise LansegError(f"There is no setting {key}. docs/configuration.md lists every key.") from None


def _explain(problem: Mapping[str, Any]) -> tuple[str, str]:
    # Pydantic adds the member of a union that it tried to the path.
    path = [str(part) for part in problem["loc"] if not re.search(r"[\[-]|^(str|bool|int)$", str(part))]
    if problem["type"] == "extra_forbidden":
        owner = getattr(Config(), path[0], None) if len(path) == 2 else Config() if len(path) == 1 else None
        known = type(owner).model_fields if isinstance(owner, BaseModel) else None
        return ".".join(path), str(unknown_name("key", path[-1], known)) if known else "unknown key."
    message = problem["msg"].removeprefix("Value error, ")
    given = f" (got {problem['input']!r:.80})" if isinstance(problem["input"], str | int | float) else ""
    return ".".join(path) or "config", f"{message}{given}."
