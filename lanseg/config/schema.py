"""Every setting, with its type, default and description. A released key keeps its name and meaning."""

from __future__ import annotations

import itertools
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lanseg.config.data import DataConfig
from lanseg.config.fields import (
    Amount,
    AnyCase,
    BelowOne,
    Count,
    Fraction,
    NetworkSize,
    OnlyFor,
    PartName,
    Point,
    Positive,
    Rows,
    Section,
    Texts,
    parse_size,
)

LOSSES = ("cross_entropy", "bce", "focal", "dice", "tversky", "lovasz", "ohem")
LENGTH_KEYS = ("steps", "epochs", "samples", "minutes")


class ModelConfig(Section):
    """The network, and the weights that it starts from."""

    name: PartName = Field(
        default="deeplabv3p", description="A network of lanseg, or your own as package.module:callable."
    )
    encoder: Annotated[str | None, AnyCase] = Field(
        default=None, description="The backbone, such as resnet50, for a network that has a choice."
    )
    pretrained: bool | str = Field(
        default=True,
        union_mode="left_to_right",
        description="true (ImageNet weights, or the starter for lanelite), false, or a file of ResNet weights.",
    )
    norm: Annotated[Literal["batch", "group", "frozen"], AnyCase] = Field(
        default="batch", description="The normalisation layer. frozen is batch norm that keeps its statistics."
    )


class BirdsEye(Section):
    """A perspective transform, given by four pairs of points."""

    source: tuple[Point, Point, Point, Point] = Field(description="Four points of the frame, in pixels.")
    target: tuple[Point, Point, Point, Point] = Field(
        description="Where those points land, as fractions of the input's width and height."
    )

    @model_validator(mode="after")
    def _invertible(self) -> BirdsEye:
        for (ax, ay), (bx, by), (cx, cy) in itertools.chain(
            itertools.combinations(self.source, 3), itertools.combinations(self.target, 3)
        ):
            if abs((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)) < 1e-9:
                raise ValueError("three of the four points lie on one line")
        return self


class GeometryConfig(Section):
    """Which part of a frame the network sees, and at what size."""

    size: NetworkSize | None = Field(
        default=None, description="The input size, WxH. Default: about 512x128 pixels on the CPU, 1536x512 on a GPU."
    )
    crop_top: Annotated[Rows, OnlyFor("birds_eye", (None,))] = Field(
        default="auto", description="Rows to drop at the top. auto drops those above the highest lane markings."
    )
    crop_bottom: Annotated[Rows, OnlyFor("birds_eye", (None,))] = Field(
        default=0, description="Rows to drop at the bottom. auto finds the car's bonnet."
    )
    frame: Annotated[tuple[Count, Count], BeforeValidator(parse_size)] | None = Field(
        default=None, description="The frame size that the crops and birds_eye refer to. Default: the most common."
    )
    birds_eye: BirdsEye | None = Field(default=None, description="A bird's-eye view, in place of the crop.")


class AugmentConfig(Section):
    """Random changes to training images. 0 turns one off."""

    flip: Fraction = Field(default=0.5, description="The probability of a mirror image. Left and right classes swap.")
    scale: float = Field(default=0.25, ge=0, le=3, description="Zoom by a factor from 1/(1 + scale) to 1 + scale.")
    shift: Fraction = Field(default=0.08, description="The largest shift, as a fraction of the width and the height.")
    rotation: float = Field(default=3.0, ge=0, le=180, description="The largest rotation, in degrees.")
    shear: float = Field(default=0.3, ge=0, le=2, description="The largest horizontal shear, in pixels per row.")
    brightness: Fraction = Field(default=0.2, description="The largest change of brightness, as a fraction.")
    contrast: Fraction = Field(default=0.25, description="The largest change of contrast, as a fraction.")
    gamma: Amount = Field(default=0.5, description="The largest logarithm of the gamma exponent.")
    hue: float = Field(default=8.0, ge=0, le=180, description="The largest change of hue, in degrees.")
    blur: Fraction = Field(default=0.1, description="The probability of a blur.")
    shadow: Fraction = Field(default=0.3, description="The probability of a shadow.")


def _loss_name(name: str) -> str:
    if name not in LOSSES and ":" not in name:
        raise ValueError(f"choose from {', '.join(LOSSES)}, or name your own as package.module:callable")
    return name


