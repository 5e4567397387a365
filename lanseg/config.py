"""Every setting, typed. docs/configuration.md describes each key; a released key keeps its name and meaning."""

from __future__ import annotations

import itertools
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_NETWORK_SIDE = 8192


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×*,]\s*(\d+)\s*", value)):
        raise ValueError("write a size as WIDTHxHEIGHT, such as 512x128")
    return int(match[1]), int(match[2])


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Size = tuple[int, int]
Point = tuple[float, float]
_Side = Annotated[int, Field(ge=16, le=MAX_NETWORK_SIDE)]
_Count = Annotated[int, Field(gt=0)]
_Positive = Annotated[float, Field(gt=0)]
_Amount = Annotated[float, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]
_NetworkSize = Annotated[tuple[_Side, _Side], BeforeValidator(_parse_size)]
_AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class ModelConfig(Section):
    name: Annotated[str, _AnyCase] = "deeplabv3p"
    encoder: Annotated[str | None, _AnyCase] = None
    pretrained: bool | str = Field(default=True, union_mode="left_to_right")
    norm: Annotated[Literal["batch", "group", "frozen"], _AnyCase] = "batch"


class DataConfig(Section):
    path: str | None = None
    format: Annotated[str | None, _AnyCase] = None
    classes: str | list[str] | None = None
    colors: str | dict[str, str] | None = None
    flip_pairs: list[tuple[str, str]] | None = None
    line_width: _Count | None = None
    exclude: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = []
    val_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    skip_bad: bool = False
    normalisation: Annotated[Literal["auto", "imagenet", "data"], _AnyCase] = "auto"
    repeat_threshold: _Share = 0.0
    cache: bool = True
    workers: Annotated[int, Field(ge=0, le=256)] | None = None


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
    size: _NetworkSize | None = None
    crop_top: Annotated[Annotated[int, Field(ge=0)] | Literal["auto"], _AnyCase] = "auto"
    frame: Annotated[tuple[_Count, _Count], BeforeValidator(_parse_size)] | None = None
    birds_eye: BirdsEye | None = None


class AugmentConfig(Section):
    """Chances are `flip`, `blur` and `shadow`. The rest are the largest change either way. 0 turns one off."""

    flip: _Share = 0.5
    scale: Annotated[float, Field(ge=0, le=3)] = 0.25
    shift: _Share = 0.08
    rotation: Annotated[float, Field(ge=0, le=180)] = 3.0
    shear: Annotated[float, Field(ge=0, le=2)] = 0.3
    brightness: _Share = 0.2
    contrast: _Share = 0.25
    gamma: _Amount = 0.5
    hue: Annotated[float, Field(ge=0, le=180)] = 8.0
    blur: _Share = 0.1
    shadow: _Share = 0.3


class LossTerm(Section):
    name: Annotated[Literal["cross_entropy", "bce", "focal", "dice", "tversky", "lovasz", "hard_pixels"], _AnyCase]
    weight: _Positive = 1.0
    start: Annotated[float, Field(ge=0, lt=1)] = 0.0
    class_weights: list[_Amount] | Literal["auto"] | None = None
    gamma: _Amount = 2.0
    alpha: _Amount = 0.3
    beta: _Amount = 0.7
    keep: Annotated[float, Field(gt=0, le=1)] = 0.1


class OptimizerConfig(Section):
    name: Annotated[Literal["adamw", "muon", "sgd"] | None, _AnyCase] = None
    lr: _Positive | None = None
    reference_batch: _Count | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: _Amount | None = None
    clip_norm: _Amount = 5.0
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.999
    schedule: Annotated[Literal["poly", "cosine", "cyclic", "constant"], _AnyCase] = "poly"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.03
    floor: _Share = 0.0
    cycles: _Count = 1


class Stage(Section):
    """A part of the run at its own size. The learning-rate schedule starts again in each."""

    size: _NetworkSize
    share: _Positive = 1.0
    batch_size: _Count | None = None


class TrainConfig(Section):
    steps: _Count | None = None
    epochs: _Positive | None = None
    samples: _Count | None = None
    minutes: _Positive | None = None
    batch_size: _Count | None = None
    batch_per_device: Annotated[_Count | Literal["auto"] | None, _AnyCase] = None
    devices: Annotated[str, _AnyCase] = "auto"
    compile: bool | None = None
    amp: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    weights: str | None = None
    overfit: _Count | None = None
    save_every: _Count | None = None
    preview_every: _Count | None = None
    keep_checkpoints: Annotated[int, Field(ge=0)] = 2
    stall_seconds: _Positive = 600.0
    restarts: Annotated[int, Field(ge=0)] = 0
    max_skipped_steps: _Count = 25
    patience: _Count | None = None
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

    @model_validator(mode="after")
    def _always_a_loss(self) -> Config:
        if all(term.start for term in self.loss):
            raise ValueError("one loss must have start: 0")
        return self
