"""Combining the metrics of all ranks, over whatever a backend has for gathering bytes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._metrics.numbers_dict import NumbersDict
from .._metrics.widening import totals_beside_jax
from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path, leaves_below, map_leaves
from .exchange import AllGather, exchange, require_alone
from .reducers import Reducer, is_accumulator, naming, reducer_for
from .sums import FromNumpy, distinct
from .wire import Incoming, Outgoing

T = TypeVar("T")


class _Leaf(NamedTuple):
    path: KeyPath
    reducer: Reducer


class _Part(NamedTuple):
    """What one rank sent for one leaf."""

    kind: str
    mesh: int | None
    state: Any


def reduce_across_ranks(
    x: T, all_gather: AllGather | None, from_numpy: FromNumpy = np.asarray
) -> T:
    """Add up the numbers and arrays of all ranks, and merge their accumulators.

    This is a backend's `all_reduce`. Each rank receives the data of all, and combines them in
    the order of the ranks, so the results are the same to the last bit, and so is any error.

    Args:
        x: A number, an array, an object with `state_dict`, `load_state_dict` and `merge`, or a
            tree of these. It is left alone.
        all_gather: Takes this rank's bytes and returns every rank's, in order. All ranks call
            it twice, with data of equal length. None, for no group, gives a copy of `x`.
        from_numpy: Makes the backend's own kind of array, in place of those that were sent.

    Raises:
        TypeError: If some rank has another type, or a key or value that cannot be sent.
        ValueError: If the ranks' trees, shapes or settings do not fit together.
        RuntimeError: If the job has several ranks, but no group.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> mine = {"totals": NumbersDict({"n": 2}), "seconds": 0.5}
        >>> reduce_across_ranks(mine, lambda data: [data] * 3)
        {'totals': NumbersDict({'n': 6}), 'seconds': 1.5}
    """
    if all_gather is None:
        require_alone("all_reduce")
        results = [leaf.reducer.copy() for leaf in _leaves(x).values()]
    else:
        results = _reduce(x, all_gather, from_numpy)
    in_order = iter(results)
    reduced: T = map_leaves(lambda _: next(in_order), x, is_leaf=is_accumulator)
    return reduced


def _leaves(tree: Tree) -> dict[str, _Leaf]:
    """Return the leaves by the text of their paths, which is how ranks match them."""
    leaves = {}
    for path, leaf in leaves_below(tree, (), is_accumulator):
        name = format_path(path)
        if name in leaves:
            raise ValueError(f"expected one leaf at {name}, found two")
        with _located(path):
            leaves[name] = _Leaf(path, reducer_for(leaf))
    return leaves


def _reduce(tree: Tree, all_gather: AllGather, from_numpy: FromNumpy) -> list[object]:
    """Return the result for each leaf, after one exchange for them all."""
    leaves: dict[str, _Leaf] = {}

    def compose(message: Outgoing) -> dict[str, _Part]:
        leaves.update(_leaves(tree))
        return {
            name: _Part(reducer.kind, reducer.mesh, message.encode(reducer.state(), path))
            for name, (path, reducer) in leaves.items()
        }

    ranks = [_decode(message) for message in exchange(compose, all_gather)]
    _check_alike(ranks)
    results = {}
    for name in ranks[0]:  # in the same order on all ranks, so that all meet the same error first
        path, reducer = leaves[name]
        with _located(path):
            counted = distinct([parts[name].mesh for parts in ranks])
            states = {rank: ranks[rank][name].state for rank in counted}
            results[name] = reducer.combine(states, from_numpy)
    return _beside_jax([results[name] for name in leaves])


def _decode(message: Incoming) -> dict[str, _Part]:
    parts = message.head.items()
    return {name: _Part(kind, mesh, message.decode(state)) for name, (kind, mesh, state) in parts}


def _beside_jax(results: list[object]) -> list[object]:
    """Apply `totals_beside_jax` to all sums at once, those within a `NumbersDict` too."""
    sums = dict(enumerate(results))
    tables = [sums, *(result.dict for result in results if isinstance(result, NumbersDict))]
    values = iter(totals_beside_jax([value for table in tables for value in table.values()]))
    for table in tables:
        table.update({key: next(values) for key in table})
    return list(sums.values())


def _check_alike(ranks: list[dict[str, _Part]]) -> None:
    """Require the same paths on all ranks, and the same kind of leaf at each."""
    first = ranks[0]
    for rank, parts in enumerate(ranks):
        for name in first | parts:
            kind, expected = _kind_at(name, parts), _kind_at(name, first)
            if kind == expected:
                continue
            if kind and expected:
                raise TypeError(f"at {name}, rank {rank} has a {kind}, but rank 0 has a {expected}")
            has, lacks = 0, rank
            if kind:
                has, lacks = rank, 0
            raise ValueError(
                f"expected the same tree on all ranks, found a leaf at {name} on rank {has} "
                f"but not on rank {lacks}; put numbers whose keys differ in a NumbersDict"
            )


def _kind_at(name: str, parts: dict[str, _Part]) -> str | None:
    """Say what a rank has at a path; None if nothing."""
    if name in parts:
        return parts[name].kind
    if name == format_path(()) or any(path.startswith((f"{name}.", f"{name}[")) for path in parts):
        return "container"
    return None


def _located(path: KeyPath) -> AbstractContextManager[None]:
    """Put the path of a leaf in front of an error about it."""
    if not path:
        return nullcontext()
    return naming(format_path(path))
