"""What a command asked for, with where each setting was stated."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from lanseg.config.load import (
    TRAIN_FLAGS,
    find_recipe,
    leaves,
    load_config,
    load_training_config,
    parse_assignment,
    read_file,
    recipes,
)
from lanseg.config.schema import LENGTH_KEYS, Config

Origin = Literal["recipe", "record", "file", "flag", "set"]
"""A recipe ships with lanseg. A record is a copy of a run's config.yaml, and a file is any other."""

# A record holds lanseg's own choice for these.
_FILLED_IN = ("model.pretrained", "geometry.crop_top", "geometry.crop_bottom", "train.weights")


@dataclass(frozen=True)
class Stated:
    key: str
    value: Any
    origin: Origin

    @property
    def name(self) -> str:
        """The key, and the flag if the user typed that."""
        flags = [flag for flag, key in TRAIN_FLAGS.items() if key == self.key and self.origin == "flag"]
        if not flags:
            return self.key
        return f"--{'no-' if self.value is False else ''}{flags[0].replace('_', '-')} ({self.key})"


@dataclass(frozen=True)
class Request:
    recipe: str | Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Keyed as in TRAIN_FLAGS, with None for not given."""
    assignments: Sequence[str] = ()

    def __call__(self, base: Config | None = None) -> Config:
        """The settings, laid over `base`."""
        return load_training_config(self.recipe, self.flags, self.assignments, base)

    def stated(self) -> list[Stated]:
        """Each value that the user gave, the weakest layer's first. A term of the loss gives `loss.0.name`."""
        settings = [
            *(_stated_in(find_recipe(str(self.recipe))) if self.recipe is not None else ()),
            *(Stated(TRAIN_FLAGS[flag], value, "flag") for flag, value in self.flags.items()),
            *(Stated(*leaf, "set") for text in self.assignments for leaf in leaves(*parse_assignment(text))),
        ]
        return [setting for setting in settings if setting.value is not None]


def as_assignments(settings: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Python's `settings` as the values of `--set`."""
    if isinstance(settings, Mapping):
        return [f"{key}={_as_yaml(value)}" for key, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


def _as_yaml(value: Any) -> str:
    """JSON alone writes a character outside the BMP as two, which YAML does not join again."""
    plain = json.loads(json.dumps(value, default=os.fspath))
    return yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=10**9).strip()[1:-1]


def _stated_in(file: Path) -> Iterator[Stated]:
    content = read_file(file)
    settings = [leaf for key, value in content for leaf in leaves(key, value)]
    # Only one length can be set, so no person writes all four.
    if not all(f"train.{key}" in dict(content) for key in LENGTH_KEYS):
        origin: Origin = "recipe" if file in recipes().values() else "file"
        yield from (Stated(key, value, origin) for key, value in settings)
    elif not (file.name == "config.yaml" and file.with_name("val.txt").exists()):
        # A record holds every key, so what the user meant is what is not at its default.
        dump = load_config(file).model_dump(mode="json", exclude_defaults=True)
        changed = {leaf for key, value in dump.items() for leaf, _ in leaves(key, value)} - set(_FILLED_IN)
        yield from (Stated(key, value, "record") for key, value in settings if key in changed)
