"""What a command asked for: a recipe or file, flags, and `--set`."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from lanseg.config.fields import Section
from lanseg.config.load import find_recipe, leaves, load_config, parse_assignment, read_file
from lanseg.config.schema import Config
from lanseg.system.errors import LansegError, quoted, warn_no_effect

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

NOT_SET, IN_FILE, ON_COMMAND_LINE = range(3)


@dataclass(frozen=True)
class Request:
    recipe: str | Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Keyed as in TRAIN_FLAGS, with None for not given."""
    assignments: Sequence[str] = ()

    def __call__(self, base: Config | Mapping[str, Any] | None = None) -> Config:
        """The config: these settings applied on top of `base`."""
        flags = {TRAIN_FLAGS[name]: value for name, value in self.flags.items()}
        # --lr is used as given, so it turns off a recipe's scaling by batch size.
        unscaled = [] if flags.get("optimizer.lr") is None else ["optimizer.reference_batch=null"]
        return load_config(self.recipe, flags, [*unscaled, *self.assignments], base)

    def origin(self, key: str) -> int:
        """Where the user set a dotted key, such as `loss.0.name`. A higher origin overrides a lower one."""
        return self._origins.get(key, NOT_SET)

    @cached_property
    def _origins(self) -> dict[str, int]:
        file = None if self.recipe is None else read_file(find_recipe(str(self.recipe)))
        # A run's config.yaml holds every key, whether or not anybody chose it.
        in_file = file.settings if file and not file.is_from_a_run else {}
        typed = {TRAIN_FLAGS[name]: value for name, value in self.flags.items()}
        typed |= dict(map(parse_assignment, self.assignments))
        return {
            key: origin
            for origin, layer in ((IN_FILE, in_file), (ON_COMMAND_LINE, typed))
            for setting in layer.items()
            for key, value in leaves(*setting)
            if value is not None
        }

    def refuse_inapplicable(self, config: Config) -> None:
        """Raise if another key makes a key ineffective, such as `gamma` on a Dice loss.

        It is no error if a flag makes a key of the config file ineffective, since flags override the file.
        """
        sections: dict[str, Section] = {"geometry": config.geometry, "optimizer": config.optimizer}
        sections |= {f"loss.{index}": term for index, term in enumerate(config.loss)}
        for name, section in sections.items():
            for key, rule in section.inapplicable():
                if self.origin(f"{name}.{key}") >= max(self.origin(f"{name}.{rule.key}"), IN_FILE):
                    wanted = " or ".join("not set" if value is None else value for value in rule.values)
                    raise LansegError(
                        f"{name}.{key} applies only if {name}.{rule.key} is {wanted}. Remove it, or change that key."
                    )

    def warn_unused(self, reasons: Mapping[str, str], reads: Collection[str] = tuple(Config.model_fields)) -> None:
        """Warn about each key that the user set and this command ignores.

        `reasons` says, by key or section, why the data set does not use it. `reads` lists the sections that the command
        uses. Other sections of a config file get no warning, since they are for training.
        """
        for key, origin in self._origins.items():
            if reason := next((why for unused, why in reasons.items() if f"{key}.".startswith(f"{unused}.")), None):
                warn_no_effect(key, reason)
            elif origin == ON_COMMAND_LINE and key.partition(".")[0] not in reads:
                warn_no_effect(key, "only training reads it")


def as_assignments(settings: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Convert the Python API's `settings` to `--set` values."""
    if isinstance(settings, Mapping):
        return [f"{key}={_as_yaml(value)}" for key, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


def as_setting(key: str, value: object) -> str:
    """The flag that gives a key this value, ready to paste."""
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=10**6)
    return quoted("--set", f"{key}={text.strip()[1:-1]}")


def _as_yaml(value: Any) -> str:
    """A value as YAML. JSON would write a character outside the BMP as a surrogate pair, which YAML does not join."""
    plain = json.loads(json.dumps(value, default=os.fspath))
    return yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=10**9).strip()[1:-1]
