"""Networks and losses. Importing this package, or its catalog, does not import Paddle."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from lanseg.models.catalog import NETWORKS, NORMS, choose_encoder, is_custom
from lanseg.models.custom import import_callable
from lanseg.system.errors import LansegError, unknown_name

if TYPE_CHECKING:
    from paddle import nn


def build_model(name: str, class_count: int, *, encoder: str | None = None, norm: str = "batch") -> nn.Layer:
    """A network with random weights that maps normalised N×3×H×W images, of any size, to N×C×H×W logits."""
    encoder = choose_encoder(name, encoder)
    if norm not in NORMS:
        raise unknown_name("norm", norm, NORMS)
    if class_count < 2:
        raise LansegError(f"A network needs at least 2 classes, not {class_count}: background is a class.")
    if is_custom(name):
        return _build_custom(name, class_count)
    build = pkgutil.resolve_name(f"lanseg.models.{NETWORKS[name].builder}")
    return build(class_count, norm, encoder) if encoder else build(class_count, norm)


def _build_custom(name: str, class_count: int) -> nn.Layer:
    from paddle import nn

    build = import_callable(name, "model")
    try:
        network = build(class_count)
    except Exception as error:  # The user's code may raise anything.
        raise LansegError(
            f"The model {name!r} failed when called with class_count = {class_count}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(network, nn.Layer):
        raise LansegError(f"The model {name!r} returned a {type(network).__name__}. It must return a paddle.nn.Layer.")
    return network
