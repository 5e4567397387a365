"""Moving weights into and out of a network. Paddle only warns about a tensor that does not fit; here it is an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors
from paddle import Tensor, nn

from lanseg.system.errors import LansegError
from lanseg.system.names import some_of

_STATISTICS = {"_mean": "running_mean", "_variance": "running_var"}


def weights_of(network: nn.Layer) -> dict[str, np.ndarray]:
    """A copy on the host, which later training does not change."""
    return {name: _on_host(tensor) for name, tensor in network.state_dict().items()}


def _on_host(tensor: Tensor) -> np.ndarray:
    # On a view, such as a parameter in the optimizer's flat buffer, numpy() copies and keeps the whole buffer.
    return tensor.detach().clone().numpy()


def load_weights(network: nn.Layer, weights: Mapping[str, np.ndarray]) -> None:
    """Load every tensor or none."""
    tensors = dict(network.state_dict())
    if mismatch := _describe_mismatch(tensors, weights):
        raise LansegError(
            f"The weights do not fit this network: {mismatch}. "
            "Use the --model, --encoder and --norm that they were trained with."
        )
    _assign(tensors, weights)


def load_for_fine_tuning(
    network: nn.Layer,
    weights: Mapping[str, np.ndarray],
    source_names: Sequence[str],
    target_names: Sequence[str],
    build: Callable[[int], nn.Layer],
) -> list[str]:
    """Load weights that were trained on other classes. Returns the names of the classes that start from random weights.

    `build` makes the same network for another class count. The tensors whose shapes then change are the head.
    """
    origins = _source_indices(source_names, target_names)
    if not any(name.endswith(tuple(_STATISTICS)) for name in network.state_dict()):  # Group norm has no statistics.
        weights = {name: value for name, value in weights.items() if not name.endswith(tuple(_STATISTICS))}
    if origins == list(range(len(source_names))):
        load_weights(network, weights)
        return []
    tensors, probe = dict(network.state_dict()), build(len(origins) + 1).state_dict()
    head = [name for name, tensor in tensors.items() if name in probe and probe[name].shape != tensor.shape]
    if not head:
        raise LansegError(
            f"No weight of this network depends on the class count, so those for {', '.join(source_names[1:])} cannot "
            f"be moved to {', '.join(target_names[1:])}. Give its last layer `class_count` outputs."
        )
    # With no class in common, each new one starts as the mean of the old: lanes under other names are still lanes.
    choices = [origins] if any(origins) else [[0] + [old] * len(origins[1:]) for old in range(1, len(source_names))]

    def remap(name: str, choice: Sequence[int | None]) -> np.ndarray:
        return _copy_class_rows(weights[name], _on_host(tensors[name]), probe[name].shape, choice, len(source_names))

    moved = {name: np.mean([remap(name, each) for each in choices], axis=0) for name in head if name in weights}
    load_weights(network, {**weights, **moved})
    return [name for name, origin in zip(target_names, choices[0], strict=True) if origin is None]


def _source_indices(source_names: Sequence[str], target_names: Sequence[str]) -> list[int | None]:
    """For each target class, its index in the source, or None. The background is class 0 under any name."""

    def normalised(name: str) -> str:
        return re.sub(r"[\s_-]+", "", name).casefold()

    source, target = source_names[1:], target_names[1:]
    is_unnamed = any(all(re.fullmatch(r"class_\d+", name) for name in names) for names in (source, target))
    if len(source) == len(target) and (len(source) == 1 or is_unnamed) and not set(source) & set(target):
        return list(range(len(source_names)))
    numbers = {normalised(name): number for number, name in enumerate(source, 1)}
    return [0, *(source.index(name) + 1 if name in source else numbers.get(normalised(name)) for name in target)]


def _copy_class_rows(
    trained: np.ndarray, fresh: np.ndarray, probe_shape: Sequence[int], origins: Sequence[int | None], source_count: int
) -> np.ndarray:
    """`fresh`, with the rows of the known classes taken from `trained`. A pixel shuffle has several rows a class."""
    if trained.ndim != fresh.ndim:
        return trained
    known = {index: origin for index, origin in enumerate(origins) if origin is not None}
    into: list[list[int]] = []
    out_of: list[list[int]] = []
    for size, trained_size, probe_size in zip(fresh.shape, trained.shape, probe_shape, strict=True):
        rows = probe_size - size
        # Whatever does not grow with the classes comes first, as in features that are joined with logits.
        shared = size - rows * len(origins)
        if shared < 0 or trained_size != shared + rows * source_count:
            return trained
        for indices, classes in ((into, known.keys()), (out_of, known.values())):
            indices.append([*range(shared), *(shared + each * rows + row for each in classes for row in range(rows))])
    result = fresh.copy()
    result[np.ix_(*into)] = trained[np.ix_(*out_of)]
    return result


def load_encoder(network: nn.Layer, file: Path) -> None:
    """Load a ResNet from a safetensors file with the tensor names of timm and torchvision."""
    advice = "Give a safetensors file of the ResNet that --encoder names, or train with --no-pretrained."
    tensors = {_timm_name(name): tensor for name, tensor in network.encoder.state_dict().items()}
    unused: tuple[str, ...] = ("fc.weight", "fc.bias", "num_batches_tracked")
    if "bn1.running_mean" not in tensors:  # Group norm has no statistics.
        unused += tuple(_STATISTICS.values())
    try:
        with safetensors.safe_open(file, framework="numpy") as stored:
            names = stored.keys()
            weights = {name: stored.get_tensor(name) for name in names if not name.endswith(unused)}
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise LansegError(f"Cannot read the encoder's weights {file}: {error}. {advice}") from None
    if mismatch := _describe_mismatch(tensors, weights):
        raise LansegError(f"{file} does not fit the encoder: {mismatch}. {advice}")
    if damaged := [name for name, value in weights.items() if not np.isfinite(value).all()]:
        raise LansegError(f"{file} holds values that are not finite, in {some_of(damaged)}. {advice}")
    _assign(tensors, weights)


def _timm_name(name: str) -> str:
    """`stages.0.1.branch.0.norm._mean` is, in timm, `layer1.1.bn1.running_mean`."""
    place, layer, tensor = name.rsplit(".", 2)
    kind = "conv" if layer == "conv" else "bn"
    if not (block := re.fullmatch(r"stages\.(\d)\.(\d+)\.(?:shortcut|branch\.(\d))", place)):
        owner = f"{kind}1"
    else:
        part = f"{kind}{int(block[3]) + 1}" if block[3] else f"downsample.{int(kind == 'bn')}"
        owner = f"layer{int(block[1]) + 1}.{block[2]}.{part}"
    return f"{owner}.{_STATISTICS.get(tensor, tensor)}"


def _describe_mismatch(tensors: Mapping[str, Tensor], weights: Mapping[str, np.ndarray]) -> str:
    problems = {
        "missing": [name for name in tensors if name not in weights],
        "unexpected": [name for name in weights if name not in tensors],
        "wrong shape": [
            f"{name} ({list(weights[name].shape)}, not {list(tensor.shape)})"
            for name, tensor in tensors.items()
            if name in weights and list(weights[name].shape) != list(tensor.shape)
        ],
    }
    return "; ".join(f"{problem} {some_of(names)}" for problem, names in problems.items() if names)


def _assign(tensors: Mapping[str, Tensor], weights: Mapping[str, np.ndarray]) -> None:
    for name, tensor in tensors.items():
        tensor.set_value(np.ascontiguousarray(weights[name], dtype=np.float32))
