"""A model's metadata, and the checkpoint file that holds it with the weights.

A checkpoint is one safetensors file, so one rename saves it atomically. Its header holds JSON: the metadata, a checksum
for each tensor and, if the run can be resumed, the trainer's progress.

People share checkpoints and exports, so stored metadata holds no path. For a checkpoint that is still in its run
folder, the paths are restored from the run's config.yaml.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_serializer, model_validator

from lanseg import migrate
from lanseg.classes import Classes
from lanseg.config.data import home_of
from lanseg.config.load import load_config
from lanseg.config.schema import Config
from lanseg.geometry import Geometry
from lanseg.system.errors import LansegError
from lanseg.system.files import write_whole

CHECKPOINT_FILE = "model.safetensors"
RUN_CONFIG_FILE = "config.yaml"
HIDDEN = "<hidden>"
"""Stands for a path in stored metadata."""
_METADATA_KEY = "card"
"""Every release looks for the metadata under this name, to learn which format a file has."""
_STATE_PREFIX = "trainer/"

_Mean = Annotated[float, Field(ge=-10, le=10)]
_Deviation = Annotated[float, Field(ge=1e-6, le=10)]


class DamagedCheckpointError(LansegError):
    pass


class Normalisation(BaseModel):
    """The mean and standard deviation of RGB values in 0–1."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mean: tuple[_Mean, _Mean, _Mean]
    std: tuple[_Deviation, _Deviation, _Deviation]


