"""Combining metrics over `torch.distributed`."""

from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from utilspace.core.backend import reduce_across_ranks

from ._group import TorchGroup, in_group, rank_device

T = TypeVar("T")


def all_reduce(x: T) -> T:
    """Give every rank the sums of all ranks' numbers and arrays, and their merged accumulators.

    `x` is a number, an array, an accumulator, or a tree of these, which travels in one exchange.
    An accumulator is any object with `state_dict`, `load_state_dict` and `merge`: `NumbersDict`,
    `Stats`, the text metrics, or one of your own. `x` is left alone; without a group the result
    is a copy.

    Every rank of the default process group must call it. Integers stay exact at any size. Tensors
    come back detached, on `get_default_device()`. Nothing is pickled. With nccl, call
    `torch.cuda.set_device` first, as for any collective.

    Raises:
        TypeError: If some rank passes another type, or a key or value that cannot be sent.
        ValueError: If the ranks' trees, shapes or settings do not fit together, or a rank has
            only a shard of an array. Either error is raised on every rank, so none is left waiting.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> all_reduce({"totals": NumbersDict({"tokens": 7}), "seconds": 0.5})
        {'totals': NumbersDict({'tokens': 7}), 'seconds': 0.5}
    """
    if in_group():
        return reduce_across_ranks(x, TorchGroup().all_gather, _from_numpy)
    return reduce_across_ranks(x, None)


def _from_numpy(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).to(rank_device())
