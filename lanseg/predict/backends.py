"""The ways to run a model: a checkpoint in Paddle, an ONNX export, or an export in Paddle's inference format.

Each imports its library only when it is loaded, so the starters and ONNX exports run where Paddle is not installed.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickletools
import re
import statistics
import sys
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lanseg.checkpoint import Checkpoint, DamagedCheckpointError, Metadata, find_checkpoint, read_checkpoint
from lanseg.models.custom import require_trust
from lanseg.models.starter import graph_of, is_starter
from lanseg.system.builds import GPU_BUILD
from lanseg.system.errors import LansegError
from lanseg.system.hardware import paddle_builds, require_kernels
from lanseg.system.pool import usable_cores
from lanseg.system.runtime import import_paddle

if TYPE_CHECKING:
    from paddle import Tensor, nn

ONNX_METADATA_KEY, ONNX_STRIDE_KEY = "lanseg", "stride"
PADDLE_METADATA_FILE = "lanseg.json"
PADDLE_PREFIX = "model"
INPUT_NAME, OUTPUT_NAME = "images", "probabilities"
_CUDA = "CUDAExecutionProvider"
_TIMED_ROUNDS, _TIMED_SECONDS = 3, 0.5

# Read now, because importing Paddle sets it.
_CHOSEN_THREADS = os.environ.get("OMP_NUM_THREADS", "")


class Backend(Protocol):
    metadata: Metadata
    on_gpu: bool
    any_size: bool
    """False for an export, which takes only the size in its metadata."""

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 N×H×W×3 on the network's grid, to float32 probabilities N×C×H×W."""


def load_backends(paths: Sequence[Path], device: str = "auto", trust_code: bool = False) -> list[Backend]:
    """Open whatever `--weights` names. Every checkpoint is read and checked before Paddle is imported for any."""
    checkpoints = {path: read_trusted(path, trust_code) for path in paths if not is_export(path)}

    def load(path: Path) -> Backend:
        if is_export(path):
            return PaddleExportBackend(path, device) if is_paddle_export(path) else OnnxBackend(path, device)
        if is_starter(path) and not _only_paddle_has_gpu(device):
            return StarterBackend(graph_of(path), checkpoints[path], device)
        return build_backend(checkpoints[path], device)

    return [load(path) for path in paths]


def load_backend(path: Path, device: str = "auto", trust_code: bool = False) -> Backend:
    return load_backends([path], device, trust_code)[0]


def is_export(path: Path) -> bool:
    return is_paddle_export(path) or (path.suffix.lower() == ".onnx" and not path.is_dir())


def is_paddle_export(path: Path) -> bool:
    return (path / PADDLE_METADATA_FILE).is_file()


def read_paddle_metadata(folder: Path) -> Metadata:
    file = folder / PADDLE_METADATA_FILE
    return Metadata.parse(file.read_text("utf-8-sig", errors="replace"), file)


def read_trusted(path: Path, trust_code: bool) -> Checkpoint:
    checkpoint = read_checkpoint(find_checkpoint(path))
    require_trust(checkpoint.metadata, path, trust_code)
    return checkpoint


def build_backend(checkpoint: Checkpoint, device: str = "auto") -> PaddleBackend:
    place = _paddle_device(device)
    from lanseg.models import build_model
    from lanseg.models.weights import load_weights

    model = checkpoint.metadata.config.model
    with on_device(place):
        network = build_model(model.name, len(checkpoint.metadata.classes), encoder=model.encoder, norm=model.norm)
        load_weights(network, checkpoint.weights)
    network.eval()
    return PaddleBackend(network, checkpoint.metadata, place)


class PaddleBackend:
    """A network in evaluation mode, on `device` or else on Paddle's current one."""

    any_size = True

    def __init__(self, network: nn.Layer, metadata: Metadata, device: str | None = None) -> None:
        self.network, self.metadata = network, metadata
        self._device = device or import_paddle().get_device()
        self.on_gpu = self._device != "cpu"

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _run_paddle(self._probabilities, images, self._device)

    def _probabilities(self, images: Tensor) -> Tensor:
        from paddle.nn.functional import softmax

        from lanseg.models.on_device import normalise

        return softmax(self.network(normalise(images, self.metadata.normalisation)).astype("float32"), axis=1)


class PaddleExportBackend:
    any_size = False

    def __init__(self, folder: Path, device: str = "auto") -> None:
        self.metadata = read_paddle_metadata(folder)
        self._device = _paddle_device(device)
        self.on_gpu = self._device != "cpu"
        paddle = import_paddle()
        try:
            _refuse_code(folder / f"{PADDLE_PREFIX}.pdiparams.info")
            with on_device(self._device):
                self._program = paddle.jit.load(str(folder / PADDLE_PREFIX))
        except Exception as error:  # Paddle raises a different kind for each thing that can be wrong with the files.
            raise LansegError(
                f"Paddle {paddle.__version__} cannot load {folder}: another major version of Paddle wrote it, or it "
                "is damaged. Export the checkpoint again here."
            ) from error
        self._program.eval()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return _run_paddle(self._program, images, self._device)


def _refuse_code(file: Path) -> None:
    """Raise if the pickle imports anything. Paddle 2.6 unpickles this file, and its own hold only plain data."""
    importing = {"GLOBAL", "STACK_GLOBAL", "INST", "EXT1", "EXT2", "EXT4"}
    if file.exists() and any(opcode.name in importing for opcode, _, _ in pickletools.genops(file.read_bytes())):
        raise ValueError(f"{file} names Python code")


