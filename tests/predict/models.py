"""Small real models, and the simple roads that they can read. Each is made once a session."""

import contextlib
import functools
import importlib.util
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from lanseg.checkpoint import CHECKPOINT_FILE, IMAGENET, Checkpoint, Metadata, write_checkpoint
from lanseg.classes import Classes
from lanseg.config.load import dump_config
from lanseg.config.schema import Config, ModelConfig
from lanseg.geometry import Geometry
from lanseg.predict.prediction import Prediction
from lanseg.system.runtime import import_paddle

FRAME = (256, 144)
GEOMETRY = Geometry(size=(128, 48), frame=FRAME, crop_top=48)
LANE = Classes.from_names(["background", "lane"])


def lane_lines(seed, size=FRAME):
    """Two straight lanes, each as its bottom and top point."""
    shift = np.random.default_rng(seed).uniform(-0.08, 0.08, 4)
    ends = [[(0.2 + shift[0], 1), (0.42 + shift[1] / 2, 0.42)], [(0.8 + shift[2], 1), (0.58 + shift[3] / 2, 0.42)]]
    return np.array(ends) * size


def road(seed, size=FRAME):
    mask = np.zeros(size[::-1], np.uint8)
    cv2.polylines(mask, list(lane_lines(seed, size).round().astype(np.int32)), False, 1, max(size[0] // 50, 1))
    grain = np.random.default_rng(seed).integers(50, 90, (18, 32, 3), np.uint8)
    image = cv2.resize(grain, size)
    image[mask > 0] = 235
    return image, mask


def drive(count, horizon, bonnet=0):
    """Frames of 480×270 from a moving camera, with two lines that meet on the horizon."""
    frames = []
    for seed in range(count):
        frame = cv2.resize(np.random.default_rng(seed).integers(45, 70, (9, 16, 3), np.uint8), (480, 270))
        for foot in (60 + 3 * seed, 420 + 3 * seed):
            corners = np.array([(240, horizon), (foot - 8, 270), (foot + 8, 270)])
            cv2.fillPoly(frame, [corners], (235, 235, 235), cv2.LINE_AA)
        frame[270 - bonnet :] = 5
        frames.append(frame)
    return frames


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_dataset(root, counts=(("train", 3), ("val", 3))):
    for number, (split, count) in enumerate(counts):
        for index in range(count):
            image, mask = road(100 * number + index)
            save(root / "images" / split / f"{index}.png", image)
            save(root / "masks" / split / f"{index}.png", mask)
    return root


def iou(first, second):
    return np.count_nonzero((first > 0) & (second > 0)) / np.count_nonzero((first > 0) | (second > 0))


def metadata(classes=LANE, geometry=GEOMETRY, model="lanelite", **sections):
    config = Config(model=ModelConfig(name=model), **sections)
    return Metadata(config=config, classes=classes, geometry=geometry, normalisation=IMAGENET)


def prediction_of(image, mask, classes=LANE, confidence=1.0):
    """What a model would give that finds this mask. The other classes share the rest of each pixel's probability."""
    is_class = mask == np.arange(len(classes))[:, None, None]
    scores = np.where(is_class, confidence, (1 - confidence) / (len(classes) - 1)).astype(np.float32)
    geometry = Geometry(size=mask.shape[::-1], frame=mask.shape[::-1])
    return Prediction(image, [(geometry, scores)], metadata(classes, geometry))


def write_run(folder, model_metadata=None, weights=None):
    checkpoint = Checkpoint(model_metadata or metadata(), weights or trained_weights())
    write_checkpoint(folder / "best" / CHECKPOINT_FILE, checkpoint)
    if checkpoint.metadata.config.data.path:  # A checkpoint stores no path.
        (folder / "config.yaml").write_text(dump_config(checkpoint.metadata.config))
    return folder


@functools.cache
def trained_weights():
    paddle = import_paddle()
    from lanseg.models import build_model
    from lanseg.models.on_device import normalise
    from lanseg.models.weights import weights_of

    paddle.seed(0)
    network = build_model("lanelite", 2)
    optimizer = paddle.optimizer.Adam(0.01, parameters=network.parameters())
    for step in range(60):
        roads = [road(1000 + 2 * step + index) for index in range(2)]
        images = paddle.to_tensor(np.stack([GEOMETRY.to_network(image) for image, _ in roads]))
        cover = np.stack([GEOMETRY.coverage(mask, 2)[1] for _, mask in roads]).astype(np.float32) / 255
        logits = network(normalise(images, IMAGENET))
        margin = logits[:, 1] - logits[:, 0]
        paddle.nn.functional.binary_cross_entropy_with_logits(margin, paddle.to_tensor(cover)).backward()
        optimizer.step()
        optimizer.clear_grad()
    return weights_of(network)


def untrained_weights(name, **options):
    """A new network's output hardly depends on its input. With no layer left at zero, it does."""
    paddle = import_paddle()
    from lanseg.models import build_model
    from lanseg.models.weights import weights_of

    paddle.seed(0)
    network = build_model(name, 2, **options)
    for key, parameter in network.named_parameters():
        if "classifier" in key or not parameter.numpy().any():
            parameter.set_value(paddle.randn(parameter.shape) * 0.1)
    return weights_of(network)


@functools.cache
def trained_run():
    return write_run(Path(tempfile.mkdtemp(dir=os.environ["LANSEG_CACHE"])))


@functools.cache
def onnx_export():
    needs_onnx()
    from lanseg.deploy.export import export

    return Path(export(trained_run(), out=trained_run() / "lanes.onnx")["path"])


@contextlib.contextmanager
def file_size_limit(size):
    """As `ulimit -f`, which fails a write as a full disk does."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def needs_onnx():
    if not importlib.util.find_spec("paddle2onnx") or import_paddle().__version__.startswith("2."):
        pytest.skip("ONNX export needs Paddle 3 and paddle2onnx")


class ColourModel:
    """A backend with a known answer: class k is the brightness of channel k - 1."""

    on_gpu = False

    def __init__(self, classes=LANE, geometry=GEOMETRY, any_size=True):
        self.metadata, self.any_size, self.shapes = metadata(classes, geometry), any_size, []

    def __call__(self, images):
        self.shapes.append(images.shape)
        channels = images.transpose(0, 3, 1, 2)[:, : len(self.metadata.classes) - 1]
        marked = np.clip((channels.astype(np.float32) - 70) / 165, 0, 1)
        marked /= np.maximum(marked.sum(axis=1, keepdims=True), 1)
        return np.concatenate([1 - marked.sum(axis=1, keepdims=True), marked], axis=1)
