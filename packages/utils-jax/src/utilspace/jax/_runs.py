"""`Checkpoints` over `jax.distributed`, with global arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from utilspace import core
from utilspace.core.backend import RunBackend, Shard

from ._checkpoints import CONVERTER
from ._distributed import all_gather
from ._runtime import process_count
from ._shards import local_boxes


class _JaxBackend(RunBackend):
    converter = CONVERTER

    def group(self) -> tuple[int, int]:
        if process_count() == 1:
            return 0, 1
        return jax.process_index(), process_count()

    def all_gather(self, data: bytes) -> Sequence[bytes]:
        return all_gather(data)

    def shards(self, array: Any) -> list[Shard] | None:
        if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
            return None
        if array.is_deleted() or _is_local(array):
            return None
        if getattr(getattr(array.sharding, "spec", None), "unreduced", None):
            raise ValueError("expected a sharded or replicated array, found an unreduced one")
        boxes = local_boxes(array.sharding, array.shape)
        if not boxes:  # this process is not in the mesh
            return [Shard((slice(0, 0),), np.empty(0, array.dtype), ())]
        on_device = {shard.device: shard.data for shard in array.addressable_shards}
        return [Shard(box.region, on_device[box.devices[0]], box.holders) for box in boxes]


def _is_local(array: jax.Array) -> bool:
    """Tell whether an array is this process's own, of which each of the others has one too."""
    if process_count() == 1:
        return len(array.sharding.device_set) == 1
    return array.is_fully_addressable


class Checkpoints(core.Checkpoints):
    """`utilspace.core.Checkpoints` for all processes of `jax.distributed`, or one process.

    Each process writes its own shards of global arrays. An array on its own devices alone is
    taken to be replicated, and written once. Arrays load with the shardings in `like`, for which
    the result of `jax.eval_shape` will do. A step may donate the state right after `save`.

    JAX has no global generator: keep your key in the tree.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> with Checkpoints("runs/a", keep=2) as run:
        ...     run.save(500, {"w": jnp.ones(2), "key": jax.random.key(0)})
        ...     done, state = run.resume({"w": jnp.zeros(2), "key": jax.random.key(1)})
        >>> done, state["w"]
        (500, Array([1., 1.], dtype=float32))
    """

    __module__ = "utilspace.jax"

    _backend = _JaxBackend()
