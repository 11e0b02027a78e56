"""Combining the metrics of all ranks, over whatever a backend has for gathering bytes."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path, leaves_below, map_leaves
from . import wire
from .logs import log_once
from .lookup import get_world_size
from .reducers import Reducer, is_accumulator, naming, reducer_for
from .sums import FromNumpy

T = TypeVar("T")
AllGather: TypeAlias = Callable[[bytes], Sequence[bytes]]


class _Leaf(NamedTuple):
    path: KeyPath
    reducer: Reducer


class _Part(NamedTuple):
    """What one rank sent for one leaf."""

    kind: str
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

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> mine = {"totals": NumbersDict({"n": 2}), "seconds": 0.5}
        >>> reduce_across_ranks(mine, lambda data: [data] * 3)
        {'totals': NumbersDict({'n': 6}), 'seconds': 1.5}
    """
    if all_gather is None:
        results = [leaf.reducer.copy() for leaf in _leaves(x).values()]
        _warn_if_not_alone()
    else:
        results = _reduce(x, all_gather, from_numpy)
    in_order = iter(results)
    reduced: T = map_leaves(lambda _: next(in_order), x, is_leaf=is_accumulator)
    return reduced


def gather_messages(message: bytes, all_gather: AllGather) -> list[bytes]:
    """Return every rank's message, whatever their lengths."""
    sizes = [int.from_bytes(size) for size in all_gather(len(message).to_bytes(8))]
    padded = all_gather(message.ljust(max(sizes), b"\0"))
    return [data[:size] for data, size in zip(padded, sizes, strict=True)]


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
    failure = None
    try:
        leaves = _leaves(tree)
        message = json.dumps({"leaves": _encode(leaves)})
    except Exception as error:  # raising now would leave the other ranks waiting
        failure = error
        message = json.dumps({"error": str(error), "is_type_error": isinstance(error, TypeError)})
    messages = [json.loads(data) for data in gather_messages(message.encode(), all_gather)]
    _raise_any_failure(messages, failure)
    ranks = [_decode(message["leaves"]) for message in messages]
    _check_alike(ranks)
    results = {}
    for name in ranks[0]:  # in the same order on all ranks, so that all meet the same error first
        path, reducer = leaves[name]
        with _located(path):
            results[name] = reducer.combine([parts[name].state for parts in ranks], from_numpy)
    return [results[name] for name in leaves]


def _encode(leaves: dict[str, _Leaf]) -> dict[str, _Part]:
    parts = {}
    for name, (path, reducer) in leaves.items():
        parts[name] = _Part(reducer.kind, wire.encode(reducer.state(), path))
    return parts


def _decode(parts: dict[str, Any]) -> dict[str, _Part]:
    return {name: _Part(kind, wire.decode(state)) for name, (kind, state) in parts.items()}


def _raise_any_failure(messages: list[dict[str, Any]], own_failure: Exception | None) -> None:
    for rank, message in enumerate(messages):
        if "error" in message:
            text = f"rank {rank}: {message['error']}"
            if message["is_type_error"]:
                raise TypeError(text) from own_failure
            raise ValueError(text) from own_failure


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


def _warn_if_not_alone() -> None:
    try:
        if get_world_size() == 1:
            return
    except ValueError:
        return  # the variables make no sense, so they say nothing of other ranks
    message = "all_reduce returns this rank's data alone, since no process group is initialised"
    log_once(logging.getLogger("utilspace"), message, level=logging.WARNING)
