"""Unpickling a file from `torch.save`, with torch's restricted loader and nothing else."""

from typing import IO

import torch

from ..protocol import State


def load(file: str | IO[bytes], mmap: bool) -> State:
    """Return the file's tree, with its tensors on the CPU."""
    return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
