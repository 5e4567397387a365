"""Recognising the folders that lanseg wrote, which are never data."""

from __future__ import annotations

from collections.abc import Collection

_MARKS = (
    {"config.yaml", "val.txt", ".lock"},
    {"config.yaml", "metrics.jsonl"},
    {"config.yaml", "best"},
    {"config.yaml", "last"},
    {"lanseg.json", "model.pdiparams"},
)


def is_run_or_export(entries: Collection[str]) -> bool:
    """Whether a folder is one, by the names in it. A copy of a run may have lost its hidden files or its log."""
    return any(all(name in entries for name in marks) for marks in _MARKS)
