"""Bringing JAX arrays into host memory for a save, and checksums that are made on the device."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ..._arrays.sources import Blocks, split_into_blocks
from ..._arrays.specs import ArraySpec
from ..protocol import HostValues, Stager
from .sharding import is_key, offloaded_to

_BATCH_BYTES = 128 << 20  # fetched at once without a snapshot


class JaxStager(Stager):
    """JAX never changes an array, so its own host copy serves. On the CPU that is a view."""

    def copy_out(self, arrays: Sequence[jax.Array], specs: Sequence[ArraySpec]) -> HostValues:
        """Start all transfers, and then wait for them."""
        values = _fetch(arrays, specs)
        return lambda: values

    def stream(self, arrays: Sequence[jax.Array], specs: Sequence[ArraySpec]) -> HostValues:
        """Do so for a few arrays at a time."""

        def values() -> Iterator[NDArray[Any]]:
            start = size = 0
            for stop, spec in enumerate(specs, 1):
                size += spec.nbytes
                if size >= _BATCH_BYTES or stop == len(specs):
                    yield from _fetch(arrays[start:stop], specs[start:stop])
                    start, size = stop, 0
                    gc.collect(0)  # JAX frees host copies at the next collection

        return values


def data_of(array: jax.Array) -> jax.Array:
    """Return the data of PRNG keys, and any other array as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def is_on_host(array: jax.Array) -> bool:
    """Tell whether NumPy can view an array. While it does, JAX does not reuse a donated buffer."""
    device, *others = array.devices()
    is_packed = array.itemsize == 1  # as int4 is
    return device.platform == "cpu" and not (others or is_packed or offloaded_to(array))


def blocks(array: jax.Array, spec: ArraySpec) -> Blocks:
    """Yield the values of an array from a host copy that is freed afterwards."""
    # A view that waits to be written would keep the whole host copy alive.
    yield from map(np.copy, split_into_blocks(_fetch([array], [spec])[0]))
    gc.collect(0)


def checksums(arrays: Sequence[jax.Array]) -> list[int]:
    """Return a checksum of each array. Only a few bytes leave its device."""
    with own_settings():
        sums = jax.device_get([_checksum(array) for array in arrays])
    return [int(first) << 30 ^ int(second) for first, second in sums]


@contextmanager
def own_settings() -> Iterator[None]:
    """Set aside what the caller has set for its own computations."""
    with ExitStack() as stack:
        for setting in jax.disable_jit, jax.debug_nans, jax.debug_infs:
            stack.enter_context(setting(False))
        stack.enter_context(jax.transfer_guard("allow"))
        if hasattr(jax, "set_mesh"):
            stack.enter_context(jax.set_mesh(None))
        yield


def _fetch(arrays: Sequence[jax.Array], specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
    with jax.transfer_guard("allow"):
        aliases = [_started(data_of(array)) for array in arrays]
        # NumPy would view `pinned_host` memory, and a GPU refuses to donate what is being viewed.
        values = [np.asarray(x).copy() if offloaded_to(x) else np.asarray(x) for x in aliases]
    return [x.view(spec.dtype) for x, spec in zip(values, specs, strict=True)]


def _started(array: jax.Array) -> jax.Array:
    """Start the transfer of a throwaway alias, since an array caches its host copy for good."""
    if is_on_host(array):
        return array
    shards = [jax.device_put(shard.data, shard.data.sharding) for shard in array.addressable_shards]
    alias = jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
    alias.copy_to_host_async()
    return alias


@jax.jit
def _checksum(array: jax.Array) -> jax.Array:
    """Mix each word with its place in two ways, and add those up. JAX may have no 64 bits."""
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    if array.dtype.itemsize == 1:  # float32 holds every value of these
        array = array.astype(jnp.float32)
    bits = jax.lax.bitcast_convert_type(array, "uint16" if array.dtype.itemsize == 2 else "uint32")
    words = bits.reshape(-1).astype(jnp.uint32)
    places = jnp.arange(words.size, dtype=jnp.uint32)
    sums = []
    for step in np.array([0x9E3779B1, 0x7FEB352D], np.uint32):
        mixed = words ^ places * step
        for factor in np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32):  # MurmurHash3's
            mixed = (mixed ^ mixed >> 16) * factor
        sums.append((mixed ^ mixed >> 16).sum(dtype=jnp.uint32))
    return jnp.stack(sums)
