"""Combining the metrics of all ranks, over whatever a backend has for gathering bytes."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._arrays.conversion import array_kind
from .._metrics.numbers_dict import NumbersDict
from .._metrics.stats import Stats
from .._metrics.text.bleu.scores import BleuStats
from .logs import log_once
from .lookup import get_world_size
from .sums import add_up
from .wire import decode, encode

Metric = TypeVar("Metric", bound=NumbersDict | Stats | BleuStats)
AllGather = Callable[[bytes], Sequence[bytes]]
FromNumpy = Callable[[NDArray[Any]], Any]


def reduce_across_ranks(
    x: Metric, all_gather: AllGather | None, from_numpy: FromNumpy = np.asarray
) -> Metric:
    """Return the sum of all ranks' `NumbersDict`, or their merged `Stats` or `BleuStats`.

    This is a backend's `all_reduce`. Each rank receives the data of all, and combines them in
    the order of the ranks, so the results are the same to the last bit, and so is any error.

    Args:
        x: This rank's metric, which is left alone.
        all_gather: Takes this rank's bytes and returns every rank's, in order. All ranks call
            it twice, with data of equal length. None, for no group, gives a copy of `x`.
        from_numpy: Makes the backend's own kind of array, for sums of such arrays.

    Raises:
        TypeError: If some rank has another type, or a key or value that cannot be sent.
        ValueError: If the ranks' shapes or settings do not fit together.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> reduce_across_ranks(NumbersDict({"n": 2}), lambda data: [data] * 3)
        NumbersDict({'n': 6})
    """
    if all_gather is None:
        return _copy(x)
    failure = None
    try:
        mine = encode([_kind(x)]) + b"\n" + encode(_state(x))
    except Exception as error:  # raising now would leave the other ranks waiting
        failure = error
        mine = encode([None, isinstance(error, TypeError), str(error)])
    messages = [message.partition(b"\n") for message in _exchange(mine, all_gather)]
    _check([decode(header) for header, _, _ in messages], failure)
    states = [decode(state) for _, _, state in messages]
    result: Metric
    if isinstance(x, NumbersDict):
        result = _sum(x, states, from_numpy)
    else:
        result = _merge(x, states)
    return result


def _exchange(message: bytes, all_gather: AllGather) -> list[bytes]:
    """Gather messages of any length."""
    sizes = [int.from_bytes(size) for size in all_gather(len(message).to_bytes(8))]
    room = 1 << max(sizes).bit_length()  # few distinct lengths, since JAX compiles for each
    padded = all_gather(message.ljust(room, b"\0"))
    return [data[:size] for data, size in zip(padded, sizes, strict=True)]


def _kind(x: object) -> str:
    for kind in NumbersDict, Stats, BleuStats:
        if isinstance(x, kind):
            return kind.__name__
    raise TypeError(f"expected a NumbersDict, Stats or BleuStats, found {type(x).__name__}")


def _state(x: Any) -> dict[str, Any]:
    if isinstance(x, NumbersDict):
        return {"dict": x.dict, "value": x.value}
    return {name: value for name, value in x.__getstate__().items() if name != "format_str"}


def _check(headers: list[list[Any]], failure: Exception | None) -> None:
    for rank, (kind, *problem) in enumerate(headers):
        if problem:
            is_type_error, text = problem
            if is_type_error:
                raise TypeError(f"rank {rank}: {text}") from failure
            raise ValueError(f"rank {rank}: {text}") from failure
        if kind != headers[0][0]:
            raise TypeError(f"rank {rank} has a {kind}, but rank 0 has a {headers[0][0]}")


def _sum(x: NumbersDict, states: list[dict[str, Any]], from_numpy: FromNumpy) -> Any:
    """Add as `NumbersDict` does: a rank without an entry gives its broadcast value."""

    def total(where: str, values: list[Any]) -> Any:
        try:
            return add_up(values, from_numpy)
        except TypeError as error:
            raise TypeError(f"cannot add up {where} across ranks: {error}") from error
        except ValueError as error:
            raise ValueError(f"cannot add up {where} across ranks: {error}") from error

    keys = dict.fromkeys(key for state in states for key in state["dict"])
    result = copy.copy(x)
    result.dict = {k: total(repr(k), [s["dict"].get(k, s["value"]) for s in states]) for k in keys}
    result.value = total("the broadcast values", [state["value"] for state in states])
    return result


def _merge(x: Any, states: list[dict[str, Any]]) -> Any:
    parts = [object.__new__(type(x)) for _ in states]
    for rank, (part, state) in enumerate(zip(parts, states, strict=True)):
        try:
            part.__setstate__(state)
            if rank:
                parts[0].merge(part)
        except ValueError as error:
            raise ValueError(f"rank {rank}: {error}") from error
    if isinstance(x, Stats):
        parts[0].format_str = x.format_str
    return parts[0]


def _copy(x: Metric) -> Metric:
    _kind(x)
    _warn_if_not_alone()
    spared: dict[int, Any] = {}  # `deepcopy` takes these for copies that it has already made
    if isinstance(x, Stats):
        spared[id(x.format_str)] = x.format_str
    elif isinstance(x, NumbersDict):
        tensors = [v for v in (*x.dict.values(), x.value) if array_kind(v) == "torch"]
        spared = {id(key): key for key in x.dict}
        spared |= {id(tensor): tensor.detach().clone() for tensor in tensors}
    return copy.deepcopy(x, spared)


def _warn_if_not_alone() -> None:
    try:
        if get_world_size() == 1:
            return
    except ValueError:
        return  # the variables make no sense, so they say nothing of other ranks
    message = "all_reduce returns this rank's data alone, since no process group is initialised"
    log_once(logging.getLogger("utilspace"), message, level=logging.WARNING)
