"""What a framework adds to `Checkpoints`."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._arrays.conversion import Array
from ..._trees.aliases import Tree
from ..converters import NUMPY, Converter
from .random_state import get_random_state, seed_generators, set_random_state


class Shard(NamedTuple):
    """A box of a sharded array that this rank holds.

    Attributes:
        region: Where it lies in the whole array, as slices with a start and a stop.
        data: Its values, as an array that is not sharded.
        holders: The ranks that have the same box, in order. One of them writes it. None if the
            array's mesh leaves out some ranks, which may have a copy on a mesh of their own.

    Examples:
        >>> import numpy as np
        >>> Shard((slice(2, 4),), np.zeros(2), holders=(1,)).region
        (slice(2, 4, None),)
    """

    region: tuple[slice, ...]
    data: Array
    holders: tuple[int, ...] | None


class RunBackend:
    """The native parts of `Checkpoints`. This class serves one process with NumPy.

    A backend overrides what it must, and sets an instance as `_backend` in its own subclass of
    `Checkpoints`. Every method is called on the thread that called `Checkpoints`.

    Attributes:
        converter: Makes the backend's arrays from stored ones.

    Examples:
        >>> RunBackend().group()
        (0, 1)
    """

    converter: Converter = NUMPY

    def group(self) -> tuple[int, int]:
        """Return this rank, and the number of ranks that save together."""
        return 0, 1

    def all_gather(self, data: bytes) -> Sequence[bytes]:
        """Return every rank's bytes, which are of one length, in the order of the ranks."""
        return [data]

    def shards(self, array: Array) -> list[Shard] | None:
        """Return this rank's boxes of a sharded array, or None if it is an ordinary one.

        There is always one box at least, since it gives the dtype. It may be empty.
        """
        return None

    def get_random_state(self) -> dict[str, Tree]:
        """Return the state of the global generators, as plain values and NumPy arrays."""
        return get_random_state()

    def set_random_state(self, state: dict[str, Tree]) -> None:
        """Restore the generators from a state, which another backend may have saved."""
        set_random_state(state)

    def seed(self, seed: int) -> None:
        """Seed the global generators with a number below 2**32."""
        seed_generators(seed)
