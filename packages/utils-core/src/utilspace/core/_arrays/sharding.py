"""Arrays that are spread over devices or processes. Nothing here communicates."""

import math
import sys
from typing import Any

import numpy as np


class ShardedArrayError(TypeError, ValueError):
    """Some of an array's values are on other ranks. Callers catch either base class for that."""

    def at(self, leaf: str) -> "ShardedArrayError":
        """Return this error with the name of the leaf."""
        return ShardedArrayError(f"cannot use {leaf}: {self}")


def is_dtensor(x: object) -> bool:
    """Tell whether something is one of torch's distributed tensors."""
    for name in "torch.distributed.tensor", "torch.distributed._tensor":  # the latter in torch 2.4
        dtensor = getattr(sys.modules.get(name), "DTensor", None)
        if dtensor is not None:
            return isinstance(x, dtensor)
    return False


def is_whole_here(x: Any) -> bool:
    """Tell whether this rank has every value of an array. Only a sharded one can fail to."""
    if is_dtensor(x):
        mesh = x.device_mesh
        if mesh.get_coordinate() is None:
            return False
        return all(p.is_replicate() or mesh.size(axis) == 1 for axis, p in enumerate(x.placements))
    if _spans_processes(x):
        return sum(math.prod(part.shape) for part in local_parts(x)) == int(x.size)
    return True


def local_tensor(dtensor: Any) -> Any:
    """Return a DTensor's local tensor itself, outside autograd."""
    # A private attribute, but a save asks for thousands while the training loop waits.
    local = getattr(dtensor, "_local_tensor", None)
    if local is None:  # pragma: no cover (no release so far)
        with sys.modules["torch"].no_grad():
            local = dtensor.to_local()
    if hasattr(local, "wait"):  # the result of a collective that may still be running
        local = local.wait()
    return local


def local_parts(x: Any) -> list[Any]:
    """Return the distinct shards of an array that this rank has; any other array is its own."""
    if is_dtensor(x):
        return [local_tensor(x)]
    if _spans_processes(x):
        return list({str(shard.index): shard.data for shard in x.addressable_shards}.values())
    return [x]


def local_values(x: Any) -> Any:
    """Return a DTensor, or a JAX array over several processes, as an ordinary array of its kind.

    Anything else comes back as it is.

    Raises:
        ShardedArrayError: If other ranks have some of the values. It says what to do.
    """
    if not is_whole_here(x):
        raise ShardedArrayError(_advice(x))
    parts = local_parts(x)
    if len(parts) == 1:
        return parts[0]
    # Every process has all of it, but split over its devices.
    jax = sys.modules["jax"]
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = local_values(jax.random.key_data(x))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
    whole = np.empty(x.shape, x.dtype)
    for shard in x.addressable_shards:
        whole[shard.index] = np.asarray(shard.data)
    return jax.device_put(whole)


def describe_sharding(x: Any) -> str | None:
    """Say how an array, abstract or not, is spread over devices; None if it is on one."""
    if is_dtensor(x):
        placements = ", ".join(map(repr, x.placements))
        return f"{placements} on {'x'.join(map(str, x.device_mesh.shape))}"
    sharding = getattr(x, "sharding", None)
    if sharding is None:
        return None
    if hasattr(sharding, "mesh"):
        if not sharding.mesh.axis_names:
            return None
        axes = ", ".join(f"{name}={size}" for name, size in sharding.mesh.shape.items())
        return f"P({', '.join(map(repr, sharding.spec))}) on {axes}"
    if len(sharding.device_set) == 1:
        return None
    return f"shards of {sharding.shard_shape(x.shape)}"


def _spans_processes(x: Any) -> bool:
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(x, jax.Array) or isinstance(x, jax.core.Tracer):
        return False
    return not x.is_fully_addressable


def _advice(x: Any) -> str:
    if is_dtensor(x):
        kind, whole, part = "DTensor", "x.full_tensor()", "x.to_local()"
    else:
        kind, whole = "JAX array", "multihost_utils.process_allgather(x, tiled=True)"
        part = "x.addressable_shards"
    return (
        f"expected all values on this rank, found a {kind} sharded over several processes "
        f"({describe_sharding(x)}); gather it first with {whole} on every rank, or take this "
        f"rank's part with {part}"
    )
