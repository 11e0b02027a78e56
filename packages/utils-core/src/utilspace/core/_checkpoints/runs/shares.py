"""A rank's share of a save: which boxes of which arrays it writes."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..._arrays.conversion import Array
from ..._arrays.ties import find_ties
from ..._arrays.traits import ORDINARY, Traits, traits_of
from ..._trees.aliases import KeyPath, Tree
from ..._trees.plain import Json
from ..._trees.walk import format_path
from ..optimizers import ZeroShard, is_zero
from ..outline import make_outline
from .backend import RunBackend
from .parts import Form, Part, Splitter
from .per_rank import PerRank
from .random_state import pack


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
        forms: Of each whole array, by key, unless it is tied to an earlier one.
        ties: The key of that earlier array.
        traits: Those of each array that is not ordinary.
        common: The keys of the arrays outside any `PerRank`, which every rank must have.
        unsharded: The arrays among those that every rank is taken to have in full.
        on_submesh: The boxes whose holders are not known until the ranks compare notes.
        random_key: The key of this rank's random state.
    """

    def __init__(self, tree: Tree, backend: RunBackend, splitter: Splitter, rank: int) -> None:
        self._rank = rank
        self._own: dict[str, Array] = {}
        self._common: dict[str, Array] = {}
        self.marked: dict[str, Marked] = {}
        self.outline = make_outline(tree, self._store_common, self._outline_per_rank)
        self.random_key = f"the random state of rank {rank}"
        self._own[self.random_key] = np.frombuffer(pack(backend.get_random_state()), np.uint8)
        self.common = list(self._common)
        self.ties = find_ties(self._common) | find_ties(self._own)

        self.forms: dict[str, Form] = {}
        self.traits: dict[str, Traits] = {}
        self.unsharded: list[Part] = []
        self._parts: list[Part] = []
        for key, array in (self._common | self._own).items():
            if key not in self.ties:
                form, parts = splitter.split(key, array, is_own=key in self._own)
                self.forms[key] = form
                self._parts += parts
                if not form.is_sharded and key in self._common:
                    self.unsharded += parts
            if (traits := traits_of(array)) != ORDINARY:
                self.traits[key] = traits
        self.on_submesh = [part for part in self._parts if not part.holders and part.spec.nbytes]

    def parts_to_write(self, from_first: Collection[str]) -> list[Part]:
        """Give each box to the holder that has the least so far, and return those of this rank.

        All holders of a box go through the same boxes in the same order, so they agree unasked.

        Args:
            from_first: The keys that the first holder must write, since the others' values differ.
        """
        loads: dict[Sequence[int], Counter[int]] = {}
        mine, shared = [], []
        for part in self._parts:
            if not part.spec.nbytes:
                continue
            if len(part.holders) == 1:
                mine.append(part)
            elif part.key not in from_first:
                shared.append(part)
            elif self._rank == part.holders[0]:
                mine.append(part)
        shared.sort(key=lambda part: (-part.spec.nbytes, part.key, part.start))
        for part in shared:
            load = loads.setdefault(part.holders, Counter())
            writer = min(part.holders, key=load.__getitem__)
            load[writer] += part.spec.nbytes
            if writer == self._rank:
                mine.append(part)
        return mine

    def _outline_per_rank(self, path: KeyPath, node: object) -> Json | None:
        if not isinstance(node, PerRank):
            return None
        value = node.value
        if is_zero(value):
            value = ZeroShard(value)
        outline = make_outline(value, self._store_own, path=path)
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
