"""The first step of a save: taking a tree apart into an outline and arrays."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from .._arrays.conversion import Array, array_kind
from .._arrays.sharding import ShardedArrayError, local_values
from .._arrays.sources import Source, make_source
from .._arrays.ties import repeats, tie_key
from .._arrays.traits import ORDINARY, Traits, traits_of
from .._files.paths import StrPath
from .._formats.writer import write_file
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Json
from .._trees.walk import format_path
from .handles import ArrayHandle
from .outline import format_version, make_outline


@dataclass(frozen=True)
class Plan:
    """What saving a tree will write. Making it touches no array's data.

    Attributes:
        outline: The tree as JSON data, with a key in place of each array.
        arrays: The array of each key, as it was found in the tree.
        paths: Where in the tree each one was.
        ties: For each torch tensor that is tied to an earlier one, the key of the first.
    """

    outline: Json
    arrays: dict[str, Array]
    paths: dict[str, KeyPath]
    ties: dict[str, str]

    @property
    def version(self) -> int:
        """The oldest version of the format that can hold the tree."""
        return format_version(self.outline)

    @property
    def traits(self) -> dict[str, Traits]:
        """Those of each array that is not ordinary."""
        found = {key: _traits(array) for key, array in self.arrays.items()}
        return {key: traits for key, traits in found.items() if traits != ORDINARY}

    def sources(self) -> dict[str, Source]:
        """Return each array's source, or raise an error with the path of one that has none."""
        return {key: _source(array, self.paths[key]) for key, array in self.arrays.items()}

    def write(self, path: StrPath, sources: Mapping[str, Source], compress: bool = False) -> None:
        """Write the tree to one file, with the data of its arrays from `sources`."""
        write_file(
            path,
            sources,
            self.outline,
            version=self.version,
            ties=self.ties,
            traits=self.traits,
            compress=compress,
        )


def plan_save(tree: Tree, name_key: Callable[[KeyPath], str]) -> Plan:
    """Take a tree apart for saving.

    Args:
        tree: May hold sharded arrays, and an `ArrayHandle` in place of an array.
        name_key: Makes a new key from the path of each array.
    """
    arrays: dict[str, Array] = {}
    paths: dict[str, KeyPath] = {}

    def store(path: KeyPath, array: Array) -> str:
        key = name_key(path)
        arrays[key], paths[key] = array, path
        return key

    outline = make_outline(tree, store)
    ties = repeats({key: _identity(array) for key, array in arrays.items()})
    return Plan(outline, arrays, paths, ties)


def _identity(array: Array) -> Hashable | None:
    if isinstance(array, ArrayHandle):
        return array.reader, array.tie
    if array_kind(array) == "torch":
        return tie_key(array)
    return None  # JAX shares immutable arrays freely; tied in torch, one would change the other


def _traits(array: Array) -> Traits:
    if isinstance(array, ArrayHandle):
        return array.traits
    return traits_of(array)


def _source(array: Array, path: KeyPath) -> Source:
    if isinstance(array, ArrayHandle):
        return array.source()
    try:
        return make_source(local_values(array), format_path(path))
    except ShardedArrayError as error:
        raise ShardedArrayError(
            f"cannot save {format_path(path)}: {error}. Or let `Checkpoints` save it in shards"
        ) from None
