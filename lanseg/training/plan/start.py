"""Which network a run trains, what its weights start from, and what it inherits with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanseg.checkpoint import IMAGENET, Metadata, Normalisation, find_checkpoint, read_checkpoint
from lanseg.config.request import ON_COMMAND_LINE, Request
from lanseg.config.schema import Config, ModelConfig
from lanseg.data.loader.augment import NO_AUGMENTATION
from lanseg.models import catalog
from lanseg.models.custom import require_trust
from lanseg.models.starter import STARTER, STARTER_PAINT, resolve_weights
from lanseg.system.errors import LansegError


@dataclass(frozen=True)
class Start:
    model: ModelConfig
    file: Path | None = None
    metadata: Metadata | None = None
    """Set if `file` is a checkpoint, and not an encoder's weights."""

    def normalisation(self, choice: str, of_data: Normalisation) -> Normalisation:
        if choice == "auto" and self.metadata:
            return self.metadata.normalisation
        return IMAGENET if choice == "imagenet" or (choice == "auto" and self.model.pretrained) else of_data


def new_run_config(request: Request) -> Config:
    """The config of a new run: the request, applied on top of its network's recipe."""
    config = read_request(request)
    name = config.model.name
    if config.train.weights and "name" not in config.model.model_fields_set:
        name = read_checkpoint(find_checkpoint(resolve_weights(config.train.weights))).metadata.config.model.name
    config = read_request(request, catalog.find_entry(name).recipe)
    request.refuse_inapplicable(config)
    if config.train.overfit:
        typed = {key: value for key, value in config.augment if request.origin(f"augment.{key}") == ON_COMMAND_LINE}
        return config.replace(augment=NO_AUGMENTATION.replace(**typed))
    return config


def read_request(request: Request, base: Config | Mapping[str, Any] | None = None) -> Config:
    """The requested config. If --model replaces a file's network, the file's encoder is kept only if it fits."""
    config = request(base)
    model = config.model
    is_replaced = request.origin("model.name") == ON_COMMAND_LINE and request.origin("model.encoder") != ON_COMMAND_LINE
    if is_replaced and model.encoder and model.encoder not in catalog.find_entry(model.name).encoders:
        return config.replace(model=model.replace(encoder=None))
    return config


def choose_start(config: Config, trust_code: bool) -> Start:
    """Choose the network and its starting weights. It is quick, so a misspelt name fails before the data check."""
    model, given = config.model, config.model.model_fields_set
    if config.train.weights:
        file = find_checkpoint(resolve_weights(config.train.weights)).resolve()
        metadata = read_checkpoint(file).metadata
        source = metadata.config.model
        # A user who names the module in the config trusts it.
        require_trust(metadata, file, trust_code or source.name in config.code)
        model = model.replace(**{key: getattr(source, key) for key in ("name", "encoder", "norm") if key not in given})
        if model.name != source.name or model.encoder not in (None, source.encoder):
            raise LansegError(
                f"{file} holds {source.name} ({source.encoder or 'no encoder'}), which is not the network asked for. "
                "Leave out --model and --encoder to fine-tune it."
            )
        return Start(catalog.resolve(model.replace(encoder=source.encoder, pretrained=False)), file, metadata)
    model = catalog.resolve(model)
    if model.pretrained is True and catalog.fits_starter(model):
        return Start(model)  # `with_starter` chooses one, when the labels are known.
    if config.data.path is None and "pretrained" not in given:
        return Start(model.replace(pretrained=False))  # A first run must work offline.
    encoder = catalog.pretrained_file(model)
    pretrained = str(encoder.resolve()) if encoder and model.pretrained is not True else bool(encoder)
    return Start(model.replace(pretrained=pretrained), encoder)


def with_starter(start: Start, asked: ModelConfig, whole_lanes: bool) -> Start:
    """lanelite starts from the starter that learnt the same kind of label, unless the user chose the encoder."""
    if start.file or not (start.model.pretrained is True and catalog.fits_starter(start.model)):
        return start
    file = STARTER if (asked.encoder == "deep" if asked.encoder else whole_lanes) else STARTER_PAINT
    metadata = read_checkpoint(file).metadata
    return Start(catalog.resolve(start.model.replace(encoder=metadata.config.model.encoder)), file, metadata)
