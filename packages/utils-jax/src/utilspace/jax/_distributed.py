"""Combining metrics over `jax.distributed`."""

from typing import Any, TypeVar

import jax
from numpy.typing import NDArray

from utilspace.core.backend import reduce_across_ranks

from ._group import JaxGroup

T = TypeVar("T")


def all_reduce(x: T) -> T:
    """Give every rank the sums of all ranks' numbers and arrays, and their merged accumulators.

    `x` is a number, an array, an accumulator, or a tree of these, which travels in one exchange.
    An accumulator is any object with `state_dict`, `load_state_dict` and `merge`: `NumbersDict`,
    `Stats`, the text metrics, or one of your own. `x` is left alone; without a group the result
    is a copy.

    Every process that joined by `jax.distributed.initialize` must call it, outside `jit`.
    Integers stay exact at any size, with or without x64: a sum of JAX arrays that JAX could
    only hold narrowed comes back as a NumPy array. Nothing is pickled.

    Raises:
        TypeError: If some rank passes another type, or a key or value that cannot be sent.
        ValueError: If the ranks' trees, shapes or settings do not fit together, or a rank has
            only a shard of an array. Either error is raised on every rank, so none is left waiting.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> all_reduce({"totals": NumbersDict({"tokens": 7}), "seconds": 0.5})
        {'totals': NumbersDict({'tokens': 7}), 'seconds': 0.5}
    """
    group = JaxGroup()
    return reduce_across_ranks(x, group.all_gather if group.size > 1 else None, _from_numpy)


def _from_numpy(array: NDArray[Any]) -> Any:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array  # without x64, JAX would narrow it
    return jax.device_put(array)
