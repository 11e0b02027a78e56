"""Which examples each rank takes at each step. It depends on the step alone: nothing is saved."""

import itertools
import operator
from collections.abc import Iterator
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .lookup import get_rank, get_world_size

_BLOCK = 4096  # indices that are computed together, to spread NumPy's cost per call
_ROUNDS = 40  # each round moves an index with probability 1/2


def batch_indices(
    size: int,
    batch_size: int,
    *,
    seed: int = 0,
    start: int = 0,
    offset: int = 0,
    shuffle: bool = True,
    rank: int | None = None,
    world_size: int | None = None,
) -> Iterator[NDArray[np.int64]]:
    """Yield, without end, this rank's part of each global batch, as an array of indices.

    Each epoch visits every example once, in an order of its own, and the batches are cut from
    the epochs laid end to end. So every batch is full, and one may span two epochs. A batch
    depends only on the sizes, the seed and its step: starting late costs nothing, and the
    number of ranks may change between runs. No global generator is used.

    Args:
        size: The number of examples.
        batch_size: The size of the global batch. The ranks get consecutive slices of it; if it
            does not divide evenly, the first ranks get one example more.
        seed: From 0 to 2**64 - 1, and the same on all ranks.
        start: The number of batches to skip, which is the number of steps already done.
        offset: The number of examples used before batch 0. A run that changes its batch size
            passes the examples that it has used until then, and counts `start` from that step.
        shuffle: Without it, each epoch is `range(size)`.
        rank: By default `get_rank()`.
        world_size: By default `get_world_size()`.

    Raises:
        TypeError: If a number is not an integer.
        ValueError: If one is out of range, or there are more ranks than examples in a batch.

    Examples:
        >>> batches = batch_indices(5, 2, shuffle=False)
        >>> [next(batches).tolist() for _ in range(4)]
        [[0, 1], [2, 3], [4, 0], [1, 2]]
        >>> next(batch_indices(100, 4, start=1_000_000)).tolist()
        [65, 95, 44, 49]
        >>> next(batch_indices(100, 4, start=1_000_000, rank=1, world_size=2)).tolist()
        [44, 49]
    """
    size = _checked("size", size, 1, 2**62)
    batch_size = _checked("batch_size", batch_size, 1, 2**31)
    seed = _checked("seed", seed, 0, 2**64 - 1)
    offset = _checked("offset", offset, 0, 2**62)
    start = _checked("start", start, 0, (2**62 - offset) // batch_size)
    part, _ = _share(batch_size, rank, world_size)

    def batches() -> Iterator[NDArray[np.int64]]:
        steps_per_block = max(1, _BLOCK // len(part))
        for first in itertools.count(start, steps_per_block):
            steps = np.arange(first, first + steps_per_block, dtype=np.int64)
            epochs, indices = np.divmod(offset + steps[:, None] * batch_size + part, size)
            if shuffle:
                indices = _permute(indices, size, seed, epochs)
            yield from indices

    return batches()


def eval_batches(
    size: int, batch_size: int, *, rank: int | None = None, world_size: int | None = None
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """Yield this rank's `(indices, valid)` for each batch of one pass over the examples.

    Every rank gets equally many batches, all of one shape, so FSDP's collectives line up and
    `jit` compiles once. Batches are padded with real indices, for which `valid` is false: run the
    model on all, and count only the valid ones. Each example is valid exactly once in the job.

    The examples come in order, and the ranks get consecutive slices of each global batch.

    Args:
        size: The number of examples.
        batch_size: The size of the global batch. If the ranks do not divide it, each gets the
            quotient rounded up, and the last ranks have padding in every batch.
        rank: By default `get_rank()`.
        world_size: By default `get_world_size()`.

    Raises:
        TypeError: If a number is not an integer.
        ValueError: If one is out of range, or there are more ranks than examples in a batch.

    Examples:
        >>> for indices, valid in eval_batches(7, 4, rank=1, world_size=2):
        ...     print(indices, valid)
        [2 3] [ True  True]
        [6 0] [ True False]
    """
    size = _checked("size", size, 0, 2**62)
    batch_size = _checked("batch_size", batch_size, 1, 2**31)
    part, longest = _share(batch_size, rank, world_size)
    padded = part[0] + np.arange(longest, dtype=np.int64)

    def batches() -> Iterator[tuple[NDArray[np.int64], NDArray[np.bool_]]]:
        for first in range(0, size, batch_size):
            positions = first + padded
            yield positions % size, (positions < size) & (padded <= part[-1])

    return batches()


def _share(
    batch_size: int, rank: int | None, world_size: int | None
) -> tuple[NDArray[np.int64], int]:
    """Return a rank's positions in the global batch, and the most that any rank has."""
    if world_size is None:
        world_size = get_world_size()
    if rank is None:
        rank = 0 if world_size == 1 else get_rank()
    world_size = _checked("world_size", world_size, 1, 2**31)
    rank = _checked("rank", rank, 0, world_size - 1)
    if batch_size < world_size:
        raise ValueError(
            f"expected a global batch_size with an example for each of the {world_size} ranks, "
            f"found {batch_size}"
        )
    parts = np.array_split(np.arange(batch_size, dtype=np.int64), world_size)
    return parts[rank], len(parts[0])


def _checked(name: str, value: SupportsIndex, lowest: int, highest: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"expected {name} to be an integer, found {value!r}") from None
    if not lowest <= number <= highest:
        raise ValueError(f"expected {name} to be from {lowest} to {highest}, found {number}")
    return number


def _permute(
    indices: NDArray[np.int64], size: int, seed: int, epochs: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Send each index through its epoch's permutation of `range(size)`, without building that.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway. A round pairs each x with
    (key - x) mod size, and a hash of the pair decides whether the two swap. NumPy's generators
    are avoided because their streams may change between releases. Resumed runs rely on this
    order, so it must never change either.
    """
    x = indices.astype(np.uint64)
    modulus = np.uint64(size)
    key = _hash(_hash(np.array([seed], np.uint64)) + epochs.astype(np.uint64))
    for _ in range(_ROUNDS):
        key = _hash(key)
        partner = (key % modulus + modulus - x) % modulus
        swap = _hash(key ^ _hash(np.maximum(x, partner))) & np.uint64(1)
        x = np.where(swap, partner, x)
    return x.astype(np.int64)


def _hash(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64-bit integers, as one step of SplitMix64 does."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
