"""The random weights of the engine, from a private generator with a fixed seed."""

import functools

import numpy as np

from ..._types import Floats

_LARGEST_CACHED = 200_000


def random_weights(rows: int, columns: int) -> Floats:
    """Return numbers of random sign and a size from 1 to 2, the same on every call.

    None is near zero, so nothing that they weigh is overlooked. All are exact in float32.
    """
    if rows * columns <= _LARGEST_CACHED:
        return _cached_draw(rows, columns)
    return _draw(rows, columns)


def both_signs(size: int) -> Floats:
    """Return two vectors of random weights, in which each element has both signs."""
    first, second = random_weights(2, size)
    return np.array([first, np.copysign(second, -first)])


def _draw(rows: int, columns: int) -> Floats:
    centred = np.random.default_rng(rows).uniform(-1, 1, (rows, columns))
    sizes: Floats = (centred + np.copysign(1, centred)).astype(np.float32).astype(np.float64)
    sizes.flags.writeable = False
    return sizes


_cached_draw = functools.lru_cache(maxsize=8)(_draw)
