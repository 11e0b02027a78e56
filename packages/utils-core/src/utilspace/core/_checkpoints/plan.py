"""The steps of a save before the write: the plan, and an optional snapshot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .._arrays.conversion import Array
from .._arrays.sources import Source, make_source
from .._arrays.specs import aligned_bytes
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Json
from .._trees.walk import format_path
from .outline import make_outline


@dataclass(frozen=True)
class Plan:
    """What saving a tree will write. Making it touches no array's data.

    Attributes:
        outline: The tree as JSON data, with a key in place of each array.
        arrays: The array of each key, as it was found in the tree.
        paths: Where in the tree each one was.
    """

    outline: Json
    arrays: dict[str, Array]
    paths: dict[str, KeyPath]

    def sources(self) -> dict[str, Source]:
        """Return each array's source, or raise an error with the path of one that has none."""
        return {
            key: make_source(array, format_path(self.paths[key]))
            for key, array in self.arrays.items()
        }


def plan_save(tree: Tree, name_key: Callable[[KeyPath], str]) -> Plan:
    """Take a tree apart for saving. `name_key` makes a new key from the path of each array."""
    arrays: dict[str, Array] = {}
    paths: dict[str, KeyPath] = {}

    def store(path: KeyPath, array: Array) -> str:
        key = name_key(path)
        arrays[key], paths[key] = array, path
        return key

    return Plan(make_outline(tree, store), arrays, paths)


def snapshot(
    sources: Mapping[str, Source], buffer: NDArray[Any] | None = None
) -> dict[str, Source]:
    """Copy the data, so that the tree may change while the returned sources are written.

    Args:
        sources: What to copy.
        buffer: Bytes to copy into, enough for all. Reusing them spares the cost of new pages.
    """
    if buffer is None:
        buffer = aligned_bytes(sum(source.spec.nbytes for source in sources.values()))
    copies, start = {}, 0
    for key, source in sources.items():
        end = start + source.spec.nbytes
        copies[key] = source.snapshot(buffer[start:end])
        start = end
    return copies
