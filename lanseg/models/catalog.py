"""Which networks exist, what they are built on, and where their ImageNet weights are. Imports no Paddle."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanseg.config.schema import ModelConfig
from lanseg.system.errors import LansegError, explain_os_error, unknown_name


@dataclass(frozen=True)
class Entry:
    builder: str
    """`module:callable` in this package. It takes the class count, the norm and, if there is a choice, the encoder."""
    encoders: tuple[str, ...] = ()
    """The first is the default."""
    lr: float = 1e-3
    """AdamW's learning rate at a global batch of 8."""
    pretrained_lr: float | None = None
    """The same, from pretrained weights. It is higher for the hub's ResNets, whose weights are large, and lower for
    the starter, which has little left to learn."""
    muon_lr_factor: float = 4.0
    """Muon's updates are orthogonal, and stay stable at this many times AdamW's learning rate."""
    recipe: Mapping[str, Any] = field(default_factory=lambda: {"optimizer": {"name": "adamw"}})
    """The network's own config defaults. A user's setting overrides only its own key."""


NETWORKS = {
    "deeplabv3p": Entry(
        "deeplab:DeepLabV3Plus",
        encoders=("resnet18", "resnet34", "resnet50", "xception_slim", "xception65"),
        pretrained_lr=5e-3,
        muon_lr_factor=5.6,
        recipe={
            "optimizer": {
                "name": "muon",
                "momentum": 0.85,
                "beta2": 0.98,
                "encoder_lr_scale": 2.0,
                "head_lr_scale": 0.25,
                "muon_rows": 128,
                "warmup": 0.05,
                "hold": 0.3,
            },
            # Logits at stride 4 blur a thin line, so under Dice it comes out too narrow. A miss costs more here.
            "loss": [{"name": "cross_entropy"}, {"name": "tversky", "alpha": 0.4, "beta": 0.6}],
        },
    ),
    "lanelite": Entry(
        "lanelite:LaneLite",
        encoders=("shallow", "deep"),
        lr=7.5e-3,
        pretrained_lr=3.75e-3,
        recipe={"optimizer": {"name": "muon"}},
    ),
    "unet": Entry("unet:UNet"),
    "deeplab_v3p": Entry("deeplab:DeepLabV3Plus", encoders=("xception65",)),
    "deeplabv3p_ours": Entry("deeplab:StepwiseDeepLab"),
    "multires_unet": Entry("unet:MultiResUNet"),
    "dense_unet": Entry("unet:DenseUNet"),
    "pannet": Entry("pannet:PyramidAttentionNetwork", encoders=("resnet50", "resnet18", "resnet34")),
    "unet_base": Entry("unet:unet_base"),
    "unet_simple": Entry("unet:unet_simple"),
}
NORMS = ("batch", "group", "frozen")
HUB_REVISIONS = {
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet34": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
"""The encoders that have ImageNet weights. Pinned, so that a later upload cannot change what a run starts from."""
HUB_FILE = "model.safetensors"
_FROM_SCRATCH = "or train from random weights with --no-pretrained"


def is_custom(name: str) -> bool:
    """Whether the name is `package.module:callable`, a network of the user's own."""
    return ":" in name


def find_entry(name: str) -> Entry:
    if is_custom(name):
        return Entry(name)
    if name not in NETWORKS:
        raise unknown_name("model", name, NETWORKS)
    return NETWORKS[name]


def choose_encoder(name: str, encoder: str | None) -> str | None:
    """The encoder that the network `name` will have, or None if it has no choice of encoder."""
    choices = find_entry(name).encoders
    if encoder is None:
        return choices[0] if choices else None
    if not choices:
        flexible = " or ".join(other for other, entry in NETWORKS.items() if len(entry.encoders) > 1)
        raise LansegError(f"{name} has no choice of encoder. Leave out --encoder, or use --model {flexible}.")
    if encoder not in choices:
        raise unknown_name(f"{name} encoder", encoder, choices)
    return encoder


def resolve(config: ModelConfig) -> ModelConfig:
    return config.model_copy(update={"encoder": choose_encoder(config.name, config.encoder)})


def fits_starter(config: ModelConfig) -> bool:
    return config.name == "lanelite"


def default_lr(config: ModelConfig, optimizer: str) -> float:
    """The default learning rate at a global batch of 8."""
    if optimizer == "sgd":
        return 0.02
    entry = find_entry(config.name)
    is_pretrained = config.pretrained and (resolve(config).encoder in HUB_REVISIONS or fits_starter(config))
    lr = entry.pretrained_lr if entry.pretrained_lr and is_pretrained else entry.lr
    return round(lr * entry.muon_lr_factor, 6) if optimizer == "muon" else lr


def pretrained_file(config: ModelConfig) -> Path | None:
    """The encoder's weights on disk, downloaded if need be. None if training starts from random weights."""
    encoder = resolve(config).encoder or config.name
    if isinstance(config.pretrained, bool):
        return _from_hub(encoder) if config.pretrained and encoder in HUB_REVISIONS else None
    given = Path(config.pretrained).expanduser()
    if encoder not in HUB_REVISIONS:
        raise LansegError(
            f"model.pretrained names {given}, but only ResNet encoders take such a file, and {encoder} is not one. "
            f"Start from a lanseg checkpoint with --weights, {_FROM_SCRATCH}."
        )
    file = given / HUB_FILE if given.is_dir() else given
    if not file.is_file():
        raise LansegError(f"The encoder's weights {file} do not exist. Correct model.pretrained, {_FROM_SCRATCH}.")
    return file


def _from_hub(encoder: str) -> Path:
    import huggingface_hub as hub

    repository, revision = f"timm/{encoder}.a1_in1k", HUB_REVISIONS[encoder]
    if isinstance(cached := hub.try_to_load_from_cache(repository, HUB_FILE, revision=revision), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, HUB_FILE, revision=revision)
    try:
        # With no network, the download would retry for minutes. This one request fails at once. If the hub answers
        # with an error, the download deals with it.
        with contextlib.suppress(hub.utils.HfHubHTTPError):
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(repository, HUB_FILE, revision=revision))
    except Exception as error:  # The hub's versions use different HTTP libraries, whose errors share no base.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = explain_os_error(error, "the hub's cache, which HF_HOME moves")
        else:
            cause = str(error.__cause__ or error).strip().partition("\n")[0] or type(error).__name__
        raise LansegError(
            f"Cannot download the ImageNet weights {repository} from the Hugging Face hub: {cause.rstrip('.')}. "
            f"Download {url} on another machine and give --set model.pretrained=FILE, {_FROM_SCRATCH}."
        ) from None
