"""A rank's share of a save: which boxes of which arrays it writes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays.sources import Source
from .._arrays.specs import ArraySpec
from .._checkpoints.plan import make_plan
from .._frameworks.lookup import adapter_of
from .._frameworks.protocol import Array
from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path
from .group import Group
from .random_state import in_use, pack


@dataclass(slots=True)
class Part:
    """A shard that this rank may have to write. On a sub-mesh, it has no holders at first."""

    key: str
    start: tuple[int, ...]
    holders: Sequence[int]
    spec: ArraySpec
    array: Array

    @property
    def source(self) -> Source:
        """Its values."""
        return adapter_of(self.array).source(self.array, self.spec)


class Share:
    """A rank's plan, with the holders of each shard.

    Attributes:
        plan: The tree taken apart.
        common: The keys of the arrays outside any `PerRank`, which every rank must have.
        unsharded: The arrays among those that every rank is taken to have in full.
        on_submesh: The boxes whose holders are not known until the ranks compare notes.
        random_key: The key of this rank's random state.
    """

    def __init__(self, tree: Tree, framework: str, group: Group) -> None:
        self._rank = group.rank
        taken: set[str] = set()

        def name_key(path: KeyPath, is_own: bool) -> str:
            key = format_path(path) + (f" of rank {group.rank}" if is_own else "")
            while key in taken:
                key += "~"
            taken.add(key)
            return key

        self.plan = plan = make_plan(tree, name_key, for_run=True)
        self.common = [key for key, planned in plan.arrays.items() if not planned.is_own]
        self.specs = {k: each.info.spec for k, each in plan.arrays.items() if k not in plan.ties}
        self.unsharded: list[Part] = []
        self._parts: list[Part] = []
        for key, spec in self.specs.items():
            info, is_own = plan.arrays[key].info, plan.arrays[key].is_own
            if is_own and sum(shard.box.size for shard in info.shards) != spec.size:
                raise ValueError(
                    f"cannot save {key}: expected this rank's own values in a PerRank, "
                    "found an array that is sharded over ranks"
                )
            for box, data, ranks in info.shards:
                holders = range(group.size) if info.sharding is None else ranks or ()
                holders = (group.rank,) if is_own else holders
                self._parts.append(Part(key, box.start, holders, spec.reshaped(box.shape), data))
            if info.sharding is None and not is_own:
                self.unsharded.append(self._parts[-1])
        states = {k: v for each in in_use(framework) for k, v in each.get_random_state().items()}
        data = np.frombuffer(pack(states), np.uint8)
        self.random_key = key = f"the random state of rank {group.rank}"
        self.specs[key] = ArraySpec(data.shape, data.dtype)
        self._parts.append(Part(key, (0,), (group.rank,), self.specs[key], data))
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
