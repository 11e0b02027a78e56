"""Which boxes of a JAX array this process holds. Nothing here communicates."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, Sharding

from ..._arrays.boxes import Box, Shape
from ..protocol import ShardedArrayError


@functools.lru_cache(maxsize=1024)
def local_boxes(sharding: Sharding, shape: Shape) -> dict[Box, list[Any]]:
    """Return each distinct box that this process holds, with the devices of all that hold it."""
    devices_by_box: dict[Box, list[Any]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        devices_by_box.setdefault(Box.of(index, shape), []).append(device)
    here = sharding.addressable_devices
    return {box: devices for box, devices in devices_by_box.items() if not here.isdisjoint(devices)}


def processes_of(devices: Iterable[Any]) -> tuple[int, ...]:
    """Return the processes that have some devices, in order."""
    return tuple(sorted({device.process_index for device in devices}))


def is_local(array: jax.Array) -> bool:
    """Tell whether an array is this process's own, and not a part of a global one."""
    if array.is_fully_addressable:
        return len(array.sharding.device_set) == 1 or jax.process_count() > 1
    return False


def spans_processes(array: jax.Array) -> bool:
    """Tell whether other processes have devices of an array."""
    return not isinstance(array, jax.core.Tracer) and not array.is_fully_addressable


def local_parts(array: jax.Array) -> list[jax.Array]:
    """Return the distinct parts that this process has."""
    if not spans_processes(array):
        return [array]
    return list({str(shard.index): shard.data for shard in array.addressable_shards}.values())


def whole(array: jax.Array) -> Any:
    """Return an array of this process alone, or raise `ShardedArrayError`."""
    parts = local_parts(array)
    if spans_processes(array) and sum(math.prod(part.shape) for part in parts) != array.size:
        gather = "multihost_utils.process_allgather(x, tiled=True)"
        raise ShardedArrayError.about("JAX array", describe(array), gather, "x.addressable_shards")
    if len(parts) == 1:
        return parts[0]
    # Every process has all of it, but split over its devices.
    if is_key(array):
        data = whole(jax.random.key_data(array))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    values = np.empty(array.shape, array.dtype)
    for shard in array.addressable_shards:
        values[shard.index] = np.asarray(shard.data)
    return jax.device_put(values)


def offloaded_to(array: jax.Array) -> str:
    """Return the kind of memory that an array is in, unless that is its device's own."""
    kind = array.sharding.memory_kind
    device = next(iter(array.sharding.addressable_devices), None)
    return "" if device is None or kind in (None, device.default_memory().kind) else str(kind)


def is_key(array: Any) -> bool:
    """Tell whether an array holds typed PRNG keys."""
    return bool(jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key))


def describe(array: Any) -> str | None:
    """Say how an array, abstract or not, is spread over devices; None if it is on one."""
    sharding = getattr(array, "sharding", None)
    if sharding is None:
        return None
    if hasattr(sharding, "mesh"):
        axes = ", ".join(f"{name}={size}" for name, size in sharding.mesh.shape.items())
        return f"P({', '.join(map(repr, sharding.spec))}) on {axes}" if axes else None
    is_spread = len(sharding.device_set) > 1
    return f"shards of {sharding.shard_shape(array.shape)}" if is_spread else None


def over_processes(like: Any) -> Any:
    """Return the sharding of `like` if it includes the devices of other processes."""
    sharding: Any = getattr(like, "sharding", None)
    if isinstance(getattr(sharding, "mesh", None), AbstractMesh):
        if not sharding.mesh.axis_names or jax.process_count() == 1:
            return None
        sharding = NamedSharding(jax.sharding.get_mesh(), sharding.spec)
    return None if sharding is None or sharding.is_fully_addressable else sharding
