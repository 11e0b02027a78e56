"""The accelerators that tensors are on: finding them, waiting for them, checksums made there."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

_WORDS_AT_ONCE = 1 << 20  # which bounds the temporaries on the device


def is_on_accelerator(tensor: Tensor) -> bool:
    """Tell whether a tensor has values, outside the host's memory."""
    return not (tensor.is_cpu or tensor.is_meta)


def devices_of(arrays: Iterable[object]) -> Iterator[torch.device]:
    """Yield the accelerator of each tensor that is on one."""
    return (x.device for x in arrays if isinstance(x, Tensor) and is_on_accelerator(x))


def own_accelerator(arrays: Iterable[object]) -> torch.device | None:
    """Return this rank's accelerator, if there is one. The arrays of its tree may tell which."""
    used = set(devices_of(arrays))
    kind = min(device.type for device in used) if used else _available_kind()
    return None if kind is None else torch.device(kind, own_index(kind, used))


def own_index(kind: str, used: Iterable[torch.device]) -> int:
    """Return the index of the device that a rank has chosen, unless its tree is on others."""
    # `init_process_group(device_id=...)` does not make that device the current one.
    world = torch.distributed.group.WORLD if torch.distributed.is_available() else None
    bound = getattr(world, "bound_device_id", None)
    current: Callable[[], int] = getattr(getattr(torch, kind, None), "current_device", int)
    chosen: int = bound.index if bound is not None and bound.type == kind else current()
    indices = {device.index for device in used if device.type == kind}
    return chosen if chosen in indices else min(indices, default=chosen)


def can_wait_for(device: torch.device) -> bool:
    """Tell whether copies from a device may be queued. On mps, memory is the host's anyway."""
    return device.type != "mps" and hasattr(getattr(torch, device.type, None), "synchronize")


def wait_for(devices: Iterable[torch.device]) -> None:
    """Let the host wait, once for each device, until all that is queued there is done."""
    for device in filter(can_wait_for, set(devices)):
        getattr(torch, device.type).synchronize(device)


def flat_bytes(tensor: Tensor) -> Tensor:
    """Return a tensor's bytes in C order, on its device: a view if it is contiguous."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)  # one element has any stride


def checksums(tensors: Sequence[Tensor]) -> list[int]:
    """Return a checksum of each tensor on an accelerator. Only a few bytes leave the device.

    Each word is multiplied by a random odd number of 64 bits for its place. So the sum changes
    with any one word, and stays for other changes with a chance of about 2**-32 at most.
    """
    sums: dict[torch.device, list[Tensor]] = {}
    counts = []
    for tensor in tensors:
        kind = {1: torch.uint8, 2: torch.int16}.get(tensor.itemsize, torch.int32)
        chunks = flat_bytes(tensor).view(kind).split(_WORDS_AT_ONCE)  # type: ignore[no-untyped-call]
        factors = _factors(tensor.device)
        sums.setdefault(tensor.device, []).extend((c * factors[: len(c)]).sum() for c in chunks)
        counts.append(len(chunks))
    fetched = {device: iter(torch.stack(each).cpu().tolist()) for device, each in sums.items()}
    found = []
    for tensor, count in zip(tensors, counts, strict=True):
        own = np.fromiter(fetched[tensor.device], "<i8", count)
        found.append(int.from_bytes(hashlib.blake2b(own.data, digest_size=7).digest()))
    return found


def _available_kind() -> str | None:
    if hasattr(torch, "accelerator") and torch.accelerator.is_available():  # since torch 2.6
        return getattr(torch.accelerator.current_accelerator(), "type", None)
    return "cuda" if torch.cuda.is_available() else None


@functools.cache
def _factors(device: torch.device) -> Tensor:
    bits = np.random.PCG64(0).random_raw(_WORDS_AT_ONCE)
    with torch.inference_mode(False):
        return torch.from_numpy(bits.view(np.int64) | 1).to(device)
