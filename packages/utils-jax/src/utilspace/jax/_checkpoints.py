"""Loading checkpoints as JAX arrays."""

import functools
import os
from typing import Any, TypeVar, overload

import jax
import numpy as np

from utilspace.core.backend import StoredArray, read_tree

T = TypeVar("T")


@overload
def load_tree(path: str | os.PathLike[str], *, like: None = None) -> Any: ...
@overload
def load_tree(path: str | os.PathLike[str], *, like: T) -> T: ...
def load_tree(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Load a file from any backend's `save_tree`, with its arrays as JAX arrays.

    Containers and plain values come back as from `utilspace.core.load_tree`. Arrays have the
    dtype that was saved, bfloat16, float8, int4 and PRNG keys included. So that no value changes,
    you get NumPy arrays for text, and for int64 or float64 unless `jax_enable_x64` is set.

    Args:
        path: The file.
        like: A tree with the same paths and shapes, which gives the result its container types,
            registered pytrees included, and each array its device or sharding. The result of
            `jax.eval_shape` will do. Without it, arrays go to the default device.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is damaged, past a limit or of a newer format.

    Examples:
        >>> import jax.numpy as jnp
        >>> save_tree("state.npz", {"w": jnp.ones(2, jnp.bfloat16), "step": 7})
        >>> load_tree("state.npz")
        {'w': Array([1, 1], dtype=bfloat16), 'step': 7}
    """
    return read_tree(path, to_jax, like=like)


def to_jax(stored: StoredArray, like: Any = None) -> Any:
    """Return a JAX array placed as `like` is, or a NumPy array if JAX would change the values."""
    array: Any = stored.to_numpy()
    if not _jax_can_hold(array.dtype):
        return array
    if stored.dtype and stored.dtype.startswith("key:"):
        try:
            array = jax.random.wrap_key_data(array, impl=stored.dtype.removeprefix("key:"))
        except TypeError as error:
            raise ValueError(f"the data of a PRNG key is damaged: {error}") from None
    # Waiting for the transfer keeps the host from holding many arrays at once.
    return jax.block_until_ready(_place(array, like))  # type: ignore[no-untyped-call]


def _jax_can_hold(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and _is_known(dtype) and jax.dtypes.canonicalize_dtype(dtype) == dtype


@functools.lru_cache(maxsize=64)
def _is_known(dtype: np.dtype[Any]) -> bool:
    """Ask by trying, since JAX has names for dtypes that it makes no arrays of."""
    try:
        jax.device_put(np.zeros(0, dtype))
    except (TypeError, jax.errors.JaxRuntimeError):
        return False
    return True


def _place(array: Any, like: Any) -> Any:
    sharding = getattr(like, "sharding", None)
    if sharding is None:
        return jax.device_put(array)
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        # `jax.eval_shape` names axes but no devices; those come from the current mesh.
        if not sharding.mesh.axis_names:
            return jax.device_put(array)
        return jax.device_put(array, sharding.spec)
    if not getattr(like, "committed", True) and len(sharding.device_set) == 1:
        # Committing it would forbid its use with arrays on other devices, which `like` allows.
        with jax.default_device(*sharding.device_set):
            return jax.device_put(array)
    return jax.device_put(array, sharding)
