"""JAX behind the protocol of adapters."""

import gc
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import KEY_PREFIX, StoredArray
from ..._arrays.memory import Arena
from ..._arrays.sources import Blocks, HostArray, Source, Stream, split_into_blocks
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import Traits
from ..protocol import Array, ArrayInfo, Framework, Location, Shard, Stager
from . import building, sharding

_DEVICES_LISTED = 4


class _Jax(Framework):
    name = "jax"

    def to_numpy(self, array: jax.Array, *, briefly: bool = False) -> NDArray[Any]:
        return np.asarray(_data(sharding.whole(array)))

    def locate(self, array: Array) -> Location | None:
        if isinstance(array, jax.ShapeDtypeStruct | jax.core.ShapedArray | jax.core.Tracer):
            return Location(None, sharding.describe(array))
        if not isinstance(array, jax.Array):
            return None
        devices: list[Any] = sorted(array.sharding.device_set, key=attrgetter("id"))
        many = f"{len(devices)} x {devices[0].platform}"
        names = many if len(devices) > _DEVICES_LISTED else ",".join(map(_device_name, devices))
        return Location(names, sharding.describe(array))

    def tie(self, array: jax.Array) -> Hashable:
        return id(array)

    def whole(self, array: jax.Array) -> Array:
        return sharding.whole(array)

    def local_parts(self, array: jax.Array) -> list[jax.Array]:
        return sharding.local_parts(array)

    def when_computed(self, array: Array, action: Callable[[Array], None]) -> bool:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree_util.tree_leaves(array))
        if is_traced:
            jax.debug.callback(action, array)
        return is_traced

    def describe(self, array: jax.Array) -> ArrayInfo:
        if isinstance(array, jax.core.Tracer) or array.is_deleted():
            raise ValueError(
                "expected an array with values, found a traced, deleted or donated one"
            )
        traits = Traits(weak=getattr(array, "weak_type", False))
        if sharding.is_key(array):
            name = f"{KEY_PREFIX}{jax.random.key_impl(array)}"
            spec = ArraySpec.named(jax.eval_shape(jax.random.key_data, array).shape, name)
        else:
            spec = ArraySpec.of_dtype(array.shape, array.dtype)
        if sharding.is_local(array):
            return ArrayInfo(spec, traits, [Shard(Box.whole(spec.shape), array)])
        if getattr(getattr(array.sharding, "spec", None), "unreduced", None):
            raise ValueError("expected a sharded or replicated array, found an unreduced one")
        spans_all = len(sharding.processes_of(array.sharding.device_set)) == jax.process_count()
        on_device = {shard.device: shard.data for shard in array.addressable_shards}
        shards = []
        for box, devices in sharding.local_boxes(array.sharding, array.shape).items():
            data = next(on_device[device] for device in devices if device in on_device)
            holders = sharding.processes_of(devices) if spans_all else None
            shards.append(Shard(box.extended(spec.shape), data, holders))
        return ArrayInfo(spec, traits, shards, (array.sharding, spec.shape))

    def source(self, data: jax.Array, spec: ArraySpec) -> Source:
        data = _data(data)
        device, *others = data.devices()
        if device.platform == "cpu" and not others and data.itemsize > 1:  # int4 is packed
            # While a NumPy view exists, JAX does not reuse the buffer of a donated array.
            return HostArray(spec, np.asarray(data))
        return Stream(spec, partial(_blocks, data))

    def stager(self) -> Stager:
        return _Stager()

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        return building.boxes_for(spec, like)

    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        return building.build(pieces, traits, like)

    def name_of(self, value: object) -> tuple[str, str] | None:
        return ("device", _device_name(value)) if isinstance(value, jax.Device) else None

    def named(self, noun: str, name: str) -> object:
        try:
            devices = jax.devices(name.partition(":")[0])
        except RuntimeError:
            return None
        return {_device_name(device): device for device in devices}.get(name)


ADAPTER = _Jax()


class _Stager(Stager):
    """JAX never changes an array, so one in host memory needs no copy."""

    def __init__(self) -> None:
        self._arena = Arena()

    def copy_out(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        sources = list(map(ADAPTER.source, arrays, specs))
        views = [source.view() for source in sources]
        remote = [source for source, view in zip(sources, views, strict=True) if view is None]
        copies = self._arena.lay_out([source.spec for source in remote])
        for source, copy in zip(remote, copies, strict=True):
            source.copy_into(copy)
        in_turn = iter(copies)
        return [next(in_turn) if view is None else view for view in views]


def _data(array: jax.Array) -> jax.Array:
    return jax.random.key_data(array) if sharding.is_key(array) else array


def _device_name(device: Any) -> str:
    return f"{device.platform}:{device.id}"


def _blocks(array: Any) -> Blocks:
    # A JAX array caches its host copy for good, so copy from a throwaway alias of its buffers.
    shards = [jax.device_put(shard.data, shard.data.sharding) for shard in array.addressable_shards]
    alias = jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
    # A view that waits to be written would keep the whole host copy alive.
    yield from map(np.copy, split_into_blocks(np.asarray(alias)))
    del alias, shards
    gc.collect(0)  # JAX frees host copies at the next collection
