"""A rank's plan as boxes to compare and to copy out."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._checkpoints.plan import Plan
from .._formats.shards.writing import Described, HeldBox, RankContents, Section, Values
from .._frameworks.protocol import Array, Framework, Stager
from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path
from . import random_state


class _Holding(NamedTuple):
    held: HeldBox
    data: Array
    is_compared: bool


class Stagers(dict[Framework, Stager]):
    """The stager of each framework, whose memory is reused from one save to the next."""

    def __missing__(self, framework: Framework) -> Stager:
        return self.setdefault(framework, framework.stager())


class Snapshot:
    """What one rank has at one save. Making it touches no array's data, and no other rank."""

    def __init__(self, tree: Tree, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self._plan = plan = _plan_run(tree)
        self._holdings: dict[Framework, list[_Holding]] = {}
        for key, planned in plan.arrays.items():
            if key in plan.ties or key in plan.aliases:
                continue
            spec, holdings = planned.info.spec, self._holdings.setdefault(planned.framework, [])
            for box, data, copy in planned.info.shards:
                part = spec.reshaped(box.shape)
                if part.nbytes:
                    is_compared = size > 1 and copy is not None and not planned.is_own
                    held = HeldBox(key, box, part, copy or 0, rank)
                    holdings.append(_Holding(held, data, is_compared))
        self._random = random_state.capture([planned.array for planned in plan.arrays.values()])

    def compared(self) -> list[HeldBox]:
        """Return the boxes that other ranks may hold too, with their checksums."""
        found = []
        for framework, holdings in self._holdings.items():
            chosen = [each for each in holdings if each.is_compared]
            for each, checksum in zip(chosen, framework.checksums(*_unzip(chosen)), strict=True):
                each.held.checksum = checksum + 1  # 0 stands for none
                found.append(each.held)
        return found

    def take(self, stagers: Stagers, copy: bool) -> tuple[RankContents, Values]:
        """Return what this rank writes, once each box has its writer.

        With `copy`, the result has no reference to the tree, which may change from then on.
        """
        written, sources = [], []
        for framework, holdings in self._holdings.items():
            mine = [each for each in holdings if each.held.writer == self._rank]
            stager = stagers[framework]
            sources.append((stager.copy_out if copy else stager.stream)(*_unzip(mine)))
            written += [each.held for each in mine]

        def values() -> Iterator[NDArray[Any]]:
            return chain.from_iterable(source() for source in sources)

        held = [each.held for holdings in self._holdings.values() for each in holdings]
        shared, own = self._sections()
        shared.buffers = self._plan.buffers_among(
            each.held.key
            for holdings in self._holdings.values()
            for each in holdings
            if each.is_compared and not each.held.is_common
        )
        return RankContents(shared, own, held, written, self._random, self._size), values

    def _sections(self) -> tuple[Section, Section]:
        plan = self._plan
        shared, own = (
            Section(plan.outline, notes=plan.notes),
            Section(plan.own, notes=plan.own_notes),
        )
        for key, planned in plan.arrays.items():
            section = own if planned.is_own else shared
            spec, traits, _, sharding = planned.info
            if key in plan.ties:
                section.ties[key], sharding = plan.ties[key], None
            elif key in plan.aliases:
                section.aliases[key], sharding = plan.aliases[key], None
            section.arrays[key] = Described(spec, traits, sharding)
        return shared, own


def _plan_run(tree: Tree) -> Plan:
    taken: set[str] = set()

    def name_key(path: KeyPath) -> str:
        key = format_path(path)
        while key in taken:
            key += "~"
        taken.add(key)
        return key

    return Plan(tree, name_key, for_run=True)


def _unzip(holdings: Sequence[_Holding]) -> tuple[list[Array], list[Any]]:
    return [each.data for each in holdings], [each.held.spec for each in holdings]
