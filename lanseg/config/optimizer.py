"""The `optimizer` section: the update rule, its rate and its schedule."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from lanseg.config.fields import Amount, AnyCase, Count, Positive, Section, Share


class OptimizerConfig(Section):
    """A stored config may lack a key, so a default never changes. A network's tuned values are in its recipe."""

    name: Annotated[Literal["adamw", "muon", "sgd"] | None, AnyCase] = None
    lr: Positive | None = None
    reference_batch: Count | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    beta2: Annotated[float, Field(ge=0, lt=1)] = 0.999
    encoder_lr_scale: Positive = 1.0
    head_lr_scale: Positive = 1.0
    muon_rows: Count | None = None
    weight_decay: Amount | None = None
    clip_norm: Amount = 5.0
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.999
    schedule: Annotated[Literal["poly", "cosine", "cyclic", "constant"], AnyCase] = "poly"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.03
    hold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    floor: Share = 0.0
    cycles: Count = 1
