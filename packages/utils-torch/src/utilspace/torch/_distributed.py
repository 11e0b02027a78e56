"""Combining metrics over `torch.distributed`."""

from collections import deque
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from numpy.typing import NDArray

from utilspace.core.backend import reduce_across_ranks

from ._devices import get_default_device

T = TypeVar("T")

# Gloo's threads drop a finished collective a moment after it returns. If theirs is the last
# reference, freeing its tensors needs the GIL, which deadlocks `destroy_process_group` in torch 2.4
# and can abort an exiting interpreter. So the latest ones stay referenced here.
_recent: deque[object] = deque(maxlen=8)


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
        return reduce_across_ranks(x, all_gather, _from_numpy)
    return reduce_across_ranks(x, None)


def in_group() -> bool:
    """Tell whether the default process group is initialised."""
    return dist.is_available() and dist.is_initialized()


def all_gather(data: bytes) -> list[bytes]:
    """Return the bytes of every rank, which must be equally many."""
    mine = torch.frombuffer(bytearray(data), dtype=torch.uint8).to(get_default_device())
    parts = [torch.empty_like(mine) for _ in range(dist.get_world_size())]
    work = dist.all_gather(parts, mine, async_op=True)
    work.wait()
    if mine.is_cpu:
        _recent.append(work)
    return [part.cpu().numpy().tobytes() for part in parts]


def _from_numpy(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).to(get_default_device())
