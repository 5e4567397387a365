"""A user's own network, loss or callback, named as `package.module:callable`. Imports no Paddle."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from lanseg.checkpoint import Metadata
from lanseg.models.catalog import is_custom
from lanseg.system.errors import LansegError

OBJECT_PREFIX = "<object>:"
"""The prefix of the recorded name of a loss that was given as a Python object."""
LossObjects = Mapping[str, Callable[..., Any]]
"""Those objects, by their recorded names."""


def require_trust(metadata: Metadata, source: object, trust_code: bool) -> None:
    """Call before building a checkpoint's network. Opening a file must not be enough to run code."""
    refuse_untrusted(filter(is_custom, [metadata.config.model.name]), source, trust_code)


def refuse_untrusted(names: Iterable[str], source: object, trust_code: bool) -> None:
    if not trust_code and (custom := sorted(names)):
        raise LansegError(
            f"{source} names Python code that is not part of lanseg: {', '.join(map(repr, custom))}. Using it would "
            "import and run that code. If you trust it, add --trust-code (in Python, trust_code=True)."
        )


def import_callable(name: str, kind: str) -> Callable[..., Any]:
    """The callable that `package.module:callable` names. `kind` describes it in error messages."""
    if name.startswith(OBJECT_PREFIX):
        raise LansegError(f"The {kind} {name!r} was given as a Python object. Give it again, to lanseg.Trainer.")
    # Last on the path, so that a user's file cannot shadow a library.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    module = name.partition(":")[0]
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:  # The user's module may raise anything.
        origin = getattr(sys.modules.get(module), "__file__", None)
        where = f"The module is {origin}." if origin else f"The module must be installed, or be in {here}."
        raise LansegError(
            f"Cannot load the {kind} {name!r}: {type(error).__name__}: {error}. {where} "
            "Write it as package.module:callable, with no folder and no .py."
        ) from error
    if not callable(found):
        raise LansegError(f"The {kind} {name!r} is a {type(found).__name__}, which cannot be called.")
    return found


def name_of(build: Any) -> str:
    """The name under which a checkpoint can find a network's builder again."""
    name = f"{getattr(build, '__module__', '')}:{getattr(build, '__qualname__', '<instance>')}"
    if "<" in name:
        raise LansegError(
            "model must be a name, or a class or function at the top of a module that takes class_count. "
            f"A checkpoint could not build {build!r:.60} again."
        )
    return name
