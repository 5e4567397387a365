"""Reads the names of folders and files: which are images, which label goes with each, and which split is named."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from lanseg.media.images import IMAGE_SUFFIXES

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WORD = re.compile(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)|\d+|[^\W\da-zA-Z_]+")
_HELD_OUT = re.compile(r"(?:^|_)(?:h[oe]ld_?out|eval|evaluation|unseen)(?:_|$)|^dev$")

_MASK_WORD = re.compile(r"(?:train|val|test)?(?:masks?d?|labels?|labell?ed|ann|annos?|annots?|annotations?|binary)")
_IMAGE_WORD = re.compile(r"images?|imgs?d?|frames?|photos?|pictures?|stills|rgb|inputs?")
# These words mean masks unless an image word is beside them, as in `gt_image`.
_WEAK_MASK_WORD = re.compile(r"gts?|segs?|segmentations?|groundtruth|truth|targets?")
_ROLES = (_MASK_WORD, "mask"), (_IMAGE_WORD, "image"), (_WEAK_MASK_WORD, "mask")
_TOPICS = {"set", "dataset", "split", "lane", "lanes", "color", "colour", "gray", "grey", "semantic", "instance"}
_FILLERS = {"jpeg", "jpg", "png", "class", "dir", "raw", "full", "ground", "data"}
_MASK_SUFFIX = re.compile(
    r"[_.-](?:masks?|l|bin|gt|labels?|labelids|seg|lanes?|pseudo|gt(?:fine|coarse)_label(?:train)?ids)$"
)
_IMAGE_AFFIX = re.compile(r"^(image|img)_|_(image|img|rgb|leftimg8bit)$")
# Some tools write several masks for an image, including visualisations and masks for other tasks.
_FOR_LANES = {"machine", "lane", "lanes", "line", "lines", "ll"}
_FOR_OTHERS = {"human", "viz", "vis", "visualization", "overlay", "overlays", "preview", "instance", "instances"}


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def words_of(name: str) -> list[str]:
    """`JPEGImages_train2017` gives jpeg, images, train, 2017."""
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(maxsize=4096)
def split_of(path: str) -> str | None:
    """The split that the innermost part of a relative path names: train, val, test or None."""
    for part in reversed(path.split("/")):
        if named := {SPLIT_WORDS[word] for word in words_of(part) if word in SPLIT_WORDS}:
            return named.pop() if len(named) == 1 else None
    return None


@functools.lru_cache(maxsize=4096)
def is_held_out(path: str) -> bool:
    """Whether a part of the path, such as `holdout` or `eval_set`, marks held-out data without naming a split."""
    return any(_HELD_OUT.search("_".join(words_of(part))) for part in path.split("/"))


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    """The file's name, without folder or suffix, in lower case."""
    return name.rpartition("/")[2].rsplit(".", 1)[0].lower()


@functools.lru_cache(maxsize=4096)
def role_of(folder: str) -> str | None:
    """ "image", "mask" or None, by the innermost part of the folder's path that names a role.

    A part that could be a drive's name, as in `masks/video1_frames`, loses to an unambiguous part above it.
    """
    guess = None
    for part in reversed(folder.split("/")):
        words = words_of(part)
        is_plain = all(map(is_layout_word, words))
        if not is_plain and words[0] == "ann":  # Ann Arbor
            words = words[1:]
        role = next((role for pattern, role in _ROLES if any(map(pattern.fullmatch, words))), None)
        if guess:
            if role and is_plain and not any(word.endswith("ed") for word in words):  # `labelled/` holds both.
                return role
        elif role and (is_plain or any(map(_MASK_WORD.fullmatch, words))):
            return role
        else:
            guess = role
    return guess


def is_layout_word(word: str) -> bool:
    """Whether the word says what a folder is for, and not where or when its frames were taken."""
    return word in SPLIT_WORDS or word in _FILLERS or word in _TOPICS or any(each.fullmatch(word) for each, _ in _ROLES)


