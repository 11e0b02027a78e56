"""Seeding."""

import operator
import random

import jax
import numpy as np


def seed_all(seed: int) -> jax.Array:
    """Seed the global generators of Python and NumPy, and return a JAX key of the same seed.

    JAX has no global generator: split the key, and keep it in your checkpoints. Making it
    starts JAX's backend, so call `disable_gpu` or `jax.distributed.initialize` first.

    Raises:
        TypeError: If `seed` is not an integer.
        ValueError: If it is not between 0 and 2**32 - 1.

    Examples:
        >>> import jax, random
        >>> key = seed_all(7)
        >>> jax.random.key_data(key).tolist(), random.randrange(100)
        ([0, 7], 41)
    """
    seed = operator.index(seed)
    if not 0 <= seed < 2**32:
        raise ValueError(f"expected a seed between 0 and 2**32 - 1, found {seed}")
    random.seed(seed)
    np.random.seed(seed)
    return jax.random.key(seed)
