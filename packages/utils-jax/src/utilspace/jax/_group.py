"""The processes of `jax.distributed`, as core needs them."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from utilspace.core.backend import Group

from ._runtime import process_count, use_mesh

_Combine = Callable[[jax.Array], jax.Array]


class JaxGroup(Group):
    """All processes, or a lone one, for which no backend is started."""

    def __init__(self) -> None:
        self.size = process_count()
        self.rank = jax.process_index() if self.size > 1 else 0

    def all_gather(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes, which are of one length."""
        return [row.tobytes() for row in self._exchange(data, _all_rows)]

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's bytes. Every rank passes bytes of that length."""
        return self._exchange(bytes(len(data)) if self.rank else data, _maximum).tobytes()

    def any(self, flag: bool) -> bool:
        """Tell whether the flag of any rank is true."""
        return bool(self._exchange(bytes([flag]), _maximum).item())

    def _exchange(self, data: bytes, combine: _Combine) -> NDArray[np.uint8]:
        """Return `combine` of the matrix that has a row of bytes from each process."""
        if self.size == 1:
            return np.frombuffer(data, np.uint8)[None]
        # Few distinct lengths, since JAX compiles for each. Whole words suit every accelerator.
        room = max(4, 1 << (len(data) - 1).bit_length())
        row = np.frombuffer(data.ljust(room, b"\0"), np.uint32)[None]
        by_process = _sharding("processes")
        # The caller's mesh and transfer guard are meant for the caller's arrays.
        with use_mesh(_mesh()), jax.transfer_guard("allow"):
            rows = jax.make_array_from_callback((self.size, row.size), by_process, lambda _: row)
            result = np.asarray(_compiled(combine)(rows).addressable_data(0))
        return result.view(np.uint8)[:, : len(data)]


def _all_rows(rows: jax.Array) -> jax.Array:
    return rows


def _maximum(rows: jax.Array) -> jax.Array:
    return rows.max(axis=0, keepdims=True)


@functools.cache
def _compiled(combine: _Combine) -> _Combine:
    return jax.jit(combine, out_shardings=_sharding())


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(_mesh(), PartitionSpec(*axes))  # type: ignore[no-untyped-call, unused-ignore]


@functools.cache
def _mesh() -> Mesh:
    """Return a row of devices for each process. `jax.devices()` need not list them by process."""
    rows = [jax.local_devices(process) for process in range(jax.process_count())]
    width = min(map(len, rows))
    return Mesh(np.array([row[:width] for row in rows]), ("processes", "local"))
