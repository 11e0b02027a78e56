"""Arrays of which several ranks hold one value, and which a total must count once."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._frameworks.conversion import as_numpy
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array


class GlobalTotal(np.ndarray[Any, Any]):
    """A total that outgrew a global JAX array. Like that, it is one value for all processes."""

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
    if mesh is None:
        return values
    total = values.view(GlobalTotal)
    total.mesh = mesh
    return total
