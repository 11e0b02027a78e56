"""Stored arrays as JAX arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import SingleDeviceSharding

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import KEY_PREFIX, StoredArray
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import Traits
from ..numpy.adapter import in_order
from .sharding import local_boxes, offloaded_to, over_processes
from .staging import own_settings


def boxes_for(spec: ArraySpec, like: Any) -> list[Box] | None:
    """Return the boxes that this process holds of an array that is sharded as `like` is."""
    sharding = over_processes(like)
    sample = StoredArray(np.empty(0, spec.dtype), spec.extra_dtype).to_numpy()
    if sharding is None or not _can_hold(sample.dtype):
        return None
    boxes = [box.extended(spec.shape) for box in local_boxes(sharding, tuple(like.shape))]
    return boxes or [Box((0,) * len(spec.shape), (0,) * len(spec.shape))]


def build(pieces: Sequence[StoredArray], traits: Traits, like: Any) -> Any:
    """Return a JAX array placed as `like` is, or a NumPy array if JAX would change the values."""
    first = pieces[0].to_numpy()
    if not _can_hold(first.dtype):
        return in_order(first, traits.order)
    with jax.transfer_guard("allow"):
        sharding = over_processes(like)
        if sharding is not None:
            array = _from_boxes(pieces, sharding, tuple(like.shape))
        elif traits.place and not _has_sharding(like) and traits.place in _memory_kinds():
            memory = SingleDeviceSharding(jax.local_devices()[0], memory_kind=traits.place)
            array = jax.device_put(_values(pieces[0]), memory)
        else:
            array = _place(_values(pieces[0]), like)
    # Waiting for the transfer keeps the host from holding many arrays at once.
    jax.block_until_ready(array)  # type: ignore[no-untyped-call]
    is_traced = isinstance(array, jax.core.Tracer)
    return _weaken(array) if traits.weak and not is_traced and array.addressable_shards else array


def _from_boxes(pieces: Sequence[StoredArray], sharding: Any, shape: tuple[int, ...]) -> Any:
    # `device_put` would compare the values of all processes, which fails for NaN and keys.
    shards = []
    for devices, piece in zip(local_boxes(sharding, shape).values(), pieces, strict=False):
        values = _values(piece) if piece.data.ndim > len(shape) else piece.to_numpy()
        for device in devices:
            if device in sharding.addressable_devices:
                memory = SingleDeviceSharding(device, memory_kind=sharding.memory_kind)
                shards.append(jax.device_put(values, memory))
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _memory_kinds() -> list[str]:
    return [memory.kind for memory in jax.local_devices()[0].addressable_memories()]


def _values(stored: StoredArray) -> Any:
    if not ArraySpec.of(stored).is_prng_key:
        return stored.to_numpy()
    data: Any = stored.data
    try:
        return jax.random.wrap_key_data(data, impl=str(stored.dtype).removeprefix(KEY_PREFIX))
    except TypeError as error:
        raise ValueError(f"the data of a PRNG key is damaged: {error}") from None


def _weaken(array: jax.Array) -> Any:
    # No public function sets the weak type, but a compiled one returns what it was traced for.
    weak = jax.ShapeDtypeStruct(  # type: ignore[no-untyped-call]
        array.shape,
        array.dtype,
        sharding=array.sharding if array.committed else None,
        weak_type=True,
    )
    with own_settings(), jax.default_device(array.addressable_shards[0].device):
        result = _identity.lower(weak).compile()(array)  # in the device's own memory
        return jax.device_put(result, array.sharding) if offloaded_to(array) else result


@jax.jit
def _identity(array: jax.Array) -> jax.Array:
    return array


def _can_hold(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and _is_known(dtype) and jax.dtypes.canonicalize_dtype(dtype) == dtype


@functools.lru_cache(maxsize=64)
def _is_known(dtype: np.dtype[Any]) -> bool:
    """Ask by trying, since JAX has names for dtypes that it makes no arrays of."""
    try:
        with jax.transfer_guard("allow"):
            jax.device_put(np.zeros(0, dtype))
    except (TypeError, jax.errors.JaxRuntimeError):
        return False
    return True


def _has_sharding(like: Any) -> bool:
    sharding: Any = getattr(like, "sharding", None)
    return bool(sharding.mesh.axis_names) if hasattr(sharding, "mesh") else sharding is not None


def _place(array: Any, like: Any) -> Any:
    if not _has_sharding(like):
        return jax.device_put(array)
    sharding = like.sharding
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        # `jax.eval_shape` names axes but no devices; those come from the current mesh.
        return jax.device_put(array, sharding.spec)
    if not getattr(like, "committed", True) and len(sharding.device_set) == 1:
        # Committing it would forbid its use with arrays on other devices, which `like` allows.
        with jax.default_device(*sharding.device_set):
            return jax.device_put(array)
    return jax.device_put(array, sharding)
