"""Notes: what an outline leaves out about a node, and a resume needs to put it back or refuse.

docs/file-formats.md lists them. A type's name is only ever compared, or looked up below.
"""

from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from .._trees.aliases import KeyPath
from .._trees.plain import Json
from .._trees.walk import format_path
from .names import stands_for_its_value

_IN_THE_OUTLINE = frozenset({dict, list, tuple, OrderedDict, Counter, Namespace, SimpleNamespace})
_FACTORIES = (list, dict, set, int, float, Counter)

STANDARD_TYPES: dict[str, Callable[[Any], Any]] = {
    "deque": deque,
    "bytearray": bytearray,
    **{f"defaultdict[{each.__name__}]": partial(defaultdict, each) for each in _FACTORIES},
}
"""What makes each of these types from the plain data that it is stored as."""


class Notes(dict[str, Json]):
    """The notes of a tree, by path."""

    def on(self, path: KeyPath) -> dict[str, Json]:
        """Return a node's note, to add to it."""
        note: dict[str, Json] = self.setdefault(format_path(path), {})
        return note

    def of(self, path: KeyPath) -> dict[str, Json]:
        """Return a node's note, which may be empty."""
        note = self.get(format_path(path)) if self else None
        return note if isinstance(note, dict) else {}

    def at(self, path: KeyPath, fact: str) -> Json:
        """Return one fact about a node, or None."""
        return self.of(path).get(fact)

    @cached_property
    def has_enums(self) -> bool:
        """Whether any plain value stands for an enum."""
        return any(isinstance(note, dict) and "enum" in note for note in self.values())

    def are_one(self, first: KeyPath, second: KeyPath) -> bool:
        """Tell whether two nodes were the same object."""
        return len({self.at(path, "alias") or format_path(path) for path in (first, second)}) == 1


def type_name(node: object) -> str | None:
    """Name the type of a container or an enum, unless its outline alone brings it back."""
    kind = type(node)
    if kind in _IN_THE_OUTLINE or (kind is deque and node.maxlen is not None):  # type: ignore[attr-defined]
        return None
    if isinstance(node, tuple) and not hasattr(node, "_fields") and not hasattr(node, "__dict__"):
        return None  # `torch.Size`, for which any tuple will do
    if kind is defaultdict and node.default_factory in _FACTORIES:  # type: ignore[attr-defined]
        return f"defaultdict[{node.default_factory.__name__}]"  # type: ignore[attr-defined]
    return kind.__name__


def enum_name(keys: Iterable[object]) -> str | None:
    """Name the enum among some keys or members, if one is stored as its value."""
    if isinstance(keys, range):
        return None
    enums = (key for key in keys if type(key) is not str and stands_for_its_value(key))
    return next((type(key).__name__ for key in enums), None)
