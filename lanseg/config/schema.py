"""Every setting, typed. A released key keeps its name and meaning."""

from __future__ import annotations

import itertools
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lanseg.config.data import DataConfig
from lanseg.config.fields import (
    Amount,
    AnyCase,
    Count,
    NetworkSize,
    PartName,
    Point,
    Positive,
    Rows,
    Section,
    Share,
    Texts,
    parse_size,
)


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


class ModelConfig(Section):
    name: PartName = "deeplabv3p"
    encoder: Annotated[str | None, AnyCase] = None
    pretrained: bool | str = Field(default=True, union_mode="left_to_right")
    norm: Annotated[Literal["batch", "group", "frozen"], AnyCase] = "batch"


class BirdsEye(Section):
    """Four points of the frame, in pixels, and where they land, as shares of the network's width and height."""

    source: tuple[Point, Point, Point, Point]
    target: tuple[Point, Point, Point, Point]

    @model_validator(mode="after")
    def _invertible(self) -> BirdsEye:
        for (ax, ay), (bx, by), (cx, cy) in itertools.chain(
            itertools.combinations(self.source, 3), itertools.combinations(self.target, 3)
        ):
            if abs((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)) < 1e-9:
                raise ValueError("three of the four points lie on one line")
        return self


class GeometryConfig(Section):
    size: NetworkSize | None = None
    crop_top: Rows = "auto"
    crop_bottom: Rows = 0
    frame: Annotated[tuple[Count, Count], BeforeValidator(parse_size)] | None = None
    birds_eye: BirdsEye | None = None


class AugmentConfig(Section):
    """Chances are `flip`, `blur` and `shadow`. The rest are the largest change either way. 0 turns one off."""

    flip: Share = 0.5
    scale: Annotated[float, Field(ge=0, le=3)] = 0.25
    shift: Share = 0.08
    rotation: Annotated[float, Field(ge=0, le=180)] = 3.0
    shear: Annotated[float, Field(ge=0, le=2)] = 0.3
    brightness: Share = 0.2
    contrast: Share = 0.25
    gamma: Amount = 0.5
    hue: Annotated[float, Field(ge=0, le=180)] = 8.0
    blur: Share = 0.1
    shadow: Share = 0.3


LOSSES = ("cross_entropy", "bce", "focal", "dice", "tversky", "lovasz", "ohem")


def _loss_name(name: str) -> str:
    if name in ("ohem", "hard_pixels"):
        return "hard_pixels"  # The name that run folders hold.
    if name not in LOSSES and ":" not in name:
        raise ValueError(f"choose from {', '.join(LOSSES)}, or name your own as package.module:callable")
    return name


class LossTerm(Section):
    name: Annotated[PartName, AfterValidator(_loss_name)]
    weight: Positive = 1.0
    start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    class_weights: list[Amount] | Literal["auto"] | None = None
    gamma: Amount = 2.0
    alpha: Amount = 0.3
    beta: Amount = 0.7
    keep: Annotated[float, Field(gt=0, le=1)] = 0.1


class Stage(Section):
    """A part of the run at its own size. The learning-rate schedule starts again in each."""

    size: NetworkSize
    share: Positive = 1.0
    batch_size: Count | None = None


class TrainConfig(Section):
    steps: Count | None = None
    epochs: Positive | None = None
    samples: Count | None = None
    minutes: Positive | None = None
    batch_size: Count | None = None
    batch_per_device: Annotated[Count | Literal["auto"] | None, AnyCase] = None
    devices: Annotated[str, AnyCase] = "auto"
    compile: bool | None = None
    amp: bool = True
    precision: Annotated[Literal["auto", "float32", "float16", "bfloat16"], AnyCase] = "auto"
    layout: Annotated[Literal["auto", "nchw", "nhwc"], AnyCase] = "auto"
    cudnn_search: bool | None = None
    cinn: bool | None = None
    sync_norm: bool | None = None
    best_by: Annotated[Literal["miou", "lane_f1"], AnyCase] = "miou"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    weights: str | None = None
    unlabelled: Texts = []
    overfit: Count | None = None
    save_every: Count | None = None
    preview_every: Count | None = None
    keep_checkpoints: Annotated[int, Field(ge=0)] = 2
    stall_seconds: Positive = 600.0
    restarts: Annotated[int, Field(ge=0)] = 0
    max_skipped_steps: Count = 25
    patience: Count | None = None
    tensorboard: bool = False

    @model_validator(mode="after")
    def _one_length(self) -> TrainConfig:
        if len(given := [key for key in LENGTH_KEYS if getattr(self, key) is not None]) > 1:
            raise ValueError(f"give the run one length, not {' and '.join(given)}")
        return self


LENGTH_KEYS = ("steps", "epochs", "samples", "minutes")


class Config(Section):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    geometry: GeometryConfig = GeometryConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: list[LossTerm] = Field(default=[LossTerm(name="cross_entropy"), LossTerm(name="dice")], min_length=1)
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    stages: list[Stage] = []
    callbacks: Texts = []

    @property
    def code(self) -> set[str]:
        """The `package.module:callable` names in it, which training imports."""
        return {name for name in (self.model.name, *(term.name for term in self.loss)) if ":" in name} | {
            *self.callbacks
        }

    @model_validator(mode="after")
    def _always_a_loss(self) -> Config:
        if all(term.start for term in self.loss):
            raise ValueError("one loss must have start: 0")
        return self
