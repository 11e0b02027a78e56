"""Values that differ between ranks."""

import warnings
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .._formats.reader import Reader
from .._formats.shards.reading import StepReader
from .._ranks.lookup import get_rank, get_world_size
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.live import is_live
from .._trees.walk import format_path

T = TypeVar("T")


@dataclass
class PerRank(Generic[T]):
    """Marks a part of a checkpoint that differs between ranks, such as running totals.

    `Checkpoints` saves every rank's value, and gives each rank its own back. On another number
    of ranks there is no own value: leave the entry out of `like`, and load without `like` to get
    a list of all the saved ones.

    Attributes:
        value: Any tree or live object that is not sharded over ranks.

    Examples:
        >>> from utilspace.core import Checkpoints
        >>> with Checkpoints("run") as run:
        ...     run.save(1, {"seen": PerRank(128)})
        ...     run.resume({"seen": PerRank(0)})
        (1, {'seen': PerRank(value=128)})
    """

    __module__ = "utilspace.core"

    value: T


class ByRank(list[Any]):
    """In a stored tree, the values that the ranks had for one `PerRank`."""


def resolve_per_rank(stored: Tree, like: Tree, reader: Reader) -> Tree:
    """Put the reading rank's own `PerRank` in place of each `ByRank`, if it has one.

    Otherwise the list stays, unless `like` lacks the entry.

    Raises:
        ValueError: If `like` wants a value that this rank does not have.
    """
    if not isinstance(reader, StepReader) or not reader.has_values_by_rank:
        return stored
    if reader.ranks is not None:
        rank, size = reader.ranks
    elif like is None:
        rank, size = 0, 1
    else:
        rank, size = get_rank(), get_world_size()
    return _Resolver(reader.name, rank, size).resolve(stored, like, ())


@dataclass(frozen=True)
class _Resolver:
    name: str
    rank: int
    size: int

    def resolve(self, stored: Tree, like: Tree, path: KeyPath) -> Tree:
        if isinstance(stored, ByRank):
            return self._own_value(stored, like, path)
        branch = split_container(stored)
        if branch is None:
            return stored
        like_branch = split_container(like)
        if like_branch is None or is_live(like):  # a live object takes all that is below
            partners = dict.fromkeys(branch.keys, like)
        else:
            partners = dict(zip(like_branch.keys, like_branch.children, strict=True))
        children = dict(zip(branch.keys, branch.children, strict=True))
        resolved = branch.rebuild(
            [
                self.resolve(child, partners.get(key), (*path, key))
                for key, child in children.items()
            ]
        )
        for key, child in children.items():
            is_orphan = isinstance(child, ByRank) and len(child) != self.size
            if is_orphan and key not in partners and isinstance(resolved, dict):
                message = f"{format_path((*path, key))} was saved per rank, and is not restored"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                del resolved[key]
        return resolved

    def _own_value(self, values: ByRank, like: Tree, path: KeyPath) -> Tree:
        if isinstance(like, list):  # all the values are wanted
            return list(values)
        if len(values) == self.size:
            return PerRank(values[self.rank])
        if like is None:
            return list(values)
        where = format_path(path)
        raise ValueError(
            f"{self.name} does not fit: {where} is a PerRank saved by {len(values)} ranks, and "
            f"this job has {self.size}. Resume on {len(values)} ranks, or leave {where} out "
            "of `like`; `load(select=...)` gives the saved values as a list, to share out anew"
        )
