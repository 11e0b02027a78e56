"""Arrays of which several ranks hold one value, and which a total must count once."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._frameworks.conversion import as_numpy
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array

MIXED = -1
"""Stands for the mesh of a sum of a global value and a rank's own, which cannot be reduced."""


class GlobalTotal(np.ndarray[Any, Any]):
    """A total that was a global array, and is still one value for all ranks of its mesh.

    It has outgrown JAX's integers, or was loaded where nothing showed how to place it.
    """

    mesh: int | None

    def __array_finalize__(self, source: object) -> None:
        self.mesh = getattr(source, "mesh", None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)  # a pickle must name no private class


def mesh_of(x: Array) -> int | None:
    """Identify the ranks that share a DTensor or a global JAX array, by the lowest of them.

    For anything that is this rank's own, return None.
    """
    if isinstance(x, GlobalTotal):
        return x.mesh
    if hasattr(x, "_is_mixed_total"):
        return MIXED
    kind = array_kind(x)
    if kind == "torch" and hasattr(x, "device_mesh"):
        return int(x.device_mesh.mesh.min())
    if kind == "jax" and not is_traced(x) and not x.is_fully_addressable:
        return int(min(device.process_index for device in x.sharding.device_set))
    return None


def is_traced(x: Array) -> bool:
    """Tell whether JAX is tracing an array, so that it has no values."""
    return array_kind(x) == "jax" and isinstance(x, sys.modules["jax"].core.Tracer)


def leave_jax(integers: Array) -> NDArray[np.int64]:
    """Return JAX's or NumPy's integers in NumPy's 64 bits, and as one value if they were."""
    with sys.modules["jax"].transfer_guard("allow"):
        values = as_numpy(integers).astype(np.int64)
    mesh = mesh_of(integers)
    return values if mesh is None else as_global(values, mesh)


def as_global(x: Array, mesh: int) -> Array:
    """Return an array as one value for the ranks of a mesh, unless it is one already."""
    if mesh_of(x) is not None:
        return _as_mixed(x) if mesh == MIXED else x
    total = as_numpy(x).view(GlobalTotal)
    total.mesh = mesh
    return total


def note_mixture(result: Array, a: Array, b: Array, is_sum: bool) -> Array:
    """Return the result of an operation, marked if it holds terms of different meshes.

    Such a sum is right on its rank, so only `all_reduce` refuses it. A zero belongs to any mesh.
    """
    meshes = mesh_of(a), mesh_of(b)
    if MIXED in meshes:
        return _as_mixed(result)
    if not is_sum or meshes[0] == meshes[1] or is_traced(result):
        return result
    own = [x for x, mesh in zip((a, b), meshes, strict=True) if mesh is None]
    return result if own and not as_numpy(own[0]).any() else _as_mixed(result)


def _as_mixed(x: Array) -> Array:
    if isinstance(x, GlobalTotal):
        x.mesh = MIXED
    elif array_kind(x) in ("torch", "jax") and not is_traced(x):
        x._is_mixed_total = True  # on the array, so that it survives being taken out of its dict
    return x


def ready_for(x: Array, partner: Array) -> Array:
    """Return an operand, but a `GlobalTotal` beside a tensor as one: torch takes no NumPy array."""
    if not isinstance(x, GlobalTotal) or array_kind(partner) != "torch":
        return x
    values = sys.modules["torch"].tensor(np.asarray(x), device=partner.device)
    if not hasattr(partner, "device_mesh"):
        return values
    return type(partner).from_local(values, partner.device_mesh, run_check=False)
