"""Values that differ between ranks."""

import warnings
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..._formats.reader import Reader
from ..._formats.shards.reading import StepReader
from ..._trees.aliases import KeyPath, Tree
from ..._trees.live import is_live
from ..._trees.walk import format_path, split_branch

T = TypeVar("T")


@dataclass
class PerRank(Generic[T]):
    """Marks a part of a checkpoint that differs between ranks, such as running totals.

    `Checkpoints` saves every rank's value, and gives each rank its own back. On another number
    of ranks there is no own value: leave the entry out of `like`, and load without `like` to get
    a list of all the saved ones.

    Attributes:
        value: Any tree or live object that is not sharded.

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
    return _resolve(stored, like, (), reader)


def _resolve(stored: Tree, like: Tree, path: KeyPath, reader: StepReader) -> Tree:
    if isinstance(stored, ByRank):
        return _own_value(stored, like, path, reader)
    branch = split_branch(stored)
    if branch is None:
        return stored
    like_branch = None
    if not is_live(like):
        like_branch = split_branch(like)
    partners = {}
    if like_branch is not None:
        partners = dict(zip(like_branch.keys, like_branch.children, strict=True))
    children, left_out = [], []
    for key, child in zip(branch.keys, branch.children, strict=True):
        if like_branch is None:  # no `like`, or a live object that takes all that is below
            partner = like
        else:
            partner = partners.get(key)
            if key not in partners and _is_orphan(child, reader) and isinstance(stored, dict):
                left_out.append(key)
        children.append(_resolve(child, partner, (*path, key), reader))
    resolved = branch.rebuild(children)
    for key in left_out:
        message = f"{format_path((*path, key))} was saved per rank, and is not restored"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        del resolved[key]
    return resolved


def _own_value(values: ByRank, like: Tree, path: KeyPath, reader: StepReader) -> Tree:
    if isinstance(like, list):  # all the values are wanted
        return list(values)
    if not _is_orphan(values, reader):
        return PerRank(values[reader.rank])
    if like is None:
        return list(values)
    where = format_path(path)
    raise ValueError(
        f"{reader.name} does not fit: {where} is a PerRank saved by {len(values)} ranks, and "
        f"this job has {reader.world_size}. Resume on {len(values)} ranks, or leave {where} out "
        "of `like`; `load(select=...)` gives the saved values as a list, to share out anew"
    )


def _is_orphan(node: object, reader: StepReader) -> bool:
    return isinstance(node, ByRank) and len(node) != reader.world_size
