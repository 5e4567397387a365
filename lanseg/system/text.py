"""Reading the text, JSON and YAML that people and their tools wrote."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from lanseg.system.errors import LansegError

MAX_TEXT_BYTES = 1 << 30
SEPARATORS = "\t;,|"
BLANKS = " \t\u00a0\u200b\x1a"
PADDING = BLANKS + "\"'\u201c\u201d"
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)")  # #ff0000 is a color.
MAX_VALUES = 20_000

_LEGACY_ENCODINGS = ["utf_16", "gb2312", "cp1252"]
_OPENING_BYTES = 1 << 16


def decode(raw: bytes) -> str | None:
    """Decode a file's bytes, with newlines as line ends. None if they are not text."""
    try:
        text = raw.decode("utf-8-sig")  # A detector takes a few words of valid UTF-8 for GBK.
    except UnicodeDecodeError:
        # The default threshold is for prose, and refuses short lists of file names as noise.
        if (match := charset_normalizer.from_bytes(raw, threshold=1, cp_isolation=_LEGACY_ENCODINGS).best()) is None:
            return None
        text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A file in UTF-8, UTF-16, GBK or Windows-1252, with its line ends as newlines."""
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise LansegError(f"{path} is {size:,} bytes, over the limit of {max_bytes:,} for this kind of file.")
        text = decode(path.read_bytes())
    except OSError as error:
        raise LansegError(f"Cannot read {path}: {error.strerror}.") from None
    if text is None:
        raise LansegError(f"{path} is not text in UTF-8, UTF-16, GBK or Windows-1252. Save it as UTF-8.")
    return text


def opening_of(path: Path) -> str:
    """The ASCII characters at the start of a file, to recognise its format by. Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(_OPENING_BYTES).replace(b"\0", b"").replace(b"\r", b"\n").decode("ascii", "ignore")
    except OSError:
        return ""


def text_rows(file: Path, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[tuple[int, str]]:
    """The lines of a text file with their numbers, without comments, blank lines and empty spreadsheet rows."""
    for number, line in enumerate(read_text(file, max_bytes).split("\n"), 1):
        line = line.strip().strip(BLANKS)
        if line.strip(PADDING + SEPARATORS) and not _COMMENT.match(line):
            yield number, line


def read_json(file: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    try:
        return json.loads(read_text(file, max_bytes))
    except (ValueError, RecursionError) as error:
        raise LansegError(f"{file} is not valid JSON: {error}. Export it again.") from None


def read_yaml(file: Path, max_bytes: int, *, with_null: bool = False) -> Any:
    # Editors indent with tabs, and web pages with no-break spaces, where YAML needs plain ones.
    text = read_text(file, max_bytes).expandtabs(4)
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda spaces: " " * len(spaces[0]), text)
    return parse_yaml(text, file, with_null=with_null)


def parse_yaml(text: str, source: object, *, with_null: bool = False) -> Any:
    """Parse YAML, leaving every scalar as text, except null if `with_null` is set. The caller converts them.

    YAML's own rules would read the folder `0010` as 8, and the class `no` as False.
    """
    too_large = LansegError(f"{source} has more than {MAX_VALUES:,} values, which is the limit.")
    if len(re.findall(r"[\n,\[{]", text)) > MAX_VALUES:  # Parsing so many would take seconds.
        raise too_large
    values = itertools.count()

    def plain(node: yaml.Node) -> Any:
        if next(values) > MAX_VALUES:  # A few nested aliases can expand to billions of values.
            raise too_large
        if isinstance(node, yaml.ScalarNode):
            return None if with_null and node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                problem = f"{key.value!r} is given twice" if isinstance(key, yaml.ScalarNode) else "a key is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[key.value] = plain(value)
        merged = mapping.pop("<<", [])
        for each in merged if isinstance(merged, list) else [merged]:
            mapping = {**each, **mapping}
        return mapping

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        return root and plain(root)
    except (yaml.YAMLError, RecursionError, ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        advice = " Put text that starts with * in quotes." if "alias" in cause else ""
        raise LansegError(f"{source} is not valid YAML: {cause}{advice}") from None