def separate(files: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate image files into input images and masks."""
    stems = {stem_of(name) for name in files}
    jpegs = {name.rpartition(".")[0] for name in files if name.lower().endswith((".jpg", ".jpeg"))}
    roles = [role_of(folder_of(name)) for name in files]
    has_mask_folder = "mask" in roles
    images: list[str] = []
    masks: list[str] = []
    for name, role in zip(files, roles, strict=True):
        stem = stem_of(name)
        has_suffix = (bare := _MASK_SUFFIX.sub("", stem)) != stem and bare in stems
        beside_jpeg = not has_mask_folder and name.lower().endswith(".png") and name[:-4] in jpegs
        (masks if role == "mask" or has_suffix or beside_jpeg else images).append(name)
    return images, masks


def pair(images: Sequence[str], labels: Iterable[str]) -> dict[str, str]:
    """Pair each image with the label of the same stem: the one in the matching folder, or else the only candidate."""
    by_place: dict[tuple[tuple[str, ...], str], str] = {}
    by_stem: dict[str, list[str]] = defaultdict(list)
    own_stems = set(map(_stem, images))
    # Of several copies, a PNG wins over a lossy one.
    for label in sorted(labels, key=lambda name: not name.lower().endswith(".png")):
        stem = _stem(label)
        if stem not in own_stems:  # a_mask.png, mask_a.png or a.jpg.png
            variants = _MASK_SUFFIX.sub("", stem), re.sub(r"^(mask|label)_", "", stem), stem_of(stem)
            stem = next((variant for variant in variants if variant != stem), stem)
        by_place.setdefault((_place(folder_of(label)), stem), label)
        by_stem[stem].append(label)
    stems = [stem if stem in by_stem else _IMAGE_AFFIX.sub("", stem) for stem in map(_stem, images)]
    uses = Counter(stems)
    pairs, unpaired = {}, defaultdict(list)
    for image, stem in zip(images, stems, strict=True):
        if found := by_place.get((_place(folder_of(image)), stem)):
            pairs[image] = found
        elif uses[stem] == 1 and len(by_stem.get(stem, ())) == 1:
            pairs[image] = by_stem[stem][0]
        elif stem in by_stem:
            unpaired[_surroundings(folder_of(image)), stem].append(image)
    taken, offers = set(pairs.values()), defaultdict(list)
    for stem in {stem for _, stem in unpaired}:
        for label in set(by_stem[stem]) - taken:
            offers[_surroundings(folder_of(label)), stem].append(label)
    for key, (image, *other_images) in unpaired.items():
        best = max(map(preference, offers[key]), default=0)
        if not other_images and len(chosen := [label for label in offers[key] if preference(label) == best]) == 1:
            pairs[image] = chosen[0]
    return pairs


def preference(label: str) -> int:
    """A label's priority: above 0 in a folder named for lanes, and below 0 for visualisations or instance masks."""
    words = set(words_of(folder_of(label)))
    return bool(words & _FOR_LANES) - 2 * bool(words & _FOR_OTHERS)


def fit_equally(label: str, other: str) -> bool:
    """Whether the two labels' folders fit an image equally well."""
    return _place(folder_of(label)) == _place(folder_of(other))


def _stem(name: str) -> str:
    """A normalised stem. Label Studio URL-encodes names, and macOS decomposes accents."""
    stem = stem_of(name)
    return stem if stem.isascii() and "%" not in stem else unicodedata.normalize("NFC", unquote(stem)).lower()


@functools.lru_cache(maxsize=4096)
def _surroundings(folder: str) -> tuple[str, ...]:
    """Like `_place`, but a folder with a role also loses its other words: `ll_seg_annotations/val` gives `val`."""
    return _place("/".join((split_of(part) or "") if role_of(part) else part for part in folder.split("/")))


@functools.lru_cache(maxsize=4096)
def _place(folder: str) -> tuple[str, ...]:
    """The words of a path without the role words, so that `images/val` and `valid/masks` are equal."""
    words = [re.sub(r"(?<=.)annot$", "", word) for word in words_of(folder)]
    kept = [word for word in words if word not in _FILLERS and not any(role.fullmatch(word) for role, _ in _ROLES)]
    return tuple(SPLIT_WORDS.get(word, word) for word in kept)
