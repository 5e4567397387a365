"""What the names of folders and files say: which are images, which label goes with each, and their split."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from lanseg.data.discovery.source import SPLIT_WORDS, Source, folder_of, some_of, split_of, stem_of, words_of
from lanseg.system.errors import LansegError

_MASK_WORD = re.compile(r"(?:train|val|test)?(?:masks?d?|labels?|labell?ed|ann|annos?|annots?|annotations?|binary)")
_IMAGE_WORD = re.compile(r"images?|imgs?d?|frames?|photos?|pictures?|stills|rgb|inputs?")
# These name masks unless an image word is beside them, as in `gt_image`.
_WEAK_MASK_WORD = re.compile(r"gts?|segs?|segmentations?|groundtruth|truth|targets?")
_ROLES = (_MASK_WORD, "mask"), (_IMAGE_WORD, "image"), (_WEAK_MASK_WORD, "mask")
_TOPICS = {"set", "dataset", "split", "lane", "lanes", "color", "colour", "gray", "grey", "semantic", "instance"}
_FILLERS = {"jpeg", "jpg", "png", "class", "dir", "raw", "full", "ground", "data"}
_MASK_SUFFIX = re.compile(
    r"[_.-](?:masks?|l|bin|gt|labels?|labelids|seg|lanes?|pseudo|gt(?:fine|coarse)_label(?:train)?ids)$"
)
_IMAGE_AFFIX = re.compile(r"^(image|img)_|_(image|img|rgb|leftimg8bit)$")
# Tools write several masks for an image, of which some are for people to look at, or for another task.
_FOR_LANES = {"machine", "lane", "lanes", "line", "lines", "ll"}
_FOR_OTHERS = {"human", "viz", "vis", "visualization", "overlay", "overlays", "preview", "instance", "instances"}

MAX_WILDCARDS = 5
EXAMPLE = "Both are patterns below the data's folder, such as rgb/{split}/{name}.jpg and lines/{split}/{name}_gt.png."

_WILDCARD = re.compile(r"(\{[a-z]+\}|\*+)")


@functools.lru_cache(maxsize=4096)
def role_of(folder: str) -> str | None:
    """Whether a folder holds images or masks, by the innermost part of its path that says.

    A part that could be a drive's name, as in `masks/video1_frames`, gives way to a plain one above it.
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
    """Whether it says what a folder is for, rather than where or when its frames were taken."""
    return word in SPLIT_WORDS or word in _FILLERS or word in _TOPICS or any(each.fullmatch(word) for each, _ in _ROLES)


def separate(files: Sequence[str]) -> tuple[list[str], list[str]]:
    """The images and the masks among picture files."""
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
    """Each image's label: the one with its stem in the matching folder, or else the only one that it can be."""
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
    for key, (image, *rivals) in unpaired.items():
        best = max(map(preference, offers[key]), default=0)
        if not rivals and len(chosen := [label for label in offers[key] if preference(label) == best]) == 1:
            pairs[image] = chosen[0]
    return pairs


def preference(label: str) -> int:
    """Above 0 if its folder is named for lanes, and below for pictures of labels or for instances."""
    words = set(words_of(folder_of(label)))
    return bool(words & _FOR_LANES) - 2 * bool(words & _FOR_OTHERS)


def are_alike(label: str, other: str) -> bool:
    """Whether only the alphabet would choose between them."""
    return _place(folder_of(label)) == _place(folder_of(other))


def _stem(name: str) -> str:
    """Label Studio escapes a label's name as in a URL, and macOS spells accents apart."""
    stem = stem_of(name)
    return stem if stem.isascii() and "%" not in stem else unicodedata.normalize("NFC", unquote(stem)).lower()


@functools.lru_cache(maxsize=4096)
def _surroundings(folder: str) -> tuple[str, ...]:
    """As `_place`, without the other words of a folder that has a role: `ll_seg_annotations/val` is just `val`."""
    return _place("/".join((split_of(part) or "") if role_of(part) else part for part in folder.split("/")))


@functools.lru_cache(maxsize=4096)
def _place(folder: str) -> tuple[str, ...]:
    """What is left of a path without the words for roles, so that `images/val` and `valid/masks` agree."""
    words = [re.sub(r"(?<=.)annot$", "", word) for word in words_of(folder)]
    kept = [word for word in words if word not in _FILLERS and not any(role.fullmatch(word) for role, _ in _ROLES)]
    return tuple(SPLIT_WORDS.get(word, word) for word in kept)


