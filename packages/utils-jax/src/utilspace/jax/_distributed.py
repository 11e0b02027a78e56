"""Combining metrics and gathering results over `jax.distributed`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from numpy.typing import NDArray

from utilspace.core.backend import Received, gather_across_ranks, reduce_across_ranks, safe_for_jax

from ._group import JaxGroup
from ._runtime import use_mesh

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
    A global array that is replicated, as the sums from `jit` are, is one value and counts once.

    Every process that joined by `jax.distributed.initialize` must call it, outside `jit`. Without
    x64, a sum that outgrows 32-bit integers comes back as a NumPy float64, as in `NumbersDict`.

    An accumulator may be empty on some ranks. Its state arrives as in `all_gather`, except that
    bfloat16 and float8 arrive as float32. If it holds another accumulator, put that one's
    `state_dict()` into its state. All ranks must run the same release.

    On CPUs, jax 0.4.38 needs `jax.config.update("jax_cpu_collectives_implementation", "gloo")`. jax
    0.12.1 can hang there in a collective that the ranks first reach from different lines of code:
    take another release, or set `JAX_TRACEBACK_IN_LOCATIONS_LIMIT=0`.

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
    with jax.transfer_guard("allow"):
        return reduce_across_ranks(x, _gatherer(), _from_numpy)


def all_gather(tree: T) -> list[T]:
    """Return the list of every rank's tree, in the order of the ranks.

    A tree holds strings, numbers, other plain values and arrays, in any containers. Lengths,
    shapes and keys may differ between ranks, and dtypes are kept. Nothing is pickled, so a
    dataclass or a namedtuple arrives as one only where this rank's own tree has one, and
    otherwise as a dict. In a job of one process the list holds a copy of `tree`.

    Every process that joined by `jax.distributed.initialize` must call it, outside `jit`. JAX
    arrays come back on this process's default device.

    Raises:
        TypeError: If some rank has a key or a value that cannot be sent, such as a model.
        ValueError: If a rank has only a shard of an array. Either error is raised on every rank,
            so none is left waiting.
        RuntimeError: If a launcher has started several ranks, but there is no group.

    Examples:
        >>> all_gather({"ids": [4, 5], "texts": ["a cat", "a dog"]})
        [{'ids': [4, 5], 'texts': ['a cat', 'a dog']}]
    """
    with jax.transfer_guard("allow"):
        return gather_across_ranks(tree, _gatherer(), _as_sent)


def _gatherer() -> Callable[[bytes], list[bytes]] | None:
    group = JaxGroup()
    return group.all_gather if group.size > 1 else None


def _from_numpy(array: NDArray[Any]) -> Any:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return safe_for_jax(array)  # without x64, JAX would narrow it
    with use_mesh(None):  # under the caller's mesh, it would become a global array
        return jax.device_put(array)


def _as_sent(sent: Received) -> Any:
    return _from_numpy(sent.array.astype(sent.extra_dtype or sent.array.dtype, copy=False))
