"""Values that differ between ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .._frameworks.restorer import MisfitError
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.plain import Json
from .._trees.walk import format_path
from .notes import Notes

T = TypeVar("T")


@dataclass
class PerRank(Generic[T]):
    """Marks a part of a checkpoint that differs between ranks, such as running totals.

    `Checkpoints` finds such values by itself, and gives each rank its own back. The mark spares
    it the comparison, and holds also while the ranks happen to agree. On another number of ranks
    there is no own value: leave the entry out of `like`, and load without `like` to get a list of
    all the saved ones.

    Attributes:
        value: Any tree or live object.

    Examples:
        >>> from utilspace.core import Checkpoints
        >>> with Checkpoints("run") as run:
        ...     run.save(1, {"seen": PerRank(128)})
        ...     run.resume({"seen": PerRank(0)})
        (1, {'seen': PerRank(value=128)})
    """

    __module__ = "utilspace.core"

    value: T


class ByRank(Sequence[Tree]):
    """In a stored tree, what each rank had at one place. A value is read when it is asked for.

    Attributes:
        note_of: Returns the note on a rank's value. It is None for a `PerRank`.
    """

    def __init__(
        self,
        ranks: int,
        value_of: Callable[[int], Tree],
        note_of: Callable[[int], Json] | None = None,
    ) -> None:
        self._ranks = range(ranks)
        self._value_of = value_of
        self.note_of = note_of

    def __len__(self) -> int:
        return len(self._ranks)

    def __getitem__(self, rank: Any) -> Tree:
        return self._value_of(self._ranks[rank])

    @property
    def is_marked(self) -> bool:
        """Whether the program marked it as a `PerRank`."""
        return self.note_of is None


class Ranks:
    """Decides what a reading rank gets of the values that differed by rank.

    Args:
        rank: The reader's.
        size: The number of ranks that read.
        saved_size: The number that saved.
        notes: The file's.

    Attributes:
        are_the_same: Whether as many read as saved.
        left: One bit for each entry that only some ranks had, set if this one does not take it.
    """

    def __init__(self, rank: int, size: int, saved_size: int | None, notes: Notes) -> None:
        self._rank, self._size = rank, size
        self._is_run = saved_size is not None
        self.are_the_same = saved_size in (None, size)
        partial = (
            where for where, note in notes.items() if isinstance(note, dict) and "partial" in note
        )
        self._partial = {where: bit for bit, where in enumerate(sorted(partial))}
        self.left = 0

    def own_value(self, stored: ByRank, path: KeyPath, inner: KeyPath = ()) -> Tree:
        """Return this rank's value of what is at `inner` below `path`, or raise `MisfitError`."""
        if len(stored) == self._size:
            return stored[self._rank]
        what = "is a PerRank" if stored.is_marked else "differs by rank, as"
        where = f"has {format_path((*path, *inner))}, which " if inner else ""
        raise MisfitError(
            f"{where}{what} saved by {len(stored)} ranks, and this job has {self._size}. Resume on "
            f"{len(stored)} ranks, or leave {format_path(path)} out of `like`; `load(select=...)` "
            "gives the saved values as a list, to share out anew"
        )

    def marked_value(self, stored: Tree, like: PerRank[Any], path: KeyPath) -> tuple[Tree] | None:
        """Return what a `PerRank` gets, or None if that was saved as an ordinary container."""
        if isinstance(stored, ByRank):
            return (self.own_value(stored, path),)
        is_container = _has_only_a_value(stored) and not _has_only_a_value(like.value)
        return None if is_container or not self._is_run else (stored,)

    def check_is_common(self, state: Tree, path: KeyPath) -> None:
        """Refuse the whole state of an object if a part of it is other ranks' own."""
        if not self.are_the_same and (found := _find_by_rank(state, ())):
            self.own_value(found[1], path, found[0])

    def leave_to_others(self, path: KeyPath) -> bool:
        """Take an entry that `like` lacks for another rank's, if only some had it."""
        bit = self._partial.get(format_path(path)) if self._partial else None
        self.left |= 0 if bit is None else 1 << bit
        return bit is not None

    def paths_of(self, bits: int) -> list[str]:
        """Return the entries that some such bits stand for."""
        return [where for where, bit in self._partial.items() if bits >> bit & 1]

    def is_orphan(self, stored: Tree, path: KeyPath) -> bool:
        """Tell whether an entry differed between ranks that no longer exist."""
        if self.are_the_same:
            return False
        starts = f"{format_path(path)}.", f"{format_path(path)}["
        return bool(_find_by_rank(stored, ())) or any(x.startswith(starts) for x in self._partial)


def _has_only_a_value(node: Tree) -> bool:
    return isinstance(node, dict) and list(node) == ["value"]


def _find_by_rank(stored: Tree, path: KeyPath) -> tuple[KeyPath, ByRank] | None:
    if isinstance(stored, ByRank):
        return path, stored
    branch = split_container(stored)
    pairs = zip(branch.keys, branch.children, strict=True) if branch else ()
    return next(filter(None, (_find_by_rank(child, (*path, key)) for key, child in pairs)), None)
