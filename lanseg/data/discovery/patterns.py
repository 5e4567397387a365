"""Layouts that the user states, in `data.images` and `data.labels`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanseg.data.discovery.source import split_of
from lanseg.system.errors import LansegError

MAX_WILDCARDS = 5
EXAMPLE = "Both are patterns below the data's folder, such as rgb/{split}/{name}.jpg and lines/{split}/{name}_gt.png."

_WILDCARD = re.compile(r"(\{[a-z]+\}|\*+)")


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
