"""Which boxes of a JAX array this process holds, and an array made from boxes.

Nothing here communicates.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from numpy.typing import NDArray

Region = tuple[slice, ...]


class LocalBox(NamedTuple):
    """A box of an array that some devices of this process hold."""

    region: Region
    devices: list[Any]
    holders: tuple[int, ...]
    """The processes that have it, in order."""


@functools.lru_cache(maxsize=1024)
def local_boxes(sharding: jax.sharding.Sharding, shape: tuple[int, ...]) -> list[LocalBox]:
    """Return the distinct boxes that this process holds."""
    devices_by_bounds: dict[tuple[tuple[int, int], ...], list[Any]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        bounds = tuple(part.indices(length)[:2] for part, length in zip(index, shape, strict=True))
        devices_by_bounds.setdefault(bounds, []).append(device)
    boxes = []
    for bounds, devices in devices_by_bounds.items():
        local = [device for device in devices if device in sharding.addressable_devices]
        if local:
            region = tuple(slice(start, stop) for start, stop in bounds)
            holders = sorted({device.process_index for device in devices})
            boxes.append(LocalBox(region, local, tuple(holders)))
    return boxes


def local_regions(sharding: jax.sharding.Sharding, shape: tuple[int, ...]) -> list[Region]:
    """Return the distinct regions that this process holds."""
    return [box.region for box in local_boxes(sharding, shape)]


def from_regions(
    shape: tuple[int, ...],
    sharding: jax.sharding.Sharding,
    read: Callable[[Region], NDArray[Any]],
    *,
    key_impl: str | None = None,
    words: int = 0,
) -> jax.Array:
    """Make an array from the boxes that `read` gives, reading each once.

    For PRNG keys, `shape` leaves out the last axis of their data, whose length is `words`.
    """
    shards = []
    for box in local_boxes(sharding, shape):
        data: Any
        if key_impl is None:
            data = read(box.region)
        else:
            data = jax.random.wrap_key_data(read((*box.region, slice(0, words))), impl=key_impl)
        shards += [jax.device_put(data, device) for device in box.devices]
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)
