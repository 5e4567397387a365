"""Upgrades what earlier releases stored, as it is read. No other module knows of format versions.

Each function takes plain data as it was stored, and returns it in the current format.

Format 2 added config keys, the bottom crop, a crop for each data set, lane rules, and a digest of the labels.
Format 3 added the fingerprints of the frames and more config keys. It stores no paths with a model, and only whether
its labels were whole lanes in place of the lane rules.
"""

from __future__ import annotations

from typing import Any

from lanseg.system.errors import LansegError

FORMAT_VERSION = 3

# What format 1 did before it had these keys. Left out, they would take the values of the network's recipe.
_OPTIMIZER_OF_FORMAT_1 = {"beta2": 0.999, "encoder_lr_scale": 1, "head_lr_scale": 1, "muon_rows": None, "hold": 0}
# How formats 1 and 2 read and split data. Their runs keep it, so that they resume and score as they did.
_DATA_OF_FORMAT_2 = {
    "split_by": "name",
    "keep_copies": True,
    "slots": "fixed",
    "other_folders": "train",
    "empty_frames": "negative",
    "use_drafts": True,
    "first_is_background": True,
}


def metadata(stored: dict[str, Any], source: object) -> dict[str, Any]:
    """Upgrade the metadata of a checkpoint or an export."""
    if _is_current(stored["format_version"], source):
        return stored
    upgraded = {**stored, "format_version": FORMAT_VERSION, "config": _config(stored["config"])}
    # Only a model that was trained on lines had lane rules.
    rules = upgraded.pop("lanes", None)
    upgraded["whole_lanes"] = rules is not None
    upgraded["near_end"] = 1 if rules is None else rules.get("near_end") or 0
    upgraded["geometry"] = _renamed(stored["geometry"], auto_crop="any_camera")
    return upgraded


def run_config(stored: dict[str, Any], source: object) -> dict[str, Any] | None:
    """Upgrade a run's config.yaml. Returns None for a file that a person wrote, which has no format version."""
    if "format_version" in stored:
        settings = {key: value for key, value in stored.items() if key != "format_version"}
        return settings if _is_current(stored["format_version"], source) else _config(settings)
    # Formats 1 and 2 wrote no version, but every key. A person sets only one of the four lengths.
    train = stored.get("train")
    is_from_a_run = isinstance(train, dict) and {"steps", "epochs", "samples", "minutes"} <= train.keys()
    return _config(stored) if is_from_a_run else None


def progress(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the trainer's counters in a resumable checkpoint."""
    upgraded = _renamed(stored, validated_share="validated_fraction")
    if "best_score" in upgraded:  # Before format 3, best/ always had the highest score.
        upgraded.setdefault("top_score", upgraded["best_score"])
    if "data_fingerprint" in upgraded:
        # Format 1 has only the first of three parts. An empty digest of the labels matches any.
        upgraded["data_fingerprint"] = ":".join(f"{upgraded['data_fingerprint']}::".split(":")[:3])
    return upgraded


def trainer_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the optimizer's tensors in a resumable checkpoint."""
    return _renamed(stored, sound_run="finite_steps")


def _is_current(version: object, source: object) -> bool:
    if (number := int(str(version))) > FORMAT_VERSION:
        raise LansegError(
            f"{source} has format version {number}, and this lanseg reads up to {FORMAT_VERSION}. Upgrade lanseg."
        )
    return number == FORMAT_VERSION


def _config(stored: dict[str, Any]) -> dict[str, Any]:
    train = {"best_by": "miou", **stored["train"]}  # Format 1 had no other.
    if str(train.pop("amp", True)).lower() in ("false", "no", "off"):
        train["precision"] = "float32"
    upgraded = {
        **stored,
        "data": {**_DATA_OF_FORMAT_2, **stored.get("data", {})},
        "optimizer": {**_OPTIMIZER_OF_FORMAT_1, **stored.get("optimizer", {})},
        "train": train,
    }
    if "loss" in stored:
        upgraded["loss"] = [
            {**term, "name": "ohem"} if term["name"] == "hard_pixels" else term for term in stored["loss"]
        ]
    return upgraded


def _renamed(stored: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in stored.items()}