class OnnxBackend:
    any_size = False

    def __init__(self, file: Path, device: str = "auto") -> None:
        if not file.is_file():
            raise LansegError(f"{file} does not exist. `lanseg export --format onnx` writes such a file.")
        properties = self._open(file, device, {})
        if ONNX_METADATA_KEY not in properties:
            raise LansegError(f"{file} does not hold its classes and geometry. Write it with `lanseg export`.")
        self.metadata = Metadata.parse(properties[ONNX_METADATA_KEY], file)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT_NAME: images})[0]

    def _open(self, file: Path, device: str, weights: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Open the session and return the graph's metadata. `weights` are tensors that the file does not hold."""
        onnxruntime = import_onnxruntime()
        gpu = _gpu_number(device)
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None and _CUDA in onnxruntime.get_available_providers():
            # From 1.21, this finds the CUDA and cuDNN that pip installed, which are on no library path.
            if hasattr(onnxruntime, "preload_dlls"):
                with contextlib.redirect_stdout(sys.stderr):
                    onnxruntime.preload_dlls()
            providers.insert(0, (_CUDA, {"device_id": gpu}))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = thread_count()
        # Threads that spin between batches would take cores from decoding and drawing.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(tensor) for tensor in weights.values()]
        if weights:
            options.add_external_initializers(list(weights), self._weights)
        try:
            self._session = onnxruntime.InferenceSession(str(file), options, providers=providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise DamagedCheckpointError(f"{file} is damaged, or is not ONNX: {first_line(error)}") from None
        self.on_gpu = _CUDA in self._session.get_providers()
        if gpu is not None and device != "auto" and not self.on_gpu:
            raise LansegError(
                f"--device {device}: ONNX Runtime finds no such CUDA device. docs/export.md says how to install its "
                "GPU build. Or use --device cpu."
            )
        return self._session.get_modelmeta().custom_metadata_map


class StarterBackend(OnnxBackend):
    """A starter's weights in its ONNX graph. The graph takes multiples of the stride, so inputs are padded."""

    any_size = True

    def __init__(self, graph: Path, checkpoint: Checkpoint, device: str = "auto") -> None:
        self.metadata = checkpoint.metadata
        self._stride = int(self._open(graph, device, checkpoint.weights)[ONNX_STRIDE_KEY])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        height, width = images.shape[1:3]
        if height % self._stride or width % self._stride:  # Pad as the Paddle network does.
            images = np.pad(images, ((0, 0), (0, -height % self._stride), (0, -width % self._stride), (0, 0)), "edge")
        return super().__call__(images)[:, :, :height, :width]


def _only_paddle_has_gpu(device: str) -> bool:
    """Whether a GPU was asked for and only Paddle can use it, as is usual on a machine set up for training."""
    if device == "auto" or _gpu_number(device) is None or _CUDA in import_onnxruntime().get_available_providers():
        return False
    return GPU_BUILD in paddle_builds()


def turn_off_telemetry() -> None:
    """Call before importing ONNX Runtime, which by default sends usage data."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def import_onnxruntime() -> ModuleType:
    turn_off_telemetry()
    try:
        import onnxruntime
    except ImportError as error:
        raise LansegError(f"ONNX Runtime cannot be imported ({error}). Install it: pip install onnxruntime") from None
    return onnxruntime


def milliseconds(backends: Sequence[Backend], image: np.ndarray) -> list[float]:
    """Each network's median time for one frame. They take turns, so that a busy machine slows all alike."""
    inputs = [backend.metadata.geometry.to_network(image)[None] for backend in backends]
    times: list[list[float]] = [[] for _ in backends]
    while len(times[0]) < _TIMED_ROUNDS or sum(map(sum, times)) < _TIMED_SECONDS:
        for backend, batch, taken in zip(backends, inputs, times, strict=True):
            taken.append(timeit.timeit(functools.partial(backend, batch), number=1))
    return [1000 * statistics.median(taken) for taken in times]


def first_line(error: Exception) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def thread_count() -> int:
    return max(int(_CHOSEN_THREADS), 1) if _CHOSEN_THREADS.isdecimal() else usable_cores()


def _gpu_number(device: str) -> int | None:
    """The GPU that `device` asks for, or that `auto` tries first."""
    if not (match := re.fullmatch(r"cpu|auto|(?:gpu|cuda)(?::(\d+))?", device.strip().lower())):
        raise LansegError(f"Unknown device {device!r}. Choose auto, cpu, gpu, or gpu:N for GPU number N.")
    return None if match[0] == "cpu" else int(match[1] or 0)


def _paddle_device(device: str) -> str:
    if (gpu := _gpu_number(device)) is not None:
        require_kernels([gpu])
    paddle = import_paddle()
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    if gpu is None or (device == "auto" and not count):
        paddle.base.core.set_num_threads(thread_count())
        return "cpu"
    if gpu >= count:
        raise LansegError(
            f"--device {device}: Paddle sees {count} CUDA devices. `lanseg doctor` says why; or use --device cpu."
        )
    return f"gpu:{gpu}"


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Set Paddle's global device for this block, and then restore the caller's."""
    import paddle

    if (before := paddle.get_device()) == device:
        yield
        return
    paddle.set_device(device)
    try:
        yield
    finally:
        paddle.set_device(before)


def _run_paddle(function: Callable[[Tensor], Tensor], images: np.ndarray, device: str) -> np.ndarray:
    import paddle

    with on_device(device), paddle.no_grad():
        return function(paddle.to_tensor(images)).numpy()
