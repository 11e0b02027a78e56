"""A rank's share of a save: which boxes of which arrays it writes."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._arrays.conversion import Array
from ..._arrays.sources import Source, make_source
from ..._arrays.specs import ArraySpec
from ..._arrays.ties import find_ties
from ..._trees.aliases import KeyPath, Tree
from ..._trees.plain import Json
from ..._trees.walk import format_path
from ..outline import make_outline
from .backend import RunBackend, Shard
from .group import Group
from .per_rank import PerRank
from .random_state import pack


@dataclass(slots=True)
class Part:
    """A box that this rank holds, and may have to write."""

    key: str
    start: tuple[int, ...]
    holders: Sequence[int]
    array: Array
    source: Source


class Marked(NamedTuple):
    """A `PerRank` in the tree."""

    place: list[Json]
    """The list in the tree's outline that is to hold every rank's outline."""
    outline: Json


class Share:
    """A tree taken apart on one rank. Making it touches no array's data, and no other rank.

    Attributes:
        outline: That of the tree, with an empty list for each `PerRank`.
        marked: Each `PerRank`, by its path.
        specs: Of each whole array, by key, unless it is tied to an earlier one.
        ties: The key of that earlier array.
        common: The keys of the arrays outside any `PerRank`, which every rank must have.
        unsharded: The arrays among those that every rank is taken to have in full.
        on_submesh: The boxes whose holders are not known until the ranks compare notes.
        random_key: The key of this rank's random state.
    """

    def __init__(self, tree: Tree, backend: RunBackend, group: Group) -> None:
        self._backend = backend
        self._rank, self._size = group.rank, group.size
        self._parts: list[Part] = []
        self._own: dict[str, Array] = {}
        self._common: dict[str, Array] = {}
        self.marked: dict[str, Marked] = {}
        self.outline = make_outline(tree, self._store_common, self._outline_per_rank)
        self.common = list(self._common)
        self.ties = find_ties(self._common) | find_ties(self._own)
        self.specs: dict[str, ArraySpec] = {}
        self.unsharded: list[Part] = []
        self.on_submesh: list[Part] = []
        for key, array in self._common.items():
            if key not in self.ties:
                self._add_common(key, array)
        for key, array in self._own.items():
            if key not in self.ties:
                self._add_own(key, array)

        self.random_key = f"the random state of rank {self._rank}"
        state = np.frombuffer(pack(backend.get_random_state()), np.uint8)
        self._add_whole(self.random_key, state, [self._rank])

    def parts_to_write(self, from_first: Collection[str]) -> list[Part]:
        """Give each box to the holder that has the least so far, and return those of this rank.

        All holders of a box go through the same boxes in the same order, so they agree unasked.

        Args:
            from_first: The keys that the first holder must write, since the others' values differ.
        """
        loads: dict[Sequence[int], Counter[int]] = {}
        mine, shared = [], []
        for part in self._parts:
            if not part.source.spec.nbytes:
                continue
            if len(part.holders) == 1:
                mine.append(part)
            elif part.key not in from_first:
                shared.append(part)
            elif self._rank == part.holders[0]:
                mine.append(part)
        shared.sort(key=lambda part: (-part.source.spec.nbytes, part.key, part.start))
        for part in shared:
            load = loads.setdefault(part.holders, Counter())
            writer = min(part.holders, key=load.__getitem__)
            load[writer] += part.source.spec.nbytes
            if writer == self._rank:
                mine.append(part)
        return mine

    def _outline_per_rank(self, path: KeyPath, node: object) -> Json | None:
        if not isinstance(node, PerRank):
            return None
        outline = make_outline(node.value, self._store_own, path=path)
        marked = self.marked[format_path(path)] = Marked([], outline)
        return {"by_rank": marked.place}

    def _store_common(self, path: KeyPath, array: Array) -> str:
        key = self._new_key(format_path(path))
        self._common[key] = array
        return key

    def _store_own(self, path: KeyPath, array: Array) -> str:
        key = self._new_key(f"{format_path(path)} of rank {self._rank}")
        self._own[key] = array
        return key

    def _new_key(self, key: str) -> str:
        while key in self._common or key in self._own:
            key += "~"
        return key

    def _add_common(self, key: str, array: Array) -> None:
        shards = self._shards(key, array)
        if shards is None:
            self.unsharded.append(self._add_whole(key, array, range(self._size)))
        else:
            self._add_shards(key, array, shards)

    def _add_own(self, key: str, array: Array) -> None:
        shards = self._shards(key, array)
        if shards is None:
            self._add_whole(key, array, [self._rank])
            return
        if sum(math.prod(shard.data.shape) for shard in shards) != math.prod(array.shape):
            raise ValueError(
                f"cannot save {key}: expected this rank's own values in a PerRank, "
                "found an array that is sharded over ranks"
            )
        self._add_shards(key, array, [shard._replace(holders=(self._rank,)) for shard in shards])

    def _shards(self, key: str, array: Array) -> list[Shard] | None:
        try:
            return self._backend.shards(array)
        except ValueError as error:
            raise ValueError(f"cannot save {key}: {error}") from None

    def _add_shards(self, key: str, array: Array, shards: list[Shard]) -> None:
        for region, data, holders in shards:
            source = make_source(data, key)
            spec = source.spec
            words = spec.shape[data.ndim :]  # the last axis of PRNG keys
            start = tuple([axis.start for axis in region]) + (0,) * len(words)
            self._parts.append(Part(key, start, holders or (), data, source))
            if holders is None and spec.nbytes:
                self.on_submesh.append(self._parts[-1])
        self.specs[key] = ArraySpec((*array.shape, *words), spec.dtype, spec.extra_dtype)

    def _add_whole(self, key: str, array: Array, holders: Sequence[int]) -> Part:
        source = make_source(array, key)
        self.specs[key] = source.spec
        self._parts.append(Part(key, (0,) * len(source.spec.shape), holders, array, source))
        return self._parts[-1]
