"""The one place that knows which settings can have no effect, and warns of them.

A rule maps a key, or a whole section, to the reason. It speaks only for a key that the user stated.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanseg.config.request import Request, Stated
from lanseg.config.schema import LENGTH_KEYS, Config
from lanseg.system.errors import warn_no_effect

Reasons = Mapping[str, str]

_LOSS_OF_KEY = {"gamma": "focal", "alpha": "tversky", "beta": "tversky", "keep": "hard_pixels"}
_ONLY_ON_CUDA = ("train.amp", "train.precision", "train.cudnn_search", "train.cinn")
_ONLY_IN_TRAINING = ("data.normalisation", "data.repeat_threshold", "data.cache", "data.workers", "data.pipeline")
# What each verb reads. The rest of the config is for training.
_SECTIONS_READ = {"check": ("data", "geometry", "stages")}
_NOT_READ = {"check": ("data.skip_bad",)}
_MAX_NAMED = 8


def warn_unused_in_training(
    request: Request, config: Config, *, on_gpu: bool, resumed: Path | None = None, also: Reasons | None = None
) -> None:
    """`config` has the run's choices filled in. `resumed` is the run's folder, if it goes on from a checkpoint.

    `also` holds the reasons that only the caller knows, such as the data set's.
    """
    stated = request.stated()
    values = {setting.key: setting.value for setting in stated}
    rules = [*_geometry_rules(config, values), *_recipe_rules(config, values), *_start_rules(config, values, resumed)]
    rules += _program_rules(config, values, on_gpu)
    _warn(stated, {**dict(rules), **(also or {})})


def warn_unused_in_reading(request: Request, verb: str, *, also: Reasons | None = None) -> None:
    """For the verbs that do not train. A recipe is written for training, so its other keys draw no warning."""
    stated, config = request.stated(), request()
    read = _SECTIONS_READ.get(verb, ("data",))
    other_sections = [section for section in Config.model_fields if section not in read]
    for_training = [*_ONLY_IN_TRAINING, *_NOT_READ.get(verb, ("data.flip_pairs",)), *other_sections]
    for_training += [f"data.sets.{n}.{key}" for n in config.data.sets for key in ("crop_top", "crop_bottom", "weight")]
    rules = dict.fromkeys(for_training, f"it is a setting of training, which `lanseg {verb}` does not read")
    stated = [each for each in stated if each.origin not in ("recipe", "record") or not _reason(each.key, rules)]
    values = {setting.key: setting.value for setting in stated}
    geometry = dict(_geometry_rules(config, values)) if "geometry" in read else {}
    _warn(stated, {**rules, **geometry, **(also or {})})


def _geometry_rules(config: Config, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key in ("geometry.crop_top", "geometry.crop_bottom"):
        if config.geometry.birds_eye and str(values.get(key)).lower() != "auto":
            yield key, "geometry.birds_eye replaces the crop"


def _recipe_rules(config: Config, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for index, term in enumerate(config.loss):
        for key, owner in _LOSS_OF_KEY.items():
            if term.name != owner:
                reason = f"it belongs to the {owner} loss, and this term is {term.name}"
                yield f"loss.{index}.{key}", reason.replace("hard_pixels", "ohem")
        if ":" in term.name:
            yield f"loss.{index}.class_weights", "a loss of your own takes only weight and start"
    optimizer = config.optimizer
    if optimizer.schedule != "cyclic":
        yield "optimizer.cycles", f"it belongs to the cyclic schedule, and optimizer.schedule is {optimizer.schedule}"
    if optimizer.schedule == "constant":
        yield from ((f"optimizer.{key}", "the constant schedule never falls") for key in ("floor", "hold"))
    if optimizer.name != "muon":
        yield "optimizer.muon_rows", f"it belongs to muon, and the optimizer is {optimizer.name}"
    if optimizer.name == "sgd":
        yield "optimizer.beta2", "sgd keeps no average of squared gradients"
    if ":" in config.model.name:
        yield "model.norm", "a network of your own chooses its norms"
    elif config.model.encoder is None and config.model.name != "deeplabv3p_ours":
        yield "optimizer.encoder_lr_scale", f"{config.model.name} has no separate encoder"
    if config.train.overfit:
        asked = [key for key, value in values.items() if key.startswith("augment.") and _is_on(value)]
        yield from ((key, "--overfit turns augmentation off") for key in asked)
    if len(config.stages) == 1:
        yield "stages.0.share", "the only stage is the whole run"
        if "geometry.size" in values:
            yield "stages.0.size", "geometry.size replaces it"
    if config.train.batch_size:
        for index in range(len(config.stages)):
            yield f"stages.{index}.batch_size", "train.batch_size replaces it"
    if config.data.path is None:
        yield "data.exclude", "this run trains on generated scenes"


def _program_rules(config: Config, values: Mapping[str, Any], on_gpu: bool) -> Iterator[tuple[str, str]]:
    asked = {key for key, value in values.items() if _is_on(value) and str(value).lower() != "float32"}
    if not on_gpu:
        yield from ((key, "it applies to CUDA devices") for key in _ONLY_ON_CUDA if key in asked)
    if "train.sync_norm" in asked and config.model.norm != "batch":
        yield "train.sync_norm", f"{config.model.norm} norm has no batch statistics to share"


def _start_rules(config: Config, values: Mapping[str, Any], resumed: Path | None) -> Iterator[tuple[str, str]]:
    if resumed:
        reason = "--resume goes on from the run's own checkpoint. To start from other weights, give a new --out"
        weights = values.get("train.weights")
        # A checkpoint inside the run folder is where to resume from.
        if weights and not Path(weights).resolve().is_relative_to(resumed.resolve()):
            yield "train.weights", reason
        if _is_on(values.get("model.pretrained")):
            yield "model.pretrained", reason
    elif config.train.weights:
        yield "model.pretrained", "--weights gives every weight of the network"
    elif _is_on(values.get("model.pretrained")) and not config.model.pretrained:
        absent = f"no ImageNet weights are published for {config.model.encoder or config.model.name}"
        yield "model.pretrained", "the starter has no group norm" if config.model.name == "lanelite" else absent


def _replaced(stated: Sequence[Stated]) -> Iterator[tuple[Stated, str]]:
    """Replacing a file's value is what the layers are for. Two values in one file or command line are a slip."""

    def place(setting: Stated) -> tuple[bool, str]:
        is_length = setting.key.removeprefix("train.") in LENGTH_KEYS
        return setting.origin in ("flag", "set"), "length" if is_length else setting.key

    winners = {place(setting): setting for setting in stated}
    for setting in stated:
        last = winners[place(setting)]
        if (last.key, str(last.value).lower()) != (setting.key, str(setting.value).lower()):
            yield setting, f"the later {last.key}={last.value} replaces its value {setting.value}"


def _warn(stated: Sequence[Stated], rules: Reasons) -> None:
    """One line for each reason."""
    last = {setting.key: setting for setting in stated}
    found = [*_replaced(stated), *((setting, _reason(key, rules)) for key, setting in last.items())]
    names = defaultdict(list)
    for setting, reason in found:
        if reason:
            names[reason].append(setting.name)
    for reason, named in names.items():
        more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
        warn_no_effect(f"{'each of ' if len(named) > 1 else ''}{', '.join(named[:_MAX_NAMED])}{more}", reason)


def _reason(key: str, rules: Reasons) -> str:
    return next((reason for rule, reason in rules.items() if key == rule or key.startswith(f"{rule}.")), "")


def _is_on(value: Any) -> bool:
    """Asking for something to be off, where it is off anyway, deserves no warning. Values are as they were written."""
    return str(value).lower() not in ("none", "auto", "false", "no", "off", "0", "0.0")