class FolderSplits:
    """Gives the split of a folder below the source's root, or None."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[str, str | None] = {}
        self._drives: set[str] = set()

    def __call__(self, folder: str) -> str | None:
        if folder not in self._known:
            self._known[folder] = self._decide(folder.split("/"))
        return self._known[folder]

    def notes(self) -> list[str]:
        note = f"Read as drives, not as splits: {some_of(sorted(self._drives))}. Name a split train, val or test."
        return [note] if self._drives else []

    def _decide(self, parts: list[str]) -> str | None:
        named = [(depth, part) for depth, part in enumerate(parts) if split_of(part)][::-1]
        for _, part in named:
            if all(word.isdecimal() or is_layout_word(word) for word in words_of(part)):
                return split_of(part)
        for depth, part in named:  # `val_night` is a split if `train_night` or `train` is beside it.
            if len(self._splits_below["/".join(parts[:depth])]) > 1:
                return split_of(part)
        self._drives.update(part for _, part in named)
        return None

    @functools.cached_property
    def _splits_below(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for folder in set(map(folder_of, self._source.files)):
            parts = folder.split("/")
            for depth, part in enumerate(parts):
                if split := split_of(part):
                    found["/".join(parts[:depth])].add(split)
        return found


class Pattern:
    """`{name}` is any text, and `*` or another `{word}` any text within one part of a path."""

    def __init__(self, text: str, key: str = "") -> None:
        self.text, self.key = text, key
        pieces = _WILDCARD.split(text.strip().replace("\\", "/").removeprefix("./"))
        self.fields = {piece[1:-1] for piece in pieces[1::2] if piece[0] == "{"}
        self.fixed_length = sum(map(len, pieces[::2]))
        if "name" not in self.fields:
            raise LansegError(f"{key}: {text} lacks {{name}}, by which an image finds its label. {EXAMPLE}")
        if len(pieces) // 2 > MAX_WILDCARDS:
            raise LansegError(f"{key}: {text} has more than {MAX_WILDCARDS} wildcards. Let {{name}} span the folders.")
        regex = ""
        for index, piece in enumerate(pieces):
            if index % 2 == 0:
                regex += re.escape(piece)
            elif piece[0] == "*":
                regex += "[^/]*"
            elif piece in pieces[1:index:2]:
                regex += f"(?P={piece[1:-1]})"
            else:
                regex += f"(?P<{piece[1:-1]}>{'.' if piece == '{name}' else '[^/]'}+)"
        self._regex = re.compile(regex, re.IGNORECASE)

    def matches(self, files: Sequence[str]) -> dict[str, dict[str, str]]:
        return {name: match.groupdict() for name in files if (match := self._regex.fullmatch(name))}


class Layout:
    """The files that two patterns match, paired by the fields that both have."""

    def __init__(self, pictures: Sequence[str], files: Sequence[str], images: Pattern, labels: Pattern) -> None:
        found_images, found_labels = images.matches(pictures), labels.matches(files)
        # Both `{name}.png` and `{name}_gt.png` match a_gt.png, which belongs to the one that says more.
        for name in found_images.keys() & found_labels.keys():
            del (found_labels if images.fixed_length > labels.fixed_length else found_images)[name]
        self._shared = sorted(images.fields & labels.fields)
        by_key = self._by_key(found_labels, labels)
        self.images, self.labels = list(found_images), list(found_labels)
        self.pairs = {image: by_key[key] for key, image in self._by_key(found_images, images).items() if key in by_key}
        self.splits = {
            image: split
            for image, fields in found_images.items()
            if (split := split_of((found_labels.get(self.pairs.get(image, ""), {}) | fields).get("split", "")))
        }

    def _by_key(self, found: dict[str, dict[str, str]], pattern: Pattern) -> dict[tuple[str, ...], str]:
        by_key: dict[tuple[str, ...], str] = {}
        for name, fields in found.items():
            key = tuple((field == "split" and split_of(fields[field])) or fields[field] for field in self._shared)
            if (first := by_key.setdefault(key, name)) != name:
                raise LansegError(
                    f"{pattern.key}: {pattern.text} matches {first} and {name} with the same {{name}}. Narrow it, or "
                    "tell them apart by a field that both patterns have, such as {drive}."
                )
        return by_key
