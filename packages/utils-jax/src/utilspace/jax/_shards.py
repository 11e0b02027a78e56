"""Which boxes of a JAX array this process holds. Nothing here communicates."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

Region = tuple[slice, ...]


class LocalBox(NamedTuple):
    """A box of an array that some devices of this process hold."""

    region: Region
    devices: list[Any]
    holders: tuple[int, ...] | None
    """The processes that have it, in order; None if the mesh is not that of all processes."""


@functools.lru_cache(maxsize=1024)
def local_boxes(sharding: jax.sharding.Sharding, shape: tuple[int, ...]) -> list[LocalBox]:
    """Return the distinct boxes that this process holds."""
    devices_by_bounds: dict[tuple[tuple[int, int], ...], list[Any]] = {}
    for device, index in sharding.devices_indices_map(shape).items():
        bounds = tuple(part.indices(length)[:2] for part, length in zip(index, shape, strict=True))
        devices_by_bounds.setdefault(bounds, []).append(device)
    spans_all = len(_processes(sharding.device_set)) == jax.process_count()
    boxes = []
    for bounds, devices in devices_by_bounds.items():
        local = [device for device in devices if device in sharding.addressable_devices]
        if local:
            region = tuple(slice(start, stop) for start, stop in bounds)
            holders = None
            if spans_all:
                holders = _processes(devices)
            boxes.append(LocalBox(region, local, holders))
    return boxes


def local_regions(sharding: jax.sharding.Sharding, shape: tuple[int, ...]) -> list[Region]:
    """Return the distinct regions that this process holds."""
    return [box.region for box in local_boxes(sharding, shape)]


def _processes(devices: Iterable[Any]) -> tuple[int, ...]:
    return tuple(sorted({device.process_index for device in devices}))
