"""The YAML of a config file or of a `--set` value, within limits that keep reading it quick."""

from __future__ import annotations

from collections import Counter
from typing import Any

import yaml

from lanseg.system.errors import LansegError

MAX_KEYS = 2000
MAX_ALIASED_VALUES = 10_000


class TooManyKeys(LansegError):
    def __init__(self, source: object, keys: list[str]) -> None:
        super().__init__(f"{source} has more than {MAX_KEYS:,} keys, which no config needs.")
        self.keys = keys
        """The sections and their keys, dotted, up to where reading stopped."""


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, source: object) -> None:
        super().__init__(text)
        self._source = source
        self._path: list[str] = []
        self._outer_keys: list[str] = []
        self._sizes: dict[yaml.Node, int] = {}
        self._key_count = self._aliased_values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """`index` is the key's node for a mapping's value, a number for an item of a list, and else None."""
        if is_value := isinstance(index, yaml.Node):
            self._count_key(str(index.value) if isinstance(index, yaml.ScalarNode) else "?")
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if is_alias:
            self._count_alias(node)
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            self._sizes[node] = 1 + sum(self._sizes[key] + self._sizes[value] for key, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            self._sizes[node] = 1 + sum(self._sizes[item] for item in node.value)
        else:
            self._sizes[node] = 1
        if is_value:
            self._path.pop()
        return node

    def _count_key(self, key: str) -> None:
        self._path.append(key)
        if len(self._path) <= 2:
            self._outer_keys.append(".".join(self._path))
        self._key_count += 1
        if self._key_count > MAX_KEYS:
            raise TooManyKeys(self._source, self._outer_keys)

    def _count_alias(self, node: yaml.Node) -> None:
        """A few aliases that each double the last stand for billions of values. One with no size yet holds itself."""
        self._aliased_values += self._sizes.get(node, MAX_ALIASED_VALUES + 1)
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise LansegError(
                f"The YAML aliases in {self._source} stand for more than {MAX_ALIASED_VALUES:,} values. "
                "Write the values out."
            )


# Each key's type decides what its value is. YAML's guess makes 8 of the folder `0010`, and False of the class `no`.
for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return _Loader(text, source).get_single_data()
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise LansegError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """YAML lets a repeated key silently replace the first."""
    counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
    if repeated := [key for key, count in counts.items() if count > 1]:
        raise yaml.MarkedYAMLError(problem=f"{repeated[0]!r} is given twice", problem_mark=node.start_mark)
