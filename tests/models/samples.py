"""Small seeded inputs, the same in every process."""

from unittest import mock

import numpy as np

from lanseg.config.schema import LOSSES
from lanseg.system.runtime import import_paddle

LOSS_NAMES = LOSSES
CLASSES = 4
CLASS_PIXELS = np.array([9000, 700, 300, 0])


def images(count, height, width, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3, height, width)).astype(np.float32)


def logits(count, height, width, seed=0):
    return np.random.default_rng(seed).normal(scale=2, size=(count, CLASSES, height, width)).astype(np.float32)


def fine_labels(count, height, width, seed=0, detail=2):
    """Masks `detail` times finer than the grid. They differ in how much is ignored, and in their classes."""
    rng = np.random.default_rng(seed)
    shape = (height * detail, width * detail)
    masks = np.stack([rng.choice(2 + index % 3, size=shape) * (rng.random(shape) < 0.4) for index in range(count)])
    masks[rng.random(masks.shape) < rng.random((count, 1, 1)) / 2] = 255
    return masks


def coverage(masks, detail=2):
    count, height, width = masks.shape
    planes = masks[:, None] == np.arange(CLASSES)[:, None, None]
    blocks = planes.reshape(count, CLASSES, height // detail, detail, width // detail, detail)
    return blocks.mean(axis=(3, 5), dtype=np.float32)


def targets(count, height, width, seed=0):
    return coverage(fine_labels(count, height, width, seed))


def shallow_xception():
    """For the costly tests. Xception's 16 middle blocks are all alike, and are most of its weights and layers."""
    import_paddle()
    from lanseg.models.encoders import xception

    return mock.patch.dict(xception.__kwdefaults__, middle_blocks=1)


REPEATED = ("deeplab_v3p", "xception_slim", "unet_simple")
"""The costly tests leave these out. They have the blocks of deeplabv3p, deeplabv3p_ours and unet_base."""
