"""Choosing a device, and moving trees of arrays to it."""

import os
import re
import warnings
from typing import Any, TypeAlias, TypeVar

import jax

from utilspace.core.backend import map_leaves

from ._runtime import backend_is_started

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


def move_to_device(o: T, device: Device | str, non_blocking: bool | None = None) -> T:
    """Return an array, or a tree of them, on another device.

    Containers and registered pytrees are rebuilt as `tree_map` does it, with their type and
    order; `o` is left alone. An array that is already there comes back itself, as does
    everything that is no JAX array, NumPy arrays included. No dtype changes.

    Args:
        o: An array, or any tree.
        device: A `jax.Device`, or a name: "cpu", "gpu" (or "cuda"), "tpu", or with the index
            among this process's devices, "gpu:1". Without an index it is the default device,
            if that is of this kind, and otherwise the first.
        non_blocking: Whether to return before the copies are done. By default true, unless
            the target is a CPU.

    Raises:
        RuntimeError: If there is no such device here.
        TypeError: If `device` is neither a device nor a string.

    Examples:
        >>> import jax.numpy as jnp
        >>> batch = move_to_device({"ids": [jnp.zeros(2)], "split": "dev"}, "cpu")
        >>> batch["ids"][0].device.platform, batch["split"]
        ('cpu', 'dev')
    """
    target = device
    if isinstance(device, str):
        target = _named_device(device)
    if not isinstance(target, jax.Device):
        raise TypeError(f"expected a jax.Device or a name like 'gpu:0', found {device!r}")
    copies = []

    def move(leaf: object) -> object:
        if isinstance(leaf, jax.core.Tracer):
            return jax.device_put(leaf, target)
        if not isinstance(leaf, jax.Array) or leaf.devices() == {target}:
            return leaf
        copies.append(jax.device_put(leaf, target))
        return copies[-1]

    moved: T = map_leaves(move, o)
    if non_blocking is None:
        non_blocking = target.platform != "cpu"
    if not non_blocking:
        jax.block_until_ready(copies)  # type: ignore[no-untyped-call, unused-ignore]
    return moved


def _named_device(name: str) -> Device:
    match = re.fullmatch(r"(\w+)(?::([0-9]+))?", name)
    if not match:
        raise RuntimeError(f"expected a device name like 'cpu' or 'gpu:0', found {name!r}")
    platform, index = match.groups()
    devices = jax.local_devices(backend=platform)
    if index is None:
        default = get_default_device()
        if default in devices:
            return default
        return devices[0]
    if int(index) >= len(devices):
        raise RuntimeError(f"there is no device {name!r}: this process has only {len(devices)}")
    return devices[int(index)]
