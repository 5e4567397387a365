"""How the network runs on these devices, and how many images one of them takes by default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from lanseg.config.fields import Size
from lanseg.config.schema import Config, ModelConfig, TrainConfig
from lanseg.models.catalog import choose_encoder, is_custom
from lanseg.training.plan.devices import Devices

Precision = Literal["float32", "float16", "bfloat16"]
SyncNorm = Literal["off", "native", "portable"]

MIN_BATCH_FOR_LOCAL_NORM = 4
"""With fewer images on a GPU, batch norm takes its statistics over all GPUs."""
LEAST_CAPABILITY = {"float32": 0.0, "float16": 7.0, "bfloat16": 8.0}
_MOST_ON_A_CPU_RANK = 8
_BATCHES_ON_A_GPU = (2, 4, 8, 16)
# Bytes for each input pixel that the float16 program keeps for its backward pass. test_kernels.py counts them.
_SAVED_BYTES = {
    "resnet18": 700,
    "resnet34": 900,
    "resnet50": 1850,
    "xception_slim": 1550,
    "xception65": 3400,
    "shallow": 80,
    "deep": 80,
    "unet": 2800,
    "deeplabv3p_ours": 3800,
    "multires_unet": 7300,
    "dense_unet": 4100,
    "unet_base": 900,
    "unet_simple": 900,
}
# Estimates: gradients on their way, the loss's float32 maps, and CUDA, cuDNN and the optimizer.
_PEAK_OVER_SAVED, _LOSS_BYTES, _RESERVED_BYTES, _USABLE_FRACTION = 1.5, 500, 2 << 30, 0.8


@dataclass(frozen=True)
class ProgramPlan:
    """The speed options. The defaults are the plain program, which the self-test uses as its reference."""

    compile: bool = False
    precision: Precision = "float32"
    channels_last: bool = False
    cudnn_search: bool = False
    cinn: bool = False
    sync_norm: SyncNorm = "off"
    """"native" is Paddle's layer. "portable" is ours, which works on any device but cannot be compiled."""


def choose_program(config: Config, devices: Devices, per_device: int) -> ProgramPlan:
    """Choose the speed options. `per_device` is the fewest images that a device will take at once."""
    train, model = config.train, config.model
    precision = choose_precision(train, devices)
    has_too_few = devices.on_gpu and per_device < MIN_BATCH_FOR_LOCAL_NORM
    wants_sync = has_too_few if train.sync_norm is None else train.sync_norm
    syncs = wants_sync and devices.ranks > 1 and model.norm == "batch"
    # Paddle's batch norm reads NHWC only in float16, and otherwise transposes every map there and back. Its
    # synchronised norm sums one channel in each CUDA block, which in NHWC reads memory in scattered pieces.
    suits_nhwc = precision == "float16" and model.norm != "group" and not is_custom(model.name) and not syncs
    return ProgramPlan(
        compile=devices.on_gpu if train.compile is None else train.compile,
        precision=precision,
        channels_last=suits_nhwc if train.layout == "auto" else train.layout == "nhwc",
        cudnn_search=devices.on_gpu and train.cudnn_search is not False,
        cinn=devices.on_gpu and bool(train.cinn),
        sync_norm="off" if not syncs else "native" if devices.on_gpu else "portable",
    )


def choose_precision(train: TrainConfig, devices: Devices) -> Precision:
    """The requested precision if every GPU has it. Else float16, the only half type with cuDNN's fast batch norm."""
    if not devices.on_gpu:
        return "float32"
    capability = min(gpu.capability for gpu in devices.specs)
    if train.precision != "auto" and capability >= LEAST_CAPABILITY[train.precision]:
        return train.precision
    return "float16" if capability >= LEAST_CAPABILITY["float16"] else "float32"


def saved_bytes_per_pixel(model: ModelConfig) -> int:
    """The memory of the saved activations, per input pixel. A user's network is assumed to need as much as U-Net."""
    key = "unet" if is_custom(model.name) else choose_encoder(model.name, model.encoder) or model.name
    return _SAVED_BYTES[key]


def device_capacity(size: Size, config: Config, devices: Devices) -> int:
    """The most images that a device takes at once, by default."""
    if not devices.on_gpu:
        return _MOST_ON_A_CPU_RANK
    widening = 2 if choose_precision(config.train, devices) == "float32" else 1
    image = size[0] * size[1] * (saved_bytes_per_pixel(config.model) * widening * _PEAK_OVER_SAVED + _LOSS_BYTES)
    usable = (min(gpu.memory for gpu in devices.specs) - _RESERVED_BYTES) * _USABLE_FRACTION
    return max((count for count in _BATCHES_ON_A_GPU if count * image <= usable), default=_BATCHES_ON_A_GPU[0])


def default_per_device(size: Size, config: Config, devices: Devices) -> int:
    """The batch of one device, if the data set is large enough for it."""
    if devices.on_gpu:
        return device_capacity(size, config, devices)
    # A CPU gains little from a large batch, and learns sooner from many small steps.
    return 4 if devices.ranks == 1 else 2
