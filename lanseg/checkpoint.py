"""A model's description, and the checkpoint file that carries it with the weights.

A checkpoint is one safetensors file, so one rename makes it whole. Its header holds JSON: the card, a checksum for
each tensor and, where the run can be resumed, the trainer's progress.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lanseg.classes import Classes
from lanseg.config.schema import Config
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from lanseg.system.files import write_whole

FORMAT_VERSION = 2
CHECKPOINT_FILE = "model.safetensors"
_STATE_PREFIX = "trainer/"

_Mean = Annotated[float, Field(ge=-10, le=10)]
_Deviation = Annotated[float, Field(ge=1e-6, le=10)]


class DamagedCheckpointError(LansegError):
    pass


class Normalisation(BaseModel):
    """For RGB in 0–1."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mean: tuple[_Mean, _Mean, _Mean]
    std: tuple[_Deviation, _Deviation, _Deviation]


IMAGENET = Normalisation(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


class LaneRules(BaseModel):
    """How a model's probabilities become lanes. Learnt on validation, where the labels are lines."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    min_confidence: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    """By class name."""
    near_end: float | None = Field(default=None, ge=0, le=1)
    """The row to which lanes go on, as a share of the frame's height. None ends them where they fade."""
    far_pull: float = Field(default=0.5, ge=0, le=1)
    """How far each lane's far end moves from where it fades to where the frame's lanes do."""
    far_shift: float = Field(default=0.0, ge=-0.5, le=0.5)
    """Added to the far end's row, as a share of the frame's height."""


class ModelCard(BaseModel):
    """Everything but the weights that it takes to use a model. Checkpoints and exports both carry one."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    config: Config
    classes: Classes
    geometry: Geometry
    normalisation: Normalisation
    lanes: LaneRules | None = None
    step: int = Field(default=0, ge=0)
    score: float | None = None
    """Foreground mIoU on the validation split, if these weights were validated."""

    @classmethod
    def parse(cls, text: str, source: Path) -> ModelCard:
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise LansegError(
                    f"{source} has format version {fields['format_version']}, and this lanseg reads up to "
                    f"{FORMAT_VERSION}. Upgrade lanseg."
                )
            # Every field that version 2 added has a default that keeps the meaning of a version 1 card.
            return cls.model_validate({**fields, "format_version": FORMAT_VERSION})
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            cause = str(error)
        raise DamagedCheckpointError(
            f"{source} is damaged: its description cannot be read ({cause}). Copy or export the model again."
        )


@dataclass(frozen=True)
class Checkpoint:
    card: ModelCard
    weights: Mapping[str, np.ndarray]
    """The network's state dict, averaged if the run kept an average."""
    state: Mapping[str, np.ndarray] | None = None
    progress: Mapping[str, Any] | None = None


def find_checkpoint(path: Path) -> Path:
    """The file that `--weights` means: a run's best, else its last, or the checkpoint itself."""
    for file in (path, path / CHECKPOINT_FILE, path / "best" / CHECKPOINT_FILE, path / "last" / CHECKPOINT_FILE):
        if file.is_file():
            return file
    cause = f"holds no {CHECKPOINT_FILE}, in itself, best/ or last/" if path.exists() else "does not exist"
    raise LansegError(f"{path} {cause}. Give --weights a run folder that `lanseg train` wrote, or a checkpoint in it.")


def write_checkpoint(file: Path, checkpoint: Checkpoint) -> None:
    tensors = {**checkpoint.weights, **{_STATE_PREFIX + key: value for key, value in (checkpoint.state or {}).items()}}
    tensors = {key: np.ascontiguousarray(value) for key, value in tensors.items()}
    header = {"card": checkpoint.card.model_dump_json(), "progress": json.dumps(checkpoint.progress)}
    sums = {key: zlib.crc32(value.data) for key, value in tensors.items()}
    header["checksums"] = json.dumps({"tensors": sums, "header": _header_checksum(header)})
    write_whole(file, safetensors.numpy.save(tensors, header), durable=True)


def read_checkpoint(file: Path, *, with_state: bool = False) -> Checkpoint:
    try:
        with safetensors.safe_open(file, framework="numpy") as stored:
            header = stored.metadata() or {}
            if "card" not in header:
                raise LansegError(
                    f"{file} is not a lanseg checkpoint. For an encoder's weights, use --set model.pretrained={file}."
                )
            card, sums = ModelCard.parse(header["card"], file), json.loads(header["checksums"])
            if sums["header"] != _header_checksum(header):
                raise ValueError("the header does not match its checksum")
            weights, state = {}, {}
            for key, expected in sums["tensors"].items():
                if key.startswith(_STATE_PREFIX) and not with_state:
                    continue
                tensor = stored.get_tensor(key)
                if zlib.crc32(tensor.data) != expected:
                    raise ValueError(f"{key} does not match its checksum")
                if key.startswith(_STATE_PREFIX):
                    state[key.removeprefix(_STATE_PREFIX)] = tensor
                else:
                    weights[key] = tensor
            return Checkpoint(card, weights, state or None, json.loads(header["progress"]))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"{file} is damaged, or is not a checkpoint: {error}.") from None
    except OSError as error:
        raise LansegError(f"Cannot read {file}: {error.strerror or error}.") from None


def _header_checksum(header: Mapping[str, str]) -> int:
    return zlib.crc32((header["card"] + header["progress"]).encode())
