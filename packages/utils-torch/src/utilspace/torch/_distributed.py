"""Combining metrics and gathering results over `torch.distributed`."""

from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from utilspace.core.backend import Received, gather_across_ranks, reduce_across_ranks

from ._group import TorchGroup, in_group, rank_device

T = TypeVar("T")


def all_reduce(x: T) -> T:
    """Give every rank the sums of all ranks' numbers and arrays, and their merged accumulators.

    `x` is a number, an array, an accumulator, or a tree of these, which travels in one exchange.
    An accumulator is any object with `state_dict`, `load_state_dict` and `merge`: `NumbersDict`,
    `Stats`, the text metrics, or one of your own. `x` is left alone; in a job of one process the
    result is a copy. Nothing is pickled.

    Integers stay exact: their arrays keep their dtype if the sum fits, and otherwise take the
    first of int32, int64, uint64 and Python's integers that holds it. Float arrays are added in
    float64 and rounded to their dtype, or to float32 if that is narrower. None adds nothing.
    A replicated `DTensor` is one value, which counts once for its mesh.

    Every rank of the default process group must call it. Tensors come back detached, on the device
    that the group is bound to, or else on `get_default_device()`. With nccl, give the group a
    `device_id` or call `torch.cuda.set_device` first, as for any collective.

    An accumulator may be empty on some ranks. Its state arrives as in `all_gather`, except that
    bfloat16 and float8 arrive as float32. If it holds another accumulator, put that one's
    `state_dict()` into its state. All ranks must run the same release.

    Raises:
        TypeError: If some rank passes another type, or a key or value that cannot be sent.
        ValueError: If the ranks' trees, shapes or settings do not fit together, a rank has only a
            shard of an array or masked values, or an accumulator other than `NumbersDict` mixes
            replicated arrays with the rank's own data. Either error is raised on every rank, so
            none is left waiting.
        RuntimeError: If a launcher has started several ranks, but there is no group.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> all_reduce({"totals": NumbersDict({"tokens": 7}), "seconds": 0.5})
        {'totals': NumbersDict({'tokens': 7}), 'seconds': 0.5}
    """
    return reduce_across_ranks(x, TorchGroup().all_gather if in_group() else None, _from_numpy)


def all_gather(tree: T) -> list[T]:
    """Return the list of every rank's tree, in the order of the ranks.

    A tree holds strings, numbers, other plain values and arrays, in any containers. Lengths,
    shapes and keys may differ between ranks, and dtypes are kept. Nothing is pickled, so a
    dataclass or a namedtuple arrives as one only where this rank's own tree has one, and
    otherwise as a dict. In a job of one process the list holds a copy of `tree`.

    Every rank of the default process group must call it. Tensors come back detached: those from
    a CPU on the CPU, and others on this rank's device, as for `all_reduce`.

    Raises:
        TypeError: If some rank has a key or a value that cannot be sent, such as a model.
        ValueError: If a rank has only a shard of an array. Either error is raised on every rank,
            so none is left waiting.
        RuntimeError: If a launcher has started several ranks, but there is no group.

    Examples:
        >>> all_gather({"ids": [4, 5], "texts": ["a cat", "a dog"]})
        [{'ids': [4, 5], 'texts': ['a cat', 'a dog']}]
    """
    return gather_across_ranks(tree, TorchGroup().all_gather if in_group() else None, _as_sent)


def _from_numpy(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).to(rank_device())


def _as_sent(sent: Received) -> torch.Tensor:
    tensor = torch.from_numpy(sent.array)
    dtype = getattr(torch, sent.extra_dtype or "", tensor.dtype)
    return tensor.to("cpu" if sent.is_on_cpu else rank_device(), dtype)
