"""Which network a run trains, what its weights start from, and what it inherits with them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lanseg.checkpoint import IMAGENET, ModelCard, Normalisation, find_checkpoint, read_checkpoint
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.schema import Config, GeometryConfig, ModelConfig
from lanseg.data.check.framing import suggest_crop
from lanseg.data.dataset import Survey
from lanseg.models import catalog
from lanseg.models.custom import require_trust
from lanseg.models.starter import STARTER
from lanseg.system.errors import LansegError


@dataclass(frozen=True)
class Start:
    model: ModelConfig
    file: Path | None = None
    card: ModelCard | None = None
    """Set if `file` is a checkpoint, and not an encoder's weights."""

    @property
    def starter_size(self) -> Size | None:
        """The starter finds thin paint far better at its own scale than at the CPU's usual size."""
        is_starter = self.card and (self.file == STARTER or self.card.geometry.auto_crop)
        return self.card.geometry.size if self.card and is_starter else None

    def geometry(self, config: Config, survey: Survey) -> GeometryConfig:
        """Weights work best on the view that they learnt, unless the user asks for another or the camera differs."""
        card = self.card
        if (
            card is None
            or self.file == STARTER
            or card.geometry.auto_crop
            or config.geometry.model_fields_set
            or config.stages
        ):
            return config.geometry
        if card.geometry.crops or len(config.data.paths) > 1:
            is_known = {*config.data.paths} <= {crop.data for crop in card.geometry.crops}
            return config.geometry.replace(size=card.geometry.size) if is_known else config.geometry
        loses_nothing = not card.geometry.birds_eye and card.geometry.crop_top <= suggest_crop(survey)
        is_alike = config.data.path == card.config.data.path or (survey.frame == card.geometry.frame and loses_nothing)
        return card.config.geometry if is_alike else config.geometry

    def with_crops(self, config: Config) -> DataConfig:
        """A set that the weights were trained on beside others keeps its crop, unless the user states one."""
        crops = {crop.data: crop for crop in self.card.geometry.crops} if self.card else {}
        sets = dict(config.data.sets)
        for index, path in enumerate(config.data.paths):
            if path in crops and not config.geometry.model_fields_set - {"size"}:
                own = config.data.own(index)
                left_open = {key for key in ("crop_top", "crop_bottom") if getattr(own, key) is None}
                sets[index + 1] = own.replace(**crops[path].model_dump(include=left_open))
        return config.data.replace(sets=sets)

    def normalisation(self, choice: str, survey: Survey) -> Normalisation:
        if choice == "auto" and self.card:
            return self.card.normalisation
        if choice == "imagenet" or (choice == "auto" and self.model.pretrained):
            return IMAGENET
        red, green, blue = (max(deviation, 0.01) for deviation in survey.std)
        return Normalisation(mean=survey.mean, std=(red, green, blue))


def choose_start(config: Config, trust_code: bool) -> Start:
    """This is quick, so a misspelt name is reported before the data is checked."""
    model, given = config.model, config.model.model_fields_set
    if config.train.weights:
        file = find_checkpoint(Path(config.train.weights)).resolve()
        card = read_checkpoint(file).card
        source = card.config.model
        # A user who names the module has asked for it.
        require_trust(card, file, trust_code or source.name in config.code)
        model = model.replace(**{key: getattr(source, key) for key in ("name", "encoder", "norm") if key not in given})
        if model.name != source.name or model.encoder not in (None, source.encoder):
            raise LansegError(
                f"{file} holds {source.name} ({source.encoder or 'no encoder'}), which is not the network asked for. "
                "Leave out --model and --encoder to fine-tune it."
            )
        return Start(catalog.resolve(model.replace(pretrained=False)), file, card)
    model = catalog.resolve(model)
    if model.pretrained is True and catalog.fits_starter(model):
        return Start(model, STARTER, read_checkpoint(STARTER).card)
    if config.data.path is None and "pretrained" not in given:
        return Start(model.replace(pretrained=False))  # The first run must work with no network.
    encoder = catalog.pretrained_file(model)
    pretrained = str(encoder.resolve()) if encoder and model.pretrained is not True else bool(encoder)
    return Start(model.replace(pretrained=pretrained), encoder)
