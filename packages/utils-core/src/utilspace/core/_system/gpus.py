"""Finding NVIDIA GPUs without starting CUDA."""

import functools
import os
import re
from itertools import takewhile
from typing import NamedTuple

from .commands import try_query, which

_TIMEOUT = 15  # seconds; nvidia-smi hangs when the driver does


class Gpu(NamedTuple):
    """One card, as `nvidia-smi -L` lists it."""

    number: int
    name: str
    uuid: str
    slices: list[str]
    """The UUIDs of its MIG instances."""


def installed_gpus() -> list[Gpu]:
    """Return all cards of the machine, hidden ones too."""
    program = which("nvidia-smi")
    return [] if program is None else _listing(program)


def visible_names(gpus: list[Gpu]) -> list[str]:
    """Apply `CUDA_VISIBLE_DEVICES` as torch does.

    The first item decides whether all are indices, GPU UUIDs or MIG UUIDs. Reading stops at an
    item of another kind, or one that names no device. A device named twice hides all of them.
    """
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is None or not gpus:
        return [gpu.name for gpu in gpus]
    items = _items(selection)
    if len(set(items)) < len(items):
        return []
    chosen: dict[str, str] = {}
    for item in items:
        uuid, name = _device(item, gpus)
        if not uuid:
            break
        if uuid in chosen:
            return []
        chosen[uuid] = name
    return list(chosen.values())


def _items(selection: str) -> list[str]:
    """Return the leading items that are of the first one's kind, with indices normalised."""
    if selection.startswith(("GPU-", "MIG-")):
        prefix = selection[:4]
        return list(takewhile(lambda item: item.startswith(prefix), selection.split(",")))
    indices = []
    for item in selection.split(","):
        number = re.match(r"\s*([+-]?\d+)", item)  # like `strtoul`, so "1gpu" is 1
        if not number or int(number[1]) < 0:
            break
        indices.append(str(int(number[1])))
    return indices


def _device(item: str, gpus: list[Gpu]) -> tuple[str, str]:
    """Return the UUID and name of the one device that an item stands for, else empty texts."""
    if item.startswith("MIG-"):
        for gpu in gpus:
            if any(uuid.startswith(item) for uuid in gpu.slices):
                return item, gpu.name
        return item, "MIG device"
    if item.isdecimal():
        matches = [gpu for gpu in gpus if gpu.number == int(item)]
    else:
        matches = [gpu for gpu in gpus if gpu.uuid.startswith(item)]
    return (matches[0].uuid, matches[0].name) if len(matches) == 1 else ("", "")


@functools.cache
def _listing(program: str) -> list[Gpu]:
    gpus: list[Gpu] = []
    output = try_query([program, "-L"], timeout=_TIMEOUT) or ""
    for line in output.splitlines():
        card = re.match(r"GPU (\d+): (.*) \(UUID: (.*)\)", line)
        instance = re.match(r"\s+MIG .*\(UUID: (.*)\)", line)
        if card:
            gpus.append(Gpu(int(card[1]), card[2], card[3], []))
        elif instance and gpus:
            gpus[-1].slices.append(instance[1])
    return gpus
