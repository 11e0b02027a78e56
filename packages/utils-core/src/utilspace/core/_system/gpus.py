"""Finding NVIDIA GPUs without starting CUDA."""

import functools
import os
import re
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
    if program is None:
        return []
    return _listing(program)


def visible_names(gpus: list[Gpu]) -> list[str]:
    """Apply `CUDA_VISIBLE_DEVICES` as CUDA does, which stops reading at a bad item."""
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is None or not gpus:
        return [gpu.name for gpu in gpus]
    chosen: dict[str, str] = {}
    for item in selection.split(","):
        uuid, name = _device(item.strip(), gpus)
        if not uuid or uuid in chosen:
            break
        chosen[uuid] = name
    return list(chosen.values())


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
        matches = [gpu for gpu in gpus if item.startswith("GPU-") and gpu.uuid.startswith(item)]
    if len(matches) != 1:
        return "", ""
    return matches[0].uuid, matches[0].name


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
