"""Layouts that no format recognises: the path patterns that describe one, and errors that suggest such patterns."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from lanseg.data.dataset import Sample, evenly
from lanseg.data.discovery.pairing import is_image, preference, split_of
from lanseg.data.discovery.source import OWN_OUTPUT, Source, probes
from lanseg.data.labels.masks import MaskStats, read_raw_mask
from lanseg.data.labels.tables import class_files
from lanseg.system.errors import LansegError, quoted
from lanseg.system.names import some_of
from lanseg.system.text import opening_of

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".xz", ".bz2")

_OTHER_FORMATS = {
    '"poly2d"': "BDD100K's outlines. Download its lane masks, labels/lane/masks, beside them",
    '"geometryType"': "Supervisely's own shapes. Export the project as masks, COCO or YOLO",
    '"polygonlabels"': "Label Studio's own shapes. Export the project as COCO or YOLO",
    '"brushlabels"': "Label Studio's own brush strokes. Export the project as PNG masks",
    '"shape_attributes"': "VIA's own shapes. Export the project as COCO",
    '"file_name"': "images in COCO's form, but no annotations. Label them, and export the project again",
    '"annotations"': "no annotations. Label some images, and export the project again",
    "<bndbox>": "boxes in Pascal VOC's form, and no outlines. Export masks or polygons",
}

MAX_WILDCARDS = 5
PATTERN_HELP = (
    "Both are patterns below the data's folder, such as rgb/{split}/{name}.jpg and lines/{split}/{name}_gt.png."
)

_WILDCARD = re.compile(r"(\{[a-z]+\}|\*+)")
_TOKEN = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL)
_SHOWN, _PROBES, _PARTNERS = 10, 6, 12


class Pattern:
    """`{name}` is any text, and `*` or another `{word}` any text within one part of a path."""

    def __init__(self, text: str, key: str = "") -> None:
        self.text, self.key = text, key
        pieces = _WILDCARD.split(text.strip().replace("\\", "/").removeprefix("./"))
        self.fields = {piece[1:-1] for piece in pieces[1::2] if piece[0] == "{"}
        self.fixed_length = sum(map(len, pieces[::2]))
        if "name" not in self.fields:
            raise LansegError(f"{key}: {text} lacks {{name}}, by which an image finds its label. {PATTERN_HELP}")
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

    def __init__(self, image_files: Sequence[str], files: Sequence[str], images: Pattern, labels: Pattern) -> None:
        found_images, found_labels = images.matches(image_files), labels.matches(files)
        # Both `{name}.png` and `{name}_gt.png` match a_gt.png. The more specific pattern takes it.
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


def explain(source: Source) -> str:
    if source.file:
        if source.file.name.lower().endswith(ARCHIVES):
            return "Unpack it first, and give its folder."
        known = "It is not a list of images and masks, a YOLO description, or a TuSimple, COCO, LabelMe or CVAT file."
        return _other_format(source) or known
    causes = [_other_format(source)]
    if archives := source.ending(*ARCHIVES):
        causes.append(f"Unpack {some_of(archives)} first.")
    if own_output := source.skipped.get(OWN_OUTPUT):
        causes.append(f"lanseg's own results are not read as data: {some_of(own_output)}.")
    try:
        list(class_files(source, ["label_names.txt"], optional=()))
    except LansegError as error:  # No pattern would help.
        return f"{error}{what_is_there(source)}"
    if not source.images:
        return " ".join(["It has no images.", *filter(None, causes)]) + what_is_there(source)
    if all(is_mask(source.path(name)) for name in evenly(source.images, _PROBES)):
        return "It has masks, but no images. Give the folder that holds both." + what_is_there(source)
    seen = "It has images, but no labels were found that go with them."
    return " ".join([seen, *filter(None, causes)]) + what_is_there(source) + patterns_to_paste(source)


def _other_format(source: Source) -> str:
    for file in probes(source.label_files(".json", ".xml")):
        opening = opening_of(file)
        for mark, what in _OTHER_FORMATS.items():
            if mark in opening:
                return f"{source.name(file)} holds {what}."
    return ""


def what_is_there(source: Source) -> str:
    """A line for each kind of file, by its top folder and its suffix."""
    groups = defaultdict(list)
    for name in source.files:
        top = re.sub(r"\d+", "0", name.partition("/")[0]) if "/" in name else ""
        groups[top, PurePosixPath(name).suffix.lower()].append(name)
    ranked = sorted(groups.values(), key=lambda names: -len(names))
    lines = [f"\n  {len(names):>7,} like {names[0]}" for names in ranked[:_SHOWN]]
    if len(ranked) > _SHOWN:
        lines.append(f"\n  {sum(map(len, ranked[_SHOWN:])):>7,} others")
    return "\nThese files were found:" + "".join(lines) if lines else ""


def patterns_to_paste(source: Source) -> str:
    source = source.as_given
    layouts = guess_layouts(source)
    if not layouts:
        images = next((name for name in source.images if not is_mask(source.path(name))), "images/a.jpg")
        folder, suffix = images[: images.rfind("/") + 1], PurePosixPath(images).suffix
        flags = _flags(f"{folder}{{name}}{suffix}", "LABELS/{name}.png")
        return f"\nIf each image has a label file, add this, with their folder in place of LABELS:\n  {flags}"
    lines = [f"\n  {_flags(*texts)}  # {len(layout.pairs):,} pairs" for texts, layout in layouts]
    text = f"\nDescribe the layout by adding {'one of these' if len(lines) > 1 else 'this'}:{''.join(lines)}"
    masks = [Sample(image, "", source.path(label)) for image, label in layouts[0][1].pairs.items() if is_image(label)]
    if masks and (stats := MaskStats(source, masks)).masks:
        text += (
            f"\nTo name the values of {'the first' if len(lines) > 1 else 'its'} masks:\n  {stats.setting_to_paste()}"
        )
    return text


def _flags(images: str, labels: str) -> str:
    """The --set flags for two patterns. JSON's double quotes need no escape inside the shell's single quotes."""
    images, labels = (json.dumps(text, ensure_ascii=False) for text in (images, labels))
    return quoted("--set", f"data.images={images}", "--set", f"data.labels={labels}")


def guess_layouts(source: Source) -> list[tuple[tuple[str, str], Layout]]:
    """Guess patterns from a few images, by pairing each with the label whose path shares its rarest token."""
    files = [*source.images, *source.ending(".txt", ".json")]
    files_with = defaultdict(list)
    for name in files:
        for token in set(filter(str.isalnum, _tokens(name))):
            files_with[token].append(name)
    # An odd step avoids sampling only the masks, if images and masks alternate.
    spread = source.images[:: len(source.images) // 60 * 2 + 1]
    photos = [name for name in spread if not is_mask(source.path(name))]
    found: dict[tuple[str, str], Layout] = {}
    for photo in evenly(photos, _PROBES):
        shared = [token for token in _tokens(photo)[::-1] if len(files_with.get(token, ())) > 1]
        if not (token := min(shared, key=lambda token: len(files_with[token]), default="")):
            continue
        own = set(_tokens(photo))
        partners = sorted(files_with[token], key=lambda name: -len(own.intersection(_tokens(name))))[:_PARTNERS]
        for partner in partners:
            if _is_label(source.path(partner)):
                for texts in _generalisations(photo, partner, token):
                    with contextlib.suppress(LansegError):
                        if texts not in found:
                            found[texts] = Layout(source.images, files, Pattern(texts[0]), Pattern(texts[1]))
    # Of the patterns that find the same labels, keep the one that finds the most.
    kept: list[tuple[tuple[str, str], Layout]] = []
    for texts, layout in sorted(found.items(), key=lambda entry: -len(entry[1].pairs)):
        labels = set(layout.pairs.values())
        if 2 * len(labels) > len(layout.images) and all(labels.isdisjoint(other.pairs.values()) for _, other in kept):
            kept.append((texts, layout))
    return sorted(kept, key=lambda entry: -preference(entry[0][1]))[:4]


def _generalisations(image: str, label: str, token: str) -> Iterator[tuple[str, str]]:
    """Candidate patterns for an image and its label. {name} is the text that both share around `token`."""
    ours, theirs = _tokens(image), _tokens(label)
    at, their_at = (len(tokens) - 1 - tokens[::-1].index(token) for tokens in (ours, theirs))
    before = _shared(ours[:at][::-1], theirs[:their_at][::-1])
    after = _shared(ours[at + 1 :], theirs[their_at + 1 :])
    texts = [
        "".join([*tokens[: index - before], "{name}", *tokens[index + 1 + after :], PurePosixPath(name).suffix])
        for name, tokens, index in ((image, ours, at), (label, theirs, their_at))
    ]
    yield texts[0], texts[1]
    common = Counter(texts[0].split("/")[:-1]) & Counter(texts[1].split("/")[:-1])
    fields = iter(("{folder}", "{part}"))
    for part in (part for part in common if "{" not in part):
        field = "{split}" if split_of(part) else next(fields, part)
        texts = ["/".join(field if each == part else each for each in text.split("/")) for text in texts]
        yield texts[0], texts[1]
    splits = [next((word for word in _tokens(text) if split_of(word)), None) for text in texts]
    if splits[0] and splits[0] == splits[1]:  # train_images and train_gt
        yield texts[0].replace(splits[0], "{split}"), texts[1].replace(splits[0], "{split}")


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """The length of the common prefix of two token lists, without trailing separators."""
    count = next((at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other), None)
    count = min(len(ours), len(theirs)) if count is None else count
    while count and not ours[count - 1].isalnum():
        count -= 1
    return count


def _tokens(name: str) -> list[str]:
    return _TOKEN.findall(name.removesuffix(PurePosixPath(name).suffix))


def _is_label(path: str) -> bool:
    if is_image(path):
        return is_mask(path)
    return bool(re.search(r'"shapes"|"Lines"|\A\s*[\d.]+[\s,]+-?[\d.]+[\s,]', opening_of(Path(path))))


def is_mask(path: str) -> bool:
    """Whether a file looks like a mask: unlike in a photo, most neighbouring pixels are equal."""
    try:
        rows = np.atleast_3d(read_raw_mask(path))[::8]
    except LansegError:
        return False
    return bool((rows[:, 1:] != rows[:, :-1]).any(axis=2).mean() < 0.15)