class LossTerm(Section):
    """One term of the loss, which is their weighted sum."""

    name: Annotated[PartName, AfterValidator(_loss_name)] = Field(
        description=f"{', '.join(LOSSES)}, or your own as package.module:callable."
    )
    weight: Positive = Field(default=1.0, description="The term's factor in the sum.")
    start: BelowOne = Field(default=0.0, description="The fraction of each stage after which the term is used.")
    class_weights: Annotated[list[Amount] | Literal["auto"] | None, OnlyFor("name", LOSSES)] = Field(
        default=None, description="A weight for each class, the background first. auto favours rare classes."
    )
    gamma: Annotated[Amount, OnlyFor("name", ("focal",))] = Field(default=2.0, description="The focal exponent.")
    alpha: Annotated[Amount, OnlyFor("name", ("tversky",))] = Field(
        default=0.3, description="The cost of a false positive in the Tversky loss."
    )
    beta: Annotated[Amount, OnlyFor("name", ("tversky",))] = Field(
        default=0.7, description="The cost of a false negative in the Tversky loss."
    )
    keep: Annotated[float, OnlyFor("name", ("ohem",))] = Field(
        default=0.1, gt=0, le=1, description="The fraction of pixels that OHEM keeps, the hardest first."
    )


_DECAYS = ("poly", "cosine", "cyclic")


class OptimizerConfig(Section):
    """The update rule and the learning rate. A network's recipe replaces some of these defaults."""

    name: Annotated[Literal["adamw", "muon", "sgd"] | None, AnyCase] = Field(
        default=None, description="The optimizer. Default: muon for deeplabv3p and lanelite, else adamw."
    )
    lr: Positive | None = Field(
        default=None, description="The peak learning rate. Default: by the network, the optimizer and the batch."
    )
    reference_batch: Count | None = Field(
        default=None, description="If set, lr is for this global batch, and is scaled to the run's."
    )
    momentum: BelowOne = Field(default=0.9, description="The momentum of SGD and Muon, and AdamW's beta1.")
    beta2: Annotated[BelowOne, OnlyFor("name", ("adamw", "muon"))] = Field(
        default=0.999, description="The decay of AdamW's average of squared gradients."
    )
    encoder_lr_scale: Positive = Field(
        default=1.0, description="A factor on the learning rate of the kernels in the layer named encoder."
    )
    head_lr_scale: Positive = Field(
        default=1.0, description="A factor on the learning rate of the last layer, which is named classifier."
    )
    muon_rows: Annotated[Count | None, OnlyFor("name", ("muon",))] = Field(
        default=None, description="Muon cuts large kernels into blocks of this many outputs, which is faster."
    )
    weight_decay: Amount | None = Field(
        default=None, description="The weight decay of the kernels. Default: 0.05, or 0.0001 for SGD."
    )
    clip_norm: Amount = Field(default=5.0, description="The largest norm of the gradient. 0 turns clipping off.")
    ema: BelowOne = Field(
        default=0.999, description="The decay of the weights' moving average, which is what is saved. 0 turns it off."
    )
    schedule: Annotated[Literal["poly", "cosine", "cyclic", "constant"], AnyCase] = Field(
        default="poly", description="How the learning rate falls in each stage."
    )
    warmup: BelowOne = Field(default=0.03, description="The fraction of each stage in which the learning rate rises.")
    hold: Annotated[BelowOne, OnlyFor("schedule", _DECAYS)] = Field(
        default=0.0, description="The fraction of each stage that passes before the learning rate starts to fall."
    )
    floor: Annotated[Fraction, OnlyFor("schedule", _DECAYS)] = Field(
        default=0.0, description="The lowest learning rate, as a fraction of the peak."
    )
    cycles: Annotated[Count, OnlyFor("schedule", ("cyclic",))] = Field(
        default=1, description="How often the cyclic schedule falls to its floor in each stage."
    )


class Stage(Section):
    """A part of the run at its own input size. The learning-rate schedule starts again in each."""

    size: NetworkSize = Field(
        description="The input size. geometry.size scales all stages, to give the last that size."
    )
    share: Positive = Field(default=1.0, description="The stage's length, relative to the others.")
    batch_size: Count | None = Field(default=None, description="The global batch. train.batch_size replaces it.")


