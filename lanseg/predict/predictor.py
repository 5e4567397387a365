"""The public way to use a trained model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lanseg.classes import Classes
from lanseg.predict.backends import Backend, load_backend
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.prediction import Prediction
from lanseg.reader.images import MAX_PIXELS, as_rgb, read_image
from lanseg.system.errors import LansegError

PathLike = str | os.PathLike[str]
Source = PathLike | np.ndarray | Image.Image


class Predictor:
    """Marks the lanes in images: `Predictor("runs/first")("road.jpg").lanes`.

    `weights` is a run folder, a checkpoint or an export, or a list of them to average. `tta` also averages a mirror
    image and two more scales. `device` is auto, cpu, gpu or gpu:N.
    """

    def __init__(self, weights: PathLike | Sequence[PathLike], *, tta: bool = False, device: str = "auto") -> None:
        paths = [Path(each).expanduser() for each in ([weights] if isinstance(weights, str | os.PathLike) else weights)]
        self.ensemble = Ensemble([load_backend(path, device) for path in paths], tta, paths)

    @classmethod
    def from_backends(cls, backends: Sequence[Backend], tta: bool = False) -> Predictor:
        predictor = cls.__new__(cls)
        predictor.ensemble = Ensemble(backends, tta)
        return predictor

    @property
    def classes(self) -> Classes:
        return self.ensemble.classes

    def __call__(self, image: Source) -> Prediction:
        """`image` is a file, a Pillow image, or an RGB uint8 array H×W×3, of any size."""
        return self.ensemble.predict(_as_rgb(image))

    def stream(self, images: Iterable[Source]) -> Iterator[Prediction]:
        """Predictions in order, made in batches as they are asked for. Memory does not grow with their number."""
        if isinstance(images, str | os.PathLike) or (isinstance(images, np.ndarray) and images.ndim == 3):
            raise LansegError("This takes many images. For one, call the predictor itself: predictor(image).")
        # Frames are read ahead, and a camera loop may fill the same array again.
        owned = (image.copy() if isinstance(image, np.ndarray) else image for image in images)
        return self.ensemble.run(owned, _as_rgb, lambda _, prediction: prediction)

    def masks(self, images: Iterable[Source]) -> list[np.ndarray]:
        return [prediction.mask for prediction in self.stream(images)]


def _as_rgb(image: object) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        image = as_rgb(ImageOps.exif_transpose(image))
    if not isinstance(image, np.ndarray):
        raise LansegError(
            f"An image is a path, a Pillow image or an array, not a {type(image).__name__}. "
            "For many images, use predictor.stream(images)."
        )
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise LansegError(
            f"An image array has the shape height×width×3, in RGB order; got {image.shape}. "
            "For a batch, use predictor.stream(images)."
        )
    if image.dtype != np.uint8:
        raise LansegError(f"An image array holds uint8 from 0 to 255; got {image.dtype}. Scale and convert it.")
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise LansegError(f"An image may have {MAX_PIXELS:,} pixels; got {image.shape[1]}×{image.shape[0]}.")
    return np.ascontiguousarray(image)
