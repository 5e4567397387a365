"""Builds a Config from its layers: a base, a recipe or file, flags, and `--set`. Later layers win."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from lanseg.config.data import SetConfig, find_set
from lanseg.config.schema import LENGTH_KEYS, Config
from lanseg.system.errors import LansegError, unknown_name, warn_no_effect
from lanseg.system.text import read_text

MAX_CONFIG_BYTES = 1 << 20
_MAX_MISTAKES = 8
_PATH_KEYS = ("data.path", "data.colors", "model.pretrained", "train.weights", "train.unlabelled")
# One command loads its settings several times.
_warn_once = functools.cache(warn_no_effect)

TRAIN_FLAGS = {
    "model": "model.name",
    "data": "data.path",
    "skip_bad": "data.skip_bad",
    "unlabelled": "train.unlabelled",
    "lr": "optimizer.lr",
    **{name: f"model.{name}" for name in ("encoder", "pretrained", "norm")},
    **{name: f"geometry.{name}" for name in ("size", "crop_top", "crop_bottom")},
    **{name: f"train.{name}" for name in ("steps", "epochs", "minutes", "batch_size", "batch_per_device", "devices")},
    **{name: f"train.{name}" for name in ("compile", "seed", "weights", "overfit", "save_every", "preview_every")},
    **{name: f"train.{name}" for name in ("precision", "layout", "cudnn_search", "cinn", "sync_norm", "stall_seconds")},
}
"""The config key of each flag of `lanseg train`, and of each keyword of `lanseg.train`."""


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
        file = find_recipe(str(recipe))
        source = f"{file}, or the flags"
        _apply(tree, layer := dict(read_file(file)))
        if layer.get("data.path") and layer.get("data.sets") and (paths := (flags or {}).get("data.path")):
            tree["data"]["sets"] = _following(layer["data.sets"], layer["data.path"], paths, file)
    _apply(tree, {key: value for key, value in (flags or {}).items() if value is not None})
    _apply(tree, dict(parse_assignment(text) for text in assignments))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        mistakes = _first_mistakes(error.errors(include_url=False))
        raise LansegError(f"Mistakes in {source} (docs/configuration.md lists every key):{mistakes}") from None


def _following(sets: Any, before: Any, after: Any, file: Path) -> Any:
    """A file's `data.sets` go by place. When --data replaces its paths, each set keeps its own keys."""
    if not isinstance(sets, dict):
        return sets
    old, new = ([str(each) for each in paths] if isinstance(paths, list) else [str(paths)] for paths in (before, after))
    places = [find_set(path, old) for path in new]
    if None in places and {*sets} - {str(place + 1) for place in places if place is not None}:
        _warn_once(f"part of data.sets in {file}", f"it is not for {new[places.index(None)]}")
    keys = {str(number): str(place + 1) for number, place in enumerate(places, 1) if place is not None}
    return {number: sets[key] for number, key in keys.items() if key in sets}


def load_training_config(
    recipe: str | Path | None, flags: Mapping[str, Any], assignments: Iterable[str], base: Config | None
) -> Config:
    """`flags` are keyed as in TRAIN_FLAGS. A flag also clears the recipe's keys that would change what it means."""
    given = {name for name, value in flags.items() if value is not None}
    recipes_model = recipe and dict(read_file(find_recipe(str(recipe)))).get("model.name", Config().model.name)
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


