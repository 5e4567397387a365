"""Builds a Config from its layers: a base, a recipe or file, flags, and `--set`. Later layers win."""

from __future__ import annotations

import copy
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ValidationError

from lanseg import migrate
from lanseg.config.data import SetConfig, find_set
from lanseg.config.schema import LENGTH_KEYS, Config, LossTerm, Stage
from lanseg.system.errors import LansegError, unknown_name, warn_no_effect
from lanseg.system.text import parse_yaml, read_yaml

MAX_CONFIG_BYTES = 1 << 20
_MAX_MISTAKES = 8
_PATH_KEYS = ("data.path", "data.colors", "model.pretrained", "train.weights", "train.unlabelled")
# One command loads its settings several times.
_warn_once = functools.cache(warn_no_effect)


def load_config(
    recipe: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
    assignments: Iterable[str] = (),
    base: Config | Mapping[str, Any] | None = None,
) -> Config:
    """Merge the layers. `flags` maps dotted keys to values (None if not given). `assignments` are `key=value`."""
    tree = base.model_dump(mode="json") if isinstance(base, Config) else copy.deepcopy(dict(base or {}))
    source = "the settings"
    if recipe is not None:
        file = find_recipe(str(recipe))
        source = f"{file} or the flags"
        _apply(tree, layer := read_file(file).settings)
        if layer.get("data.path") and layer.get("data.sets") and (paths := (flags or {}).get("data.path")):
            tree["data"]["sets"] = _sets_for(paths, layer["data.path"], layer["data.sets"], file)
    _apply(tree, {key: value for key, value in (flags or {}).items() if value is not None})
    _apply(tree, dict(map(parse_assignment, assignments)))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        mistakes = _first_mistakes(error.errors(include_url=False))
        raise LansegError(f"Mistakes in {source} (docs/configuration.md lists every key):{mistakes}") from None


def dump_config(config: Config) -> str:
    tree = {"format_version": migrate.FORMAT_VERSION, **config.model_dump(mode="json")}
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten a section, or the list of losses or stages, into dotted keys and their values."""
    is_list_of_sections = key in ("loss", "stages") and isinstance(value, list)
    is_section = isinstance(value, dict) and re.fullmatch(r"\w+|(loss|stages)\.\d+|data\.sets(\.\d+)?", key)
    if is_list_of_sections or is_section:
        for name, inner in enumerate(value) if is_list_of_sections else value.items():
            yield from leaves(f"{key}.{name}", inner)
    else:
        yield key, value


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


def _sets_for(paths: Any, file_paths: Any, sets: Any, file: Path) -> Any:
    """Renumber `data.sets` when --data replaces the file's paths, so that each set keeps its overrides."""
    if not isinstance(sets, dict):
        return sets
    old, new = (list(map(str, each)) if isinstance(each, list) else [str(each)] for each in (file_paths, paths))
    places = [find_set(path, old) for path in new]
    if None in places and {*sets} - {str(place + 1) for place in places if place is not None}:
        _warn_once(f"part of data.sets in {file}", f"it is not for {new[places.index(None)]}")
    keys = {str(number): str(place + 1) for number, place in enumerate(places, 1) if place is not None}
    return {number: sets[key] for number, key in keys.items() if key in sets}


# Reading files and --set


class ConfigFile(NamedTuple):
    settings: dict[str, Any]
    """By dotted key, such as `train.steps`, with the values as they were written."""
    is_from_a_run: bool


def recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def find_recipe(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    known = recipes()
    if (stem := name.lower().removesuffix(".yaml")) not in known:
        raise unknown_name("config file or recipe", name, known)
    return known[stem]


def read_file(file: Path) -> ConfigFile:
    tree = read_yaml(file, MAX_CONFIG_BYTES, with_null=True) or {}
    if not isinstance(tree, dict):
        raise LansegError(f"{file} must hold sections of keys, such as `train:` with `steps: 1000` below it.")
    try:
        of_run = migrate.run_config(tree, file)
    except (ValueError, KeyError, TypeError) as error:
        raise LansegError(f"{file} looks like a run's config.yaml, but is damaged: {error!r}.") from None
    pairs: list[tuple[str, Any]] = []
    for section, content in (tree if of_run is None else of_run).items():
        if isinstance(content, dict):
            pairs += [(_normal_key(f"{section}.{key}"), value) for key, value in content.items()]
        elif content is not None:
            pairs.append((_normal_key(section), content))
    return ConfigFile({key: _beside(file, key, value) for key, value in pairs}, of_run is not None)


def _beside(file: Path, key: str, value: Any) -> Any:
    """Resolve a path in a config file relative to that file, if it exists there."""
    if isinstance(value, dict) and re.fullmatch(r"data\.sets(\.\d+)?", key):
        return {name: _beside(file, f"{key}.{name}", each) for name, each in value.items()}
    if re.sub(r"sets\.\d+\.", "", key) not in _PATH_KEYS:
        return value
    if isinstance(value, list):
        return [_beside(file, key, each) for each in value]
    is_found = isinstance(value, str) and value and os.path.exists(file.parent / value)  # noqa: PTH110
    return str(file.parent / value) if is_found else value


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`. The value stays text, unless it is a YAML list or map, is in quotes, or is null."""
    key, equals, typed = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise LansegError(f"--set {text} is not a setting. Write KEY=VALUE, such as --set optimizer.name=sgd.")
    if typed.lower() in ("", "null", "~"):
        return _normal_key(key), None
    # To YAML, a pattern such as *night* is an alias. Quoted text is matched first, so that it stays as it is.
    patterns = r"""(?<![^\[{, ])(?:'[^']*'|"[^"]*")|(?<=[\[,]) *(\*[^,\]']*)"""
    escaped = re.sub(patterns, lambda found: f" '{found[1].strip()}'" if found[1] else found[0], typed)
    try:
        value = parse_yaml(escaped, f"--set {text}", with_null=True)
    except LansegError:
        if typed[0] in "[{" and "," in typed:  # A malformed list, as opposed to a pattern such as [0-9]*.
            raise
        value = typed
    is_structured = isinstance(value, list | dict) or typed[0] in "'\""
    return _normal_key(key), value if is_structured else typed


def _normal_key(key: str) -> str:
    return re.sub(r"[ -]", "_", key.strip().lower())


# Explaining mistakes


def _first_mistakes(problems: Iterable[Mapping[str, Any]]) -> str:
    mistakes: dict[str, str] = {}
    for problem in problems:
        key, text = _explain(problem)
        if key not in mistakes and len(mistakes) == _MAX_MISTAKES:
            mistakes["..."] = "there are more."
            break
        mistakes.setdefault(key, text)
    return "".join(f"\n  {key:.80}: {text}" for key, text in mistakes.items())


def _explain(problem: Mapping[str, Any]) -> tuple[str, str]:
    # Pydantic adds the member of a union that it tried to the path.
    path = [str(part) for part in problem["loc"] if not re.search(r"[\[-]|^(str|bool|int)$", str(part))]
    if problem["type"] == "extra_forbidden":
        owner: Any = type(getattr(Config(), path[0], None)) if len(path) == 2 else Config if len(path) == 1 else None
        owner = SetConfig if path[:2] == ["data", "sets"] else owner
        owner = {"loss": LossTerm, "stages": Stage}.get(path[0], owner) if len(path) == 3 else owner
        known = owner.model_fields if owner and issubclass(owner, BaseModel) else None
        return ".".join(path), str(unknown_name("key", path[-1], known)) if known else "unknown key."
    message = problem["msg"].removeprefix("Value error, ")
    given = f" (got {problem['input']!r:.80})" if isinstance(problem["input"], str | int | float) else ""
    return ".".join(path) or "config", f"{message}{given}."
