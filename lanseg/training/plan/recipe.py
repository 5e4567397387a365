"""The optimizer and loss that a network trains with by default, and its learning rate at a given batch."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

from lanseg.config.optimizer import OptimizerConfig
from lanseg.config.schema import Config, LossTerm, ModelConfig
from lanseg.models import catalog

_REFERENCE_BATCH = 8
_SGD_LR = 0.02
_MUON_GAIN = 4
"""Its updates are orthogonal, and stay stable at this many times AdamW's rate."""


@dataclass(frozen=True)
class OptimizerPlan:
    name: str
    momentum: float
    beta2: float
    encoder_lr_scale: float
    head_lr_scale: float
    muon_rows: int
    """0 keeps each kernel whole."""
    weight_decay: float
    clip_norm: float
    ema: float

    @classmethod
    def of(cls, settled: OptimizerConfig) -> OptimizerPlan:
        values = {field.name: getattr(settled, field.name) for field in fields(cls)}
        values["muon_rows"] = settled.muon_rows or 0
        return cls(**values)


def settle_optimizer(config: OptimizerConfig, model: ModelConfig) -> OptimizerConfig:
    """Fill in what was left open. A run stores the result, so a resume keeps its own recipe."""
    # Tuned values belong together, so naming an optimizer sets them all aside. So does a rate, which has always been
    # that of the network's plain optimizer.
    named = config.name or (catalog.find_entry(model.name).optimizer if config.lr else None)
    recipe = {"name": named} if named else catalog.default_recipe(model)
    name = recipe["name"]
    lr = _SGD_LR if name == "sgd" else catalog.default_lr(model) * (_MUON_GAIN if name == "muon" else 1)
    weight_decay = 1e-4 if name == "sgd" else 0.05
    left_open = {key: value for key, value in recipe.items() if key not in config.model_fields_set}
    return config.replace(**left_open).replace(
        name=name,
        lr=config.lr or recipe.get("lr", lr),
        reference_batch=config.reference_batch or (None if config.lr else _REFERENCE_BATCH),
        weight_decay=weight_decay if config.weight_decay is None else config.weight_decay,
    )


def settle_loss(config: Config, model: ModelConfig) -> list[LossTerm]:
    """The recipe's loss goes with its optimizer, so whatever sets that aside, or any key of `loss`, does this too."""
    is_own = "loss" in config.model_fields_set or config.optimizer.name or config.optimizer.lr
    return config.loss if is_own else list(catalog.recipe_loss(model)) or config.loss


def peak_lr(settled: OptimizerConfig, global_batch: int) -> tuple[float, str]:
    """The rate and its arithmetic: in proportion to the batch for SGD, and to its square root otherwise."""
    assert settled.lr is not None
    if settled.reference_batch is None:
        return settled.lr, f"{settled.lr:.3g} as given"
    ratio, written = global_batch / settled.reference_batch, f"({global_batch}/{settled.reference_batch})"
    lr = settled.lr * (ratio if settled.name == "sgd" else math.sqrt(ratio))
    return lr, f"{settled.lr:.3g} × {'' if settled.name == 'sgd' else '√'}{written} = {lr:.3g}"
