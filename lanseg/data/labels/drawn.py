"""What the formats whose labels are shapes have in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from lanseg.classes import Classes, kind_by_name
from lanseg.data.dataset import Dataset, LabelReader, Sample
from lanseg.data.discovery.source import Source
from lanseg.data.labels.class_names import folded, is_ignore, origin_of_names, with_lines
from lanseg.data.labels.shapes import DEFAULT_WIDTH
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text


def line_width(source: Source) -> int:
    """`data.line_width`, or else what the data states: LabelMe and CVAT keep no width of their own."""
    if source.config.line_width or not (files := source.nearest("line_width.txt")):
        return source.config.line_width or DEFAULT_WIDTH
    widths = {read_text(file, 1 << 10).strip() for file in files}
    if len(widths) > 1:
        raise LansegError(
            f"{source.use(*files)} in {source.root} give different widths. Choose one in data.line_width."
        )
    if not (text := widths.pop()).isdecimal() or not 1 <= int(text) <= 1000:
        raise LansegError(f"{files[0]} must hold one whole number from 1 to 1000: the lines' width in pixels.")
    source.use(*files)
    return int(text)


def drawn_dataset(
    source: Source,
    format_name: str,
    classes: Classes,
    read_label: LabelReader,
    samples: Iterable[tuple[str | None, Sample]],
    notes: Sequence[str] = (),
    *,
    names: str,
    labels: Iterable[str] = (),
    drawn: Iterable[tuple[str, bool]] = (),
    has_lines: bool = True,
    **decisions: str,
) -> Dataset:
    """`names` says where the class names are from, and `labels` are all that the shapes may carry.

    `drawn` has each shape's label, and whether it is a line. It is read only if a name does not say what its class is.
    """
    if not all(map(kind_by_name, classes.names[1:])):
        numbers = {folded(name): number for number, name in enumerate(classes.names)}
        # With two classes, every other label is merged into the second.
        votes = Counter((numbers.get(folded(label), len(classes) == 2), is_line) for label, is_line in drawn)
        classes = with_lines(classes, [each for each in numbers.values() if votes[each, True] > votes[each, False]])
    unused = dict.fromkeys(("data.colors", "data.values"), f"{format_name} labels are shapes, not masks")
    if not has_lines:
        unused["data.line_width"] = "the labels hold no lines"
    ignored = ", ".join(sorted(set(filter(is_ignore, labels))))
    decisions = {
        "names": origin_of_names(source.config, names),
        "background": f"{classes.names[0]}, outside every shape",
        "ignored": f"shapes labelled {ignored}" if ignored else "nothing",
        **decisions,
    }
    return source.dataset(format_name, classes, read_label, samples, notes, unused=unused, **decisions)
