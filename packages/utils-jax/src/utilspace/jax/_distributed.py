"""Combining metrics over `jax.distributed`."""

from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from utilspace.core import BleuStats, NumbersDict, Stats
from utilspace.core.backend import reduce_across_ranks

from ._runtime import process_count

Metric = TypeVar("Metric", bound=NumbersDict | Stats | BleuStats)


def all_reduce(x: Metric) -> Metric:
    """Give every rank the sum of all ranks' `NumbersDict`, or their merged `Stats` or `BleuStats`.

    Every process that joined by `jax.distributed.initialize` must call it, outside `jit`, and
    all get the same result. Keys need not agree, and `x` may be empty. It is left alone;
    without a group the result is a copy.

    Integers stay exact at any size, with or without x64: a sum of JAX arrays that JAX could
    only hold narrowed comes back as a NumPy array. Nothing is pickled.

    Raises:
        TypeError: If some rank passes another type, or a key or value that cannot be sent.
        ValueError: If the ranks' shapes or settings do not fit together. Either error is
            raised on every rank, so none is left waiting.

    Examples:
        >>> from utilspace.core import NumbersDict
        >>> all_reduce(NumbersDict({"tokens": 7}))["tokens"]
        7
    """
    if process_count() > 1:
        return reduce_across_ranks(x, _all_gather, _from_numpy)
    return reduce_across_ranks(x, None)


def _all_gather(data: bytes) -> list[bytes]:
    rows = multihost_utils.process_allgather(np.frombuffer(data, np.uint8))
    return [row.tobytes() for row in rows]


def _from_numpy(array: NDArray[Any]) -> Any:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array  # without x64, JAX would narrow it
    return jax.device_put(array)
