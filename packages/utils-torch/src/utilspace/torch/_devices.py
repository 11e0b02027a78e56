"""Choosing a device, and moving trees of tensors to it."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from utilspace.core.backend import map_leaves

T = TypeVar("T")


def get_default_device() -> torch.device:
    """Return the kind of device to compute on, as a device without an index.

    In a process group, that is the one which the group communicates on: `cuda` for nccl, `cpu`
    for gloo and mpi. Otherwise it is the first available of `cuda`, `mps` and `cpu`. The
    answer is worked out on each call.

    Raises:
        NotImplementedError: If the process group has another backend.

    Examples:
        >>> get_default_device().type in ("cuda", "mps", "cpu")
        True
    """
    if not (dist.is_available() and dist.is_initialized()):
        if torch.cuda.is_available():
            return torch.device("cuda")
        if torch.backends.mps.is_available():
            return torch.device("mps")
        return torch.device("cpu")
    backend = str(dist.get_backend())
    if backend == "undefined":  # none was asked for, so torch picks one by device
        backend = "gloo"
        if torch.cuda.is_available() and dist.is_nccl_available():
            backend = "nccl"
    if "nccl" in backend:
        return torch.device("cuda")
    if "gloo" in backend or "mpi" in backend:
        return torch.device("cpu")
    raise NotImplementedError(f"expected the backend nccl, gloo or mpi, found {backend!r}")


def move_to_device(o: T, device: torch.device | str, non_blocking: bool | None = None) -> T:
    """Return a tensor, or a tree of them, on another device.

    Containers are rebuilt as `tree_map` does it, with their type, order and attributes; `o` is
    left alone. A tensor that is already there comes back itself, as does everything that is no
    tensor, modules and NumPy arrays included. A `PackedSequence` is moved by its own `to`.

    Args:
        o: A tensor, or any nest of mappings, lists, tuples, deques and dataclasses.
        device: A device, or its name: "cpu", "cuda", "cuda:1".
        non_blocking: Whether to return before the copies are done. By default only copies to
            `cpu` and `mps` are waited for, since there an unfinished one could be read.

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
            # Asking is much cheaper than a `to` that finds nothing to do.
            if (to_cpu and leaf.is_cpu) or leaf.device == target:
                return leaf
        elif not isinstance(leaf, PackedSequence):
            return leaf
        return leaf.to(target, non_blocking=non_blocking)

    moved: T = map_leaves(move, o, is_leaf=_stays_whole)
    return moved


def _stays_whole(node: object) -> bool:
    """Keep the walk out of `PackedSequence`, a namedtuple, and of modules that are dataclasses."""
    return isinstance(node, (PackedSequence, torch.nn.Module))
