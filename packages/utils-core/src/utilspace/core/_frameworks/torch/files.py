"""Unpickling a file from `torch.save`, with torch's restricted loader and nothing else."""

import threading
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import IO, Any, Self

import numpy as np
import torch

from ..._arrays.pickled import plain_dtype
from ..restorer import State

_LOCK = threading.RLock()  # torch has one list of safe globals for all threads


def load(file: str | IO[bytes], mmap: bool) -> State:
    """Return the file's tree, with its tensors on the CPU."""
    with _LOCK, _allowing_usual_values():
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)


# Stand-ins for NumPy's own constructors, with which a file could pass off bytes as pointers.


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        self._code = code
        self._byte_order = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    def checked(self) -> np.dtype[Any]:
        dtype = plain_dtype(self._code, self._byte_order)
        if dtype is None:
            raise ValueError(f"expected NumPy's numbers or strings, found the dtype {self._code!r}")
        return dtype


class _Array(np.ndarray[Any, Any]):
    def __new__(cls, *ignored: object) -> Self:
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, is_fortran, data = state
        super().__setstate__((1, shape, _Dtype.checked(dtype), is_fortran, bytes(data)))


def _scalar(dtype: _Dtype, data: bytes) -> object:
    return np.frombuffer(data, _Dtype.checked(dtype))[0]


def _no_bytes() -> bytes:
    return b""


_NUMPY: list[Any] = [(_Dtype, "numpy.dtype"), (_Array, "numpy.ndarray")]
for _module in "numpy.core.multiarray", "numpy._core.multiarray":  # before and since NumPy 2
    _NUMPY += [(_Array, f"{_module}._reconstruct"), (_scalar, f"{_module}.scalar")]
_STANDARD: list[Any] = [Namespace, SimpleNamespace, (_no_bytes, "builtins.bytes")]
for _module in "pathlib", "pathlib._local":  # the second in Python 3.13
    _STANDARD += [(Path, f"{_module}.PosixPath"), (PureWindowsPath, f"{_module}.WindowsPath")]


def _allowing_usual_values() -> AbstractContextManager[object]:
    """Add what training scripts keep beside their weights to torch's safe globals, for a block."""
    if torch.__version__ < "2.6":  # its list cannot give a global another name
        return nullcontext()
    # The end of the block would remove the user's own entries too, and stand-ins do not mix.
    own = torch.serialization.get_safe_globals()
    wanted = _STANDARD if np.ndarray in own else _STANDARD + _NUMPY
    return torch.serialization.safe_globals([entry for entry in wanted if entry not in own])