def find_recipe(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    known = recipes()
    if (stem := name.lower().removesuffix(".yaml")) not in known:
        raise unknown_name("config file or recipe", name, known)
    return known[stem]


def read_file(file: Path) -> list[tuple[str, Any]]:
    """Dotted keys, such as `train.steps`, and their values as they were written."""
    text = read_text(file, MAX_CONFIG_BYTES).expandtabs(4)
    # Text from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"^[ \xa0]+|(?<=:)\xa0", lambda spaces: " " * len(spaces[0]), text, flags=re.MULTILINE)
    try:
        tree = parse_yaml(text, file) or {}
    except TooManyKeys as error:
        raise LansegError(f"{error}{_first_mistakes(_unknown_among(error.keys))}") from None
    if not isinstance(tree, dict):
        raise LansegError(f"{file} must hold sections of keys, such as `train:` with `steps: 1000` below it.")
    return [(key, _beside(file, key, value)) for key, value in _flatten(tree)]


def _beside(file: Path, key: str, value: Any) -> Any:
    """A file's paths are relative to the file, where that finds something."""
    if isinstance(value, dict) and re.fullmatch(r"data\.sets(\.\d+)?", key):
        return {name: _beside(file, f"{key}.{name}", each) for name, each in value.items()}
    if re.sub(r"sets\.\d+\.", "", key) not in _PATH_KEYS:
        return value
    if isinstance(value, list):
        return [_beside(file, key, each) for each in value]
    is_found = isinstance(value, str) and value and os.path.exists(file.parent / value)  # noqa: PTH110
    return str(file.parent / value) if is_found else value


def leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A whole section, or the list of losses or stages, as its separate keys."""
    is_list_of_sections = key in ("loss", "stages") and isinstance(value, list)
    is_section = isinstance(value, dict) and re.fullmatch(r"\w+|(loss|stages)\.\d+|data\.sets(\.\d+)?", key)
    if is_list_of_sections or is_section:
        for name, inner in enumerate(value) if is_list_of_sections else value.items():
            yield from leaves(f"{key}.{name}", inner)
    else:
        yield key, value


def _flatten(tree: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []
    for section, content in tree.items():
        if isinstance(content, dict):
            pairs += [(f"{section}.{key}", value) for key, value in content.items()]
        elif content is not None:
            pairs.append((str(section), content))
    return [(_normal_key(key), value) for key, value in pairs]


def _normal_key(key: str) -> str:
    return re.sub(r"[ -]", "_", key.strip().lower())


def parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise LansegError(f"--set {text}: write KEY=VALUE, such as --set optimizer.name=sgd.")
    return _normal_key(key), parse_yaml(value, f"--set {text}")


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


def _unknown_among(keys: Iterable[str]) -> list[Any]:
    tree: dict[str, Any] = {}
    for key in keys:
        section, _, name = _normal_key(key).partition(".")
        tree.setdefault(section, {}).update({name: None} if name else {})
    try:
        Config.model_validate(tree)
    except ValidationError as error:
        return [problem for problem in error.errors(include_url=False) if problem["type"] == "extra_forbidden"]
    return []


def _first_mistakes(problems: Sequence[Mapping[str, Any]]) -> str:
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
        owner = getattr(Config(), path[0], None) if len(path) == 2 else Config() if len(path) == 1 else None
        owner = SetConfig() if path[:2] == ["data", "sets"] else owner
        known = type(owner).model_fields if isinstance(owner, BaseModel) else None
        return ".".join(path), str(unknown_name("key", path[-1], known)) if known else "unknown key."
    message = problem["msg"].removeprefix("Value error, ")
    given = f" (got {problem['input']!r:.80})" if isinstance(problem["input"], str | int | float) else ""
    return ".".join(path) or "config", f"{message}{given}."


MAX_KEYS = 2000
MAX_ALIASED_VALUES = 10_000


class TooManyKeys(LansegError):
    def __init__(self, source: object, keys: list[str]) -> None:
        super().__init__(f"{source} has more than {MAX_KEYS:,} keys, which no config needs.")
        self.keys = keys
        """The sections and their keys, dotted, up to where reading stopped."""


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, source: object) -> None:
        super().__init__(text)
        self._source = source
        self._path: list[str] = []
        self._outer_keys: list[str] = []
        self._sizes: dict[yaml.Node, int] = {}
        self._key_count = self._aliased_values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """`index` is the key's node for a mapping's value, a number for an item of a list, and else None."""
        if is_value := isinstance(index, yaml.Node):
            self._count_key(str(index.value) if isinstance(index, yaml.ScalarNode) else "?")
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if is_alias:
            self._count_alias(node)
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            self._sizes[node] = 1 + sum(self._sizes[key] + self._sizes[value] for key, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            self._sizes[node] = 1 + sum(self._sizes[item] for item in node.value)
        else:
            self._sizes[node] = 1
        if is_value:
            self._path.pop()
        return node

    def _count_key(self, key: str) -> None:
        self._path.append(key)
        if len(self._path) <= 2:
            self._outer_keys.append(".".join(self._path))
        self._key_count += 1
        if self._key_count > MAX_KEYS:
            raise TooManyKeys(self._source, self._outer_keys)

    def _count_alias(self, node: yaml.Node) -> None:
        """A few aliases that each double the last stand for billions of values. One with no size yet holds itself."""
        self._aliased_values += self._sizes.get(node, MAX_ALIASED_VALUES + 1)
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise LansegError(
                f"The YAML aliases in {self._source} stand for more than {MAX_ALIASED_VALUES:,} values. "
                "Write the values out."
            )


# Each key's type decides what its value is. YAML's guess makes 8 of the folder `0010`, and False of the class `no`.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return _Loader(text, source).get_single_data()
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise LansegError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """YAML lets a repeated key silently replace the first."""
    counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
    if repeated := [key for key, count in counts.items() if count > 1]:
        raise yaml.MarkedYAMLError(problem=f"{repeated[0]!r} is given twice", problem_mark=node.start_mark)
