"""Choosing a device, and moving trees of arrays to it."""

import os
import re
import warnings
import zlib
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax.sharding import Sharding
from numpy.typing import NDArray

from utilspace.core.backend import map_leaves, move_objects

from ._group import JaxGroup
from ._runtime import backend_is_started, use_mesh

T = TypeVar("T")
Device: TypeAlias = Any  # `jax.Device` is compiled, and has no type that checkers can use


def disable_gpu() -> None:
    """Keep JAX on the CPU, in this process and in those that it starts.

    It overwrites `CUDA_VISIBLE_DEVICES`, `JAX_PLATFORMS` and JAX's own option. JAX may be imported
    already, but must not have computed or listed its devices yet: a GPU that is in use stays in
    use, with a `RuntimeWarning`.
    """
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call, unused-ignore]
    if not backend_is_started():
        return
    backend = jax.default_backend()
    if backend != "cpu":
        message = f"JAX already runs on the {backend}; call disable_gpu() before it first computes"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def get_default_device() -> Device:
    """Return the `jax.Device` on which this process makes new arrays.

    That is the one chosen by `jax.default_device`, or else the first local device of the best
    backend. It starts that backend, so call `jax.distributed.initialize` first.

    Examples:
        >>> import jax.numpy as jnp
        >>> jnp.zeros(2).devices() == {get_default_device()}
        True
    """
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined, unused-ignore]
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def move_to_device(
    o: T,
    device: Device | Sharding | str,
    non_blocking: bool | None = None,
    *,
    objects: bool = False,
) -> T:
    """Return an array, or a tree of them, on another device.

    Containers and registered pytrees are rebuilt as `tree_map` does it, with their type and
    order; `o` is left alone. An array that is already there comes back itself, as does
    everything that is no JAX array. No JAX array changes its dtype.

    A `Sharding` also places NumPy arrays of numbers. They get JAX's dtypes, so without x64 they
    are narrowed to 32 bits.

    Args:
        o: An array, or any tree. Arrays may be replicated over processes.
        device: A `jax.Device`, a `Sharding`, or a name: "cpu", "gpu" (or "cuda"), "tpu", or with
            the index among this process's devices, "gpu:1". Without an index it is the default
            device, if that is of this kind, and otherwise the first. For a sharding that spans
            processes, all of them must call this with the same values.
        non_blocking: Whether to return before the copies are done. By default true, unless
            the target is a CPU.
        objects: Also move anything else that has a `to` method, by calling that.

    Raises:
        RuntimeError: If there is no such device here.
        TypeError: If `device` is not a device, a sharding or a string.
        ValueError: If this process holds only part of an array that is to go to one device, the
            processes give different values for one sharded array, or NumPy's integers do not fit
            JAX's.

    Examples:
        >>> import jax.numpy as jnp
        >>> batch = move_to_device({"ids": [jnp.zeros(2)], "split": "dev"}, "cpu")
        >>> batch["ids"][0].device.platform, batch["split"]
        ('cpu', 'dev')
    """
    target = _named_device(device) if isinstance(device, str) else device
    devices: set[Any]
    if isinstance(target, Sharding):
        devices = target.device_set
    elif isinstance(target, jax.Device):
        devices = {target}
    else:
        raise TypeError(
            f"expected a jax.Device, a Sharding or a name like 'gpu:0', found {device!r}"
        )
    if non_blocking is None:
        non_blocking = all(each.platform != "cpu" for each in devices)
    copies = []

    def move(leaf: object) -> object:
        if isinstance(leaf, jax.core.Tracer):
            return jax.device_put(leaf, target)
        if isinstance(leaf, jax.Array) and not _is_on(leaf, target):
            copies.append(_put(leaf, target, devices))
        elif isinstance(target, Sharding) and isinstance(leaf, np.ndarray) and _has_numbers(leaf):
            copies.append(_put_numpy(leaf, target))
        else:
            return leaf
        return copies[-1]

    moved: T = move_objects(o, target, non_blocking, move) if objects else map_leaves(move, o)
    if not non_blocking:
        jax.block_until_ready(copies)  # type: ignore[no-untyped-call, unused-ignore]
    return moved


def _is_on(array: jax.Array, target: Device | Sharding) -> bool:
    if isinstance(target, Sharding):
        return bool(array.sharding == target)
    return array.devices() == {target}


def _put(array: jax.Array, target: Device | Sharding, devices: set[Device]) -> jax.Array:
    """Do what `device_put` does, also between one process's devices and those of all."""
    if not array.is_fully_addressable and array.devices() != devices:
        if not array.is_fully_replicated:
            raise ValueError(
                f"expected an array that this process holds whole, found one of shape "
                f"{array.shape} that is split over processes; first move it to a replicated "
                "sharding of the same mesh"
            )
        array = array.addressable_data(0)
    if (
        array.is_fully_addressable
        and isinstance(target, Sharding)
        and not target.is_fully_addressable
    ):
        with use_mesh(None):
            is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
            _check_same_in_all_processes(jax.random.key_data(array) if is_key else array)
            return _spread(array, target)
    moved: jax.Array = jax.device_put(array, target)
    return moved


def _put_numpy(array: NDArray[Any], target: Sharding) -> jax.Array:
    if np.any(getattr(array, "mask", False)):
        raise ValueError("expected no masked values, which JAX lacks; replace them with filled(0)")
    if not target.is_fully_addressable:
        _check_same_in_all_processes(array)
    # Always a copy: JAX may adopt the memory, and a loader may reuse its buffer.
    values = np.array(array, jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("=")))
    if array.dtype.kind in "iu" and values.dtype != array.dtype and (values != array).any():
        raise ValueError(
            f"expected integers that fit {values.dtype}, found some from {array.min()} to "
            f"{array.max()} in an array of shape {array.shape}; enable jax_enable_x64, or keep "
            "that array out of the tree"
        )
    moved: jax.Array = (jax.device_put if target.is_fully_addressable else _spread)(values, target)
    return moved


def _has_numbers(array: NDArray[Any]) -> bool:
    is_extra_dtype = array.dtype.kind == "V" and jax.numpy.issubdtype(array.dtype, np.number)
    return array.dtype.kind in "biufc" or is_extra_dtype


def _spread(array: jax.Array | NDArray[Any], target: Sharding) -> jax.Array:
    # `device_put` refuses committed arrays here, and its own check trips on NaN and keys.
    return jax.make_array_from_callback(array.shape, target, array.__getitem__)


def _check_same_in_all_processes(array: jax.Array | NDArray[Any]) -> None:
    values = np.asarray(jax.device_get(array))
    checksum = zlib.crc32(values.tobytes(), zlib.crc32(f"{values.shape}{values.dtype}".encode()))
    if len(set(JaxGroup().all_gather(checksum.to_bytes(4)))) > 1:
        raise ValueError(
            f"expected the same values in every process, found different arrays of shape "
            f"{array.shape}; join local parts with jax.make_array_from_process_local_data"
        )


def _named_device(name: str) -> Device:
    match = re.fullmatch(r"(\w+)(?::([0-9]+))?", name)
    if not match:
        raise RuntimeError(f"expected a device name like 'cpu' or 'gpu:0', found {name!r}")
    platform, index = match.groups()
    devices = jax.local_devices(backend=platform)
    if index is None:
        default = get_default_device()
        return default if default in devices else devices[0]
    if int(index) >= len(devices):
        raise RuntimeError(f"there is no device {name!r}: this process has only {len(devices)}")
    return devices[int(index)]