IMAGENET = Normalisation(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


FrameUse = Literal["trained", "validated", "trained_earlier", "validated_earlier"]
"""`earlier` means by a model that this one was fine-tuned from. Unlabelled frames count as trained on."""


class SeenFrames(BaseModel):
    """The fingerprints of the frames that a model has seen. They identify a frame, but do not show it."""

    model_config = ConfigDict(frozen=True)

    bytes_each: int = Field(gt=0)
    fingerprints: dict[FrameUse, str] = Field(default={}, repr=False)
    """In base64, sorted, and with no repeats."""
    is_complete: bool
    """False if the model was fine-tuned from one that does not list its frames."""

    @classmethod
    def inherited_from(cls, start: Metadata | None, bytes_each: int) -> SeenFrames:
        """The frames that a new model inherits from `start`, the model that it is fine-tuned from."""
        if start is None or start.frames is None:
            return cls(bytes_each=bytes_each, is_complete=start is None)
        return cls(bytes_each=bytes_each, is_complete=start.frames.is_complete).adding(
            trained_earlier=start.frames.get("trained", "trained_earlier"),
            validated_earlier=start.frames.get("validated", "validated_earlier"),
        )

    def adding(self, **arrays: np.ndarray) -> SeenFrames:
        """A copy with more fingerprints. Each keyword is a `FrameUse`, with an N×bytes uint8 array."""
        packed = {use: b"".join(sorted({row.tobytes() for row in array})) for use, array in arrays.items()}
        encoded = {use: base64.b64encode(each).decode() for use, each in packed.items()}
        return SeenFrames.model_validate({**dict(self), "fingerprints": {**self.fingerprints, **encoded}})

    def get(self, *uses: FrameUse) -> np.ndarray:
        """The fingerprints for these uses, as an N×bytes uint8 array."""
        packed = b"".join(base64.b64decode(self.fingerprints.get(use, ""), validate=True) for use in uses)
        return np.frombuffer(packed, np.uint8).reshape(-1, self.bytes_each)

    @model_validator(mode="after")
    def _decodes(self) -> SeenFrames:
        for use in self.fingerprints:
            self.get(use)
        return self


class Metadata(BaseModel):
    """Everything needed to use a model, except its weights. Checkpoints and exports both store it."""

    model_config = ConfigDict(frozen=True)

    format_version: int = migrate.FORMAT_VERSION
    config: Config
    classes: Classes
    geometry: Geometry
    normalisation: Normalisation
    whole_lanes: bool = False
    """Whether its labels were whole lanes, through gaps and vehicles. If not, they were lane markings."""
    near_end: float = Field(default=1, ge=0, le=1)
    """How far down its labels went, as a fraction of the frame's height. Some stop at the bonnet, and some go on."""
    step: int = Field(default=0, ge=0)
    score: float | None = None
    """The validation score that chooses best/, if these weights were validated."""
    frames: SeenFrames | None = None
    """None if it is not known which frames the model has seen."""

    @field_serializer("config", when_used="json")
    def _stored_config(self, config: Config) -> dict[str, Any]:
        return without_paths(config).model_dump(mode="json")

    @field_serializer("geometry", when_used="json")
    def _stored_geometry(self, geometry: Geometry) -> dict[str, Any]:
        return with_set_paths(_hidden_sets([crop.data for crop in geometry.crops]), geometry).model_dump(mode="json")

    @classmethod
    def parse(cls, text: str, source: Path) -> Metadata:
        try:
            return cls.model_validate(migrate.metadata(json.loads(text), source))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            cause = str(error)
        raise DamagedCheckpointError(
            f"{source} is damaged: its metadata cannot be read ({cause}). Copy or export the model again."
        )


@dataclass(frozen=True)
class Checkpoint:
    metadata: Metadata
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


def run_of(file: Path) -> Path | None:
    """The run folder that has this checkpoint in best/, last/ or checkpoints/."""
    above = file.resolve().parent.parent
    runs = (above, above.parent) if above.name == "checkpoints" else (above,)
    return next((run for run in runs if (run / RUN_CONFIG_FILE).is_file()), None)


def write_checkpoint(file: Path, checkpoint: Checkpoint) -> None:
    tensors = {**checkpoint.weights, **{_STATE_PREFIX + key: value for key, value in (checkpoint.state or {}).items()}}
    tensors = {key: np.ascontiguousarray(value) for key, value in tensors.items()}
    header = {_METADATA_KEY: checkpoint.metadata.model_dump_json(), "progress": json.dumps(checkpoint.progress)}
    sums = {key: zlib.crc32(value.data) for key, value in tensors.items()}
    header["checksums"] = json.dumps({"tensors": sums, "header": _header_checksum(header)})
    write_whole(file, safetensors.numpy.save(tensors, header), durable=True)


def read_checkpoint(file: Path, *, with_state: bool = False) -> Checkpoint:
    try:
        with safetensors.safe_open(file, framework="numpy") as stored:
            header = stored.metadata() or {}
            if _METADATA_KEY not in header:
                raise LansegError(
                    f"{file} is not a lanseg checkpoint. If it holds a ResNet, use --set model.pretrained={file}."
                )
            metadata, sums = Metadata.parse(header[_METADATA_KEY], file), json.loads(header["checksums"])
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
            progress = json.loads(header["progress"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"{file} is damaged, or is not a checkpoint: {error}.") from None
    except OSError as error:
        raise LansegError(f"Cannot read {file}: {error.strerror or error}.") from None
    state, progress = migrate.trainer_state(state), progress and migrate.progress(progress)
    return Checkpoint(_with_paths_of_run(metadata, file), weights, state or None, progress)


def _header_checksum(header: Mapping[str, str]) -> int:
    return zlib.crc32((header[_METADATA_KEY] + header["progress"]).encode())


# Hiding paths, and getting them back


def without_paths(config: Config) -> Config:
    """The config as it may be shared. A path can name a user or a client, and a URL can hold a password."""

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: hidden(each) for key, each in value.items()}
        if isinstance(value, list):
            return [hidden(each) for each in value]
        return HIDDEN if isinstance(value, str) and leads_outside(value) else value

    model, train = config.model, config.train
    tree = hidden(config.model_dump(mode="json"))
    tree["data"]["path"] = _hidden_sets(config.data.paths) or None
    tree["model"]["pretrained"] = HIDDEN if isinstance(model.pretrained, str) else model.pretrained
    tree["train"] |= {"weights": train.weights and HIDDEN, "unlabelled": [HIDDEN for _ in train.unlabelled]}
    return Config.model_validate(tree)


def leads_outside(text: str) -> bool:
    """Whether the text is an absolute path, a URL, or a path that leaves its folder."""
    is_absolute = PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()
    return is_absolute or bool(re.search(r"^~|^\.\.[/\\]|://", text))


def is_hidden(path: str) -> bool:
    return path.startswith(HIDDEN)


def _hidden_sets(paths: list[str]) -> list[str]:
    """The sets' paths, hidden. With several, each keeps its folder's name, which identifies its scores and crop."""
    if len(paths) == 1:
        return [HIDDEN]
    return [path if is_hidden(path) else f"{HIDDEN}{at}/{home_of(path).name}" for at, path in enumerate(paths, 1)]


def with_set_paths(paths: list[str], geometry: Geometry) -> Geometry:
    """The same crops, for data sets that are now at `paths`."""
    if len(paths) != len(geometry.crops):
        return geometry
    crops = (crop.model_copy(update={"data": path}) for crop, path in zip(geometry.crops, paths, strict=True))
    return geometry.model_copy(update={"crops": tuple(crops)})


def _with_paths_of_run(metadata: Metadata, file: Path) -> Metadata:
    def restored(stored: Any, full: Any) -> Any:
        if isinstance(stored, dict) and isinstance(full, dict):
            return {key: restored(each, full.get(key)) for key, each in stored.items()}
        if isinstance(stored, list) and isinstance(full, list) and len(stored) == len(full):
            return list(map(restored, stored, full))
        return full if isinstance(stored, str) and isinstance(full, str) and is_hidden(stored) else stored

    if run := run_of(file):
        with contextlib.suppress(LansegError, ValidationError):  # The weights are of use without it.
            trees = (each.model_dump(mode="json") for each in (metadata.config, load_config(run / RUN_CONFIG_FILE)))
            config = Config.model_validate(restored(*trees))
            geometry = with_set_paths(config.data.paths, metadata.geometry)
            return metadata.model_copy(update={"config": config, "geometry": geometry})
    return metadata
