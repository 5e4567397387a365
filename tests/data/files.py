"""Small data sets on disk."""

import json
import shlex

import numpy as np
from PIL import Image

from lanseg.config.data import DataConfig
from lanseg.config.load import load_config
from lanseg.data.examine import accept, examine_and_split
from lanseg.data.formats import open_dataset

SIZE = (64, 40)


def photo(seed=0, size=SIZE):
    blocks = np.random.default_rng(seed).integers(0, 256, (5, 8, 3), np.uint8)
    return np.asarray(Image.fromarray(blocks).resize(size, Image.BILINEAR))


def stripes(*values, background=0, size=SIZE):
    """A vertical stripe of each value, 4 pixels wide, in the lower half."""
    mask = np.full((size[1], size[0], *np.shape(background)), background, np.uint8)
    for index, value in enumerate(values):
        mask[size[1] // 2 :, 4 + 8 * index : 8 + 8 * index] = value
    return mask


def save(path, content, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        picture = Image.fromarray(content)
        if palette is not None:
            picture.putpalette(np.array(palette, np.uint8).tobytes())
        picture.save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def write_pairs(root, masks, image="images/{}.jpg", mask="masks/{}.png", first=0):
    for index, content in enumerate(masks, first):
        save(root / image.format(index), photo(index))
        save(root / mask.format(index), content)
    return root


def opened(path, **settings):
    """In the splits that its files give."""
    return open_dataset(DataConfig(path=str(path), **settings))


def check_dataset(dataset, skip_bad=False, progress=None):
    [result] = examine_and_split([dataset], progress)
    return accept(result, skip_bad=skip_bad), result.stats()


def checked(path, skip_bad=False, **settings):
    return check_dataset(opened(path, **settings), skip_bad)


def everything(dataset):
    return sorted([*dataset.train, *dataset.val, *dataset.test], key=lambda sample: sample.name)


def labels(dataset, size=SIZE):
    return [dataset.read_label(sample, size) for sample in everything(dataset)]


def names(samples):
    return sorted(sample.name for sample in samples)


def pasted(path, refusal, key):
    """The data, opened with the first line of settings in the error that has this key."""
    line = next(line for line in str(refusal.value).split("\n") if line.startswith("  --set") and key in line)
    words = shlex.split(line, comments=True)
    return open_dataset(load_config(flags={"data.path": str(path)}, assignments=words[1::2]).data)
