"""Choosing a device, and moving trees of tensors to it."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from utilspace.core.backend import map_leaves, move_objects

T = TypeVar("T")

_CPU_BACKENDS = ("gloo", "mpi")  # they accept CUDA tensors too, but are chosen for CPU jobs


def get_default_device() -> torch.device:
    """Return the kind of device to compute on, as a device without an index.

    In a process group, that is one for which the group has a backend: `cuda` for nccl, `xpu` for
    xccl, `cpu` for gloo and mpi, and whatever a configuration such as "cuda:gloo" names.
    Otherwise it is the first available of `cuda`, `mps` and `cpu`. The answer is worked out on
    each call.

    Raises:
        NotImplementedError: If the process group's backend names no device.

    Examples:
        >>> get_default_device().type in ("cuda", "mps", "cpu")
        True
    """
    if dist.is_available() and dist.is_initialized():
        return _group_device()
    if torch.cuda.is_available():
        return torch.device("cuda")
    if torch.backends.mps.is_available():
        return torch.device("mps")
    return torch.device("cpu")


def group_backends() -> dict[str, str]:
    """Return the default group's backend for each device type, from "cpu:gloo,cuda:nccl"."""
    pairs = [pair.partition(":") for pair in str(dist.get_backend_config()).split(",")]
    return {device: backend for device, colon, backend in pairs if colon}


def _group_device() -> torch.device:
    backends = group_backends()
    if not backends:
        raise NotImplementedError(f"expected a backend with a device, found {dist.get_backend()!r}")
    if "cpu" not in backends:
        return torch.device(next(iter(backends)))
    chosen_by_torch = dist.get_backend() == "undefined"
    for device, backend in backends.items():
        if device == "cpu" or backend in _CPU_BACKENDS:
            continue
        # torch also lists devices that are absent, by default and for backends such as ucc.
        is_deliberate = backend != backends["cpu"] and not chosen_by_torch
        if is_deliberate or _is_available(device):
            return torch.device(device)
    return torch.device("cpu")


def _is_available(device_type: str) -> bool:
    module = getattr(torch, device_type, None)
    return module is not None and bool(module.is_available())


def move_to_device(
    o: T, device: torch.device | str, non_blocking: bool | None = None, *, objects: bool = False
) -> T:
    """Return a tensor, or a tree of them, on another device.

    Containers are rebuilt as `tree_map` does it, with their type, order and attributes; `o` is
    left alone. A tensor that is already there comes back itself, as does everything that is no
    tensor, modules and NumPy arrays included. A `PackedSequence` is moved by its own `to`.

    Args:
        o: A tensor, or any nest of mappings, lists, tuples, deques and dataclasses.
        device: A device, or its name: "cpu", "cuda", "cuda:1".
        non_blocking: Whether to return before the copies are done. By default only copies to
            `cpu` and `mps` are waited for, since there an unfinished one could be read.
        objects: Also move anything else that has a `to` method, such as a graph batch or a KV
            cache, by calling that. Some of these, modules for one, move in place.

    Examples:
        >>> import torch
        >>> move_to_device({"ids": [torch.zeros(2)], "split": "dev"}, "meta")
        {'ids': [tensor(..., device='meta', size=(2,))], 'split': 'dev'}
    """
    target = torch.device(device)
    to_cpu = target.type == "cpu"
    if non_blocking is None:
        non_blocking = target.type not in ("cpu", "mps")

    def move(leaf: Any) -> object:
        if isinstance(leaf, Tensor):
            # This check is much cheaper than a `to` that has nothing to do.
            if (to_cpu and leaf.is_cpu) or leaf.device == target:
                return leaf
        elif not isinstance(leaf, PackedSequence):
            return leaf
        return leaf.to(target, non_blocking=non_blocking)

    if objects:
        return move_objects(o, target, non_blocking, move)
    moved: T = map_leaves(move, o, is_leaf=_stays_whole)
    return moved


def _stays_whole(node: object) -> bool:
    """Keep the walk out of `PackedSequence`, a namedtuple, and of modules that are dataclasses."""
    return isinstance(node, (PackedSequence, torch.nn.Module))
