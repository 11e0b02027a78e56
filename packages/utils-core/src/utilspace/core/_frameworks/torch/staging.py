"""Copying tensors out for a background save."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._arrays.extra_dtypes import StoredArray
from ..._arrays.memory import Arena
from ..._arrays.specs import ArraySpec
from ..protocol import Stager
from .tensors import from_stored


class TensorStager(Stager):
    """Copies tensors on any device into host memory that it reuses."""

    def __init__(self) -> None:
        self._arena = Arena()
        self._arrays: list[NDArray[Any]] = []
        self._tensors: list[Any] = []

    def copy_out(self, arrays: Sequence[Tensor], specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        """Return the values in host memory that stays as it is until the next call."""
        copies = self._arena.lay_out(specs)
        if copies is not self._arrays:
            with torch.inference_mode(False):  # or no other mode could write to them
                pairs = zip(copies, specs, strict=True)
                self._tensors = [from_stored(StoredArray(a, spec.extra_dtype)) for a, spec in pairs]
            self._arrays = copies
        with torch.no_grad():
            for copy, tensor in zip(self._tensors, arrays, strict=True):
                copy.copy_(tensor)
        return copies
