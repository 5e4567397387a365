"""What the formats whose labels are shapes have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanseg.classes import Classes
from lanseg.reader.dataset import Dataset, LabelReader, Sample
from lanseg.reader.discovery.source import Source
from lanseg.reader.labels.class_names import is_ignore, origin_of_names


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
    has_lines: bool = True,
    **decisions: str,
) -> Dataset:
    """`names` says where the class names are from, and `labels` are all that the shapes may carry."""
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
