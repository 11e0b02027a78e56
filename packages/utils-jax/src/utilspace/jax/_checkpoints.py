"""Loading checkpoints as JAX arrays."""

import functools
import os
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any, TypeVar, overload

import jax
import numpy as np

from utilspace.core.backend import ArraySpec, Converter, StoredArray, read_tree

from ._shards import Region, local_boxes, local_regions

T = TypeVar("T")


@overload
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: None = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
) -> Any: ...
@overload
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: T,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
) -> T: ...
def load_tree(
    path: str | os.PathLike[str],
    *,
    like: Any = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
) -> Any:
    """Load a file from any backend's `save_tree`, with its arrays as JAX arrays.

    Containers and plain values come back as from `utilspace.core.load_tree`. Arrays have the
    dtype that was saved, bfloat16, float8, int4 and PRNG keys included. So that no value changes,
    you get NumPy arrays for text, and for int64 or float64 unless `jax_enable_x64` is set.

    Args:
        path: The file, known by its content, or a folder of shards or from `Checkpoints`.
        like: A tree with the same paths and shapes, which gives the result its types and
            functions, and each array its device or sharding, also over several processes. The
            result of `jax.eval_shape` will do. Without it, arrays go to the default device.
            Its live objects are restored in place, and come back themselves.
        select: A key, or a tuple with a key per level. Only that subtree is read and returned,
            and `like` describes it.
        cast: Whether arrays get the dtypes that they have in `like`.
        mmap: Whether to map uncompressed arrays copy-on-write. Checksums are still verified.
            The file must not be changed in place while the arrays are in use.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is of a newer format.
        DamagedFileError: If the file is damaged or past a limit. It is a `ValueError`.

    Examples:
        >>> import jax.numpy as jnp
        >>> save_tree("state.npz", {"w": jnp.ones(2, jnp.bfloat16), "step": 7})
        >>> load_tree("state.npz")
        {'w': Array([1, 1], dtype=bfloat16), 'step': 7}
    """
    return read_tree(path, CONVERTER, like=like, select=select, cast=cast, mmap=mmap)


class _JaxConverter(Converter):
    framework = "jax"

    def convert(self, stored: StoredArray, like: Any) -> Any:
        return to_jax(stored, like)

    def local_regions(self, spec: ArraySpec, like: Any) -> list[Region] | None:
        sharding = _sharding_over_processes(like)
        if sharding is None:
            return None
        sample = StoredArray(np.empty(0, spec.dtype), spec.extra_dtype).to_numpy()
        if not _jax_can_hold(sample.dtype):
            return None
        # The data of PRNG keys has one more axis than they have.
        key_axis = tuple(slice(0, length) for length in spec.shape[len(like.shape) :])
        return [(*region, *key_axis) for region in local_regions(sharding, tuple(like.shape))]

    def from_regions(self, spec: ArraySpec, pieces: list[StoredArray], like: Any) -> Any:
        # `device_put` would compare the values of all processes, which fails for NaN and keys.
        sharding, shape = _sharding_over_processes(like), tuple(like.shape)
        is_key = len(shape) < len(spec.shape)
        shards = []
        for box, piece in zip(local_boxes(sharding, shape), pieces, strict=True):
            data = piece.to_numpy()
            if is_key:
                data = _wrap_key(piece)
            shards += [jax.device_put(data, device) for device in box.devices]
        array = jax.make_array_from_single_device_arrays(shape, sharding, shards)
        return jax.block_until_ready(array)  # type: ignore[no-untyped-call]

    def weaken(self, array: Any) -> Any:
        if not isinstance(array, jax.Array) or not array.addressable_shards:
            return array
        # No public function sets the weak type, but a compiled one returns what it was traced for.
        weak = jax.ShapeDtypeStruct(  # type: ignore[no-untyped-call]
            array.shape,
            array.dtype,
            sharding=array.sharding if array.committed else None,
            weak_type=True,
        )
        with ExitStack() as plain:  # whatever the caller has set for its own computations
            for setting in jax.disable_jit, jax.debug_nans, jax.debug_infs:
                plain.enter_context(setting(False))
            if hasattr(jax, "set_mesh"):
                plain.enter_context(jax.set_mesh(None))
            plain.enter_context(jax.default_device(array.addressable_shards[0].device))
            return _identity.lower(weak).compile()(array)


CONVERTER = _JaxConverter()


def to_jax(stored: StoredArray, like: Any = None) -> Any:
    """Return a JAX array placed as `like` is, or a NumPy array if JAX would change the values."""
    array: Any = stored.to_numpy()
    if not _jax_can_hold(array.dtype):
        return array
    if stored.dtype and stored.dtype.startswith("key:"):
        array = _wrap_key(stored)
    # Waiting for the transfer keeps the host from holding many arrays at once.
    return jax.block_until_ready(_place(array, like))  # type: ignore[no-untyped-call]


@jax.jit
def _identity(array: jax.Array) -> jax.Array:
    return array


def _wrap_key(stored: StoredArray) -> Any:
    data: Any = stored.data
    try:
        return jax.random.wrap_key_data(data, impl=str(stored.dtype).removeprefix("key:"))
    except TypeError as error:
        raise ValueError(f"the data of a PRNG key is damaged: {error}") from None


def _sharding_over_processes(like: Any) -> Any:
    """Return the sharding of `like` if it includes the devices of other processes."""
    sharding: Any = getattr(like, "sharding", None)
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        if not sharding.mesh.axis_names or jax.process_count() == 1:
            return None
        sharding = jax.sharding.NamedSharding(jax.sharding.get_mesh(), sharding.spec)
    if sharding is None or sharding.is_fully_addressable:
        return None
    return sharding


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