class TrainConfig(Section):
    """The run's length, devices and outputs."""

    steps: Count | None = Field(default=None, description="The length in optimizer steps. Give only one length.")
    epochs: Positive | None = Field(
        default=None, description="The length in epochs. Default: 50 on GPUs and 10 on the CPU, more for a small set."
    )
    samples: Count | None = Field(default=None, description="The length in training images.")
    minutes: Positive | None = Field(default=None, description="The length in minutes. The schedule is fitted to it.")
    batch_size: Count | None = Field(
        default=None, description="The global batch: images per step on all devices. Default: by the GPUs and the data."
    )
    batch_per_device: Annotated[Count | Literal["auto"] | None, AnyCase] = Field(
        default=None, description="The most images on a device at once. auto measures how many fit."
    )
    devices: Annotated[str, AnyCase] = Field(
        default="auto", description="auto (every visible GPU), a number of GPUs, a list such as 0,2, cpu, or cpu:N."
    )
    compile: bool | None = Field(default=None, description="Compile the network to a static graph. Default: on GPUs.")
    precision: Annotated[Literal["auto", "float32", "float16", "bfloat16"], AnyCase] = Field(
        default="auto", description="The precision on GPUs. auto is float16 from compute capability 7.0."
    )
    layout: Annotated[Literal["auto", "nchw", "nhwc"], AnyCase] = Field(
        default="auto", description="The memory layout of feature maps. auto is nhwc where that suits the GPU."
    )
    cudnn_search: bool | None = Field(default=None, description="Let cuDNN time its algorithms. Default: on GPUs.")
    cinn: bool | None = Field(default=None, description="Generate GPU kernels with Paddle's CINN. Default: off.")
    sync_norm: bool | None = Field(
        default=None, description="Synchronise batch norm across devices. Default: if a GPU has under 4 images."
    )
    best_by: Annotated[Literal["auto", "miou", "lane_f1", "official"], AnyCase] = Field(
        default="auto",
        description="The validation score that chooses best/. auto is the official score on TuSimple, CULane and "
        "CurveLanes, lane_f1 on other line labels, and else miou (the foreground mIoU).",
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seeds the weights, the sample order and augmentation.")
    weights: str | None = Field(default=None, description="A run folder or checkpoint to fine-tune.")
    unlabelled: Texts = Field(default=[], description="Folders, images and videos to learn from without labels.")
    overfit: Count | None = Field(
        default=None, description="Train and validate on this many samples, to test that the network can fit them."
    )
    save_every: Count | None = Field(
        default=None, description="Steps between validations, each with a checkpoint. Default: 5 to 20 in a run."
    )
    preview_every: Count | None = Field(
        default=None, description="Steps between preview images. Default: at each validation."
    )
    keep_checkpoints: int = Field(default=2, ge=0, description="How many checkpoints to keep besides last/ and best/.")
    stall_seconds: Positive = Field(default=600.0, description="End a job that makes no progress for this long.")
    restarts: int = Field(default=0, ge=0, description="How often to restart from the last checkpoint after a crash.")
    max_skipped_steps: Count = Field(
        default=25, description="End the run after this many steps in a row whose loss or gradient is not finite."
    )
    patience: Count | None = Field(
        default=None, description="Stop early after this many validations with no better score, in the last stage."
    )
    tensorboard: bool = Field(default=False, description="Also log to RUN/tensorboard. Needs the tensorboard extra.")

    @model_validator(mode="after")
    def _one_length(self) -> TrainConfig:
        if len(given := [key for key in LENGTH_KEYS if getattr(self, key) is not None]) > 1:
            raise ValueError(f"give the run one length, not {' and '.join(given)}")
        return self


class Config(Section):
    model: ModelConfig = Field(default=ModelConfig(), description="The network, and the weights that it starts from.")
    data: DataConfig = Field(default=DataConfig(), description="Where the data is, and how to read it.")
    geometry: GeometryConfig = Field(default=GeometryConfig(), description="The crop and the input size.")
    augment: AugmentConfig = Field(default=AugmentConfig(), description="Random changes to training images.")
    loss: list[LossTerm] = Field(
        default=[LossTerm(name="cross_entropy"), LossTerm(name="dice")],
        min_length=1,
        description="The terms of the loss. deeplabv3p has tversky in place of dice.",
    )
    optimizer: OptimizerConfig = Field(default=OptimizerConfig(), description="The optimizer and the learning rate.")
    train: TrainConfig = Field(default=TrainConfig(), description="The run's length, devices and outputs.")
    stages: list[Stage] = Field(default=[], description="Parts of the run, each at its own input size.")
    callbacks: Texts = Field(default=[], description="Your own callbacks, each as package.module:callable.")

    @property
    def code(self) -> set[str]:
        """The `package.module:callable` names in this config, which training imports."""
        names = self.model.name, *(term.name for term in self.loss)
        return {*(name for name in names if ":" in name), *self.callbacks}

    @model_validator(mode="after")
    def _always_a_loss(self) -> Config:
        if all(term.start for term in self.loss):
            raise ValueError("one loss must have start: 0")
        return self
