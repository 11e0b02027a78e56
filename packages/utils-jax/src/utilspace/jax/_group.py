"""The processes of `jax.distributed`, as core needs them."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from utilspace.core.backend import Group

from ._runtime import process_count, use_mesh


class JaxGroup(Group):
    """All processes, or a lone one, for which no backend is started."""

    def __init__(self) -> None:
        self.size = process_count()
        self.rank = jax.process_index() if self.size > 1 else 0

    def all_gather(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes, which are of one length."""
        rows = multihost_utils.process_allgather(np.frombuffer(data, np.uint8))
        return [row.tobytes() for row in rows]

    def any(self, flag: bool) -> bool:
        """Tell whether the flag of any rank is true."""
        return _any_process()(flag)


@functools.cache
def _any_process() -> Callable[[bool], bool]:
    """Compile the collective once; `process_allgather` rebuilds its mesh on every call."""
    mesh = Mesh(np.array(jax.devices()), ("devices",))
    split = NamedSharding(mesh, PartitionSpec("devices"))  # type: ignore[no-untyped-call, unused-ignore]
    whole = NamedSharding(mesh, PartitionSpec())  # type: ignore[no-untyped-call, unused-ignore]
    reduce = jax.jit(jax.numpy.max, out_shardings=whole)

    def local_flags(flag: bool) -> jax.Array:
        return jax.make_array_from_callback((mesh.size,), split, lambda _: np.full(1, flag, "i4"))

    inputs = {False: local_flags(False), True: local_flags(True)}

    def any_process(flag: bool) -> bool:
        with use_mesh(mesh):
            answer = reduce(inputs[flag])
        return bool(answer.addressable_data(0))

    return any_process
