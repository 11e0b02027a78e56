"""JAX behind the protocol of adapters."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..._arrays.boxes import Box
from ..._arrays.extra_dtypes import KEY_PREFIX, StoredArray
from ..._arrays.sources import HostArray, Source, Stream
from ..._arrays.specs import ArraySpec
from ..._arrays.traits import Traits
from ..protocol import Array, ArrayInfo, Framework, Location, Shard, Stager
from ..restorer import Restorer
from . import building, nnx, sharding, staging
from .staging import data_of

_DEVICES_LISTED = 4


class _Jax(Framework):
    name = "jax"

    def to_numpy(self, array: jax.Array, *, briefly: bool = False) -> NDArray[Any]:
        with jax.transfer_guard("allow"):  # the caller has asked for this transfer
            return np.asarray(data_of(sharding.whole(array)))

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
        traits = Traits(getattr(array, "weak_type", False), (), sharding.offloaded_to(array))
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
        on_device = {shard.device: shard for shard in array.addressable_shards}
        shards = []
        for box, devices in sharding.local_boxes(array.sharding, array.shape).items():
            own = next(on_device[device] for device in devices if device in on_device)
            is_only = spans_all and len(sharding.processes_of(devices)) == 1
            shards.append(
                Shard(box.extended(spec.shape), own.data, None if is_only else own.replica_id)
            )
        return ArrayInfo(spec, traits, shards, (array.sharding, spec.shape))

    def source(self, data: jax.Array, spec: ArraySpec) -> Source:
        data = data_of(data)
        if staging.is_on_host(data):
            return HostArray(spec, np.asarray(data))
        return Stream(spec, partial(staging.blocks, data, spec))

    def checksums(self, shards: Sequence[jax.Array], specs: Sequence[ArraySpec]) -> list[int]:
        shards = list(map(data_of, shards))
        is_near = [staging.is_on_host(x) or bool(sharding.offloaded_to(x)) for x in shards]
        far = iter(
            staging.checksums([x for x, near in zip(shards, is_near, strict=True) if not near])
        )
        rows = zip(shards, specs, is_near, strict=True)
        return [self.source(x, spec).checksum() if near else next(far) for x, spec, near in rows]

    def stager(self) -> Stager:
        return staging.JaxStager()

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        return building.boxes_for(spec, like)

    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        return building.build(pieces, traits, like)

    def restorer(self, node: object) -> Restorer | None:
        return nnx.restorer_of(node)

    def name_of(self, value: object) -> tuple[str, str] | None:
        return ("device", _device_name(value)) if isinstance(value, jax.Device) else None

    def named(self, noun: str, name: str) -> object:
        try:
            devices = jax.devices(name.partition(":")[0])
        except RuntimeError:
            return None
        return {_device_name(device): device for device in devices}.get(name)


ADAPTER = _Jax()


def _device_name(device: Any) -> str:
    return f"{device.platform}:{device.id}"
