"""Bringing tensors into host memory for a save.

A tensor on an accelerator goes through pinned blocks, into which copies can be queued without
waiting for each. The blocks have one size, a power of two, to which torch would round them up.
"""

import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._arrays.memory import Arena, padded_size
from ..._arrays.specs import ArraySpec, as_bytes
from ..protocol import Array, HostValues, Stager
from .devices import can_wait_for, devices_of, flat_bytes, is_on_accelerator, wait_for
from .dtensors import local_tensor
from .tensors import TensorSource, bits_of, is_plain

_BLOCK_BYTES = 64 << 20

Block = NDArray[np.uint8]


class TensorStager(Stager):
    """Copies tensors on any device into host memory that it reuses."""

    def __init__(self) -> None:
        self._arena = Arena()
        self._copies: list[NDArray[Any]] = []
        self._copies_as_tensors: list[Tensor] = []
        self._blocks: list[Tensor] = []
        self._allocating = threading.Lock()

    def copy_out(self, arrays: Sequence[Tensor], specs: Sequence[ArraySpec]) -> HostValues:
        """Queue the copies from accelerators, make the others meanwhile, and wait once."""
        (remote, remote_specs), (local, local_specs), is_remote = _by_place(arrays, specs)
        queued = list(self._queue(remote, remote_specs))
        copies = self._copy_on_host(local, local_specs)
        wait_for(devices_of(remote))
        return lambda: _in_turn(is_remote, _cut_up(queued, remote_specs), copies)

    def stream(self, arrays: Sequence[Tensor], specs: Sequence[ArraySpec]) -> HostValues:
        """Fill one of two blocks while the other is written."""
        (remote, remote_specs), (local, local_specs), is_remote = _by_place(arrays, specs)
        devices = set(devices_of(remote))

        def arrived() -> Iterator[Block]:
            queued = self._queue(remote, remote_specs, reuse=2)
            block = next(queued, None)
            while block is not None:
                wait_for(devices)
                ready, block = block, next(queued, None)
                yield ready

        def values() -> Iterator[NDArray[Any]]:
            sources = list(map(TensorSource, local, local_specs))
            on_host = (source.values() for source in sources)
            return _in_turn(is_remote, _cut_up(arrived(), remote_specs), on_host)

        return values

    def reserve(self, arrays: Sequence[Array], share: float) -> None:
        """Pin the blocks ahead, which takes longer than several snapshots do."""
        tensors = {id(x): x for x in arrays if isinstance(x, Tensor) and is_plain(local_tensor(x))}
        nbytes = share * sum(x.nbytes for x in tensors.values() if is_on_accelerator(x))
        if count := math.ceil(nbytes / _BLOCK_BYTES):
            arguments = weakref.WeakMethod(self._block), count
            with suppress(RuntimeError):  # the system has no more threads
                threading.Thread(target=_allocate, args=arguments, name="utilspace-pin").start()

    def _copy_on_host(self, tensors: list[Tensor], specs: list[ArraySpec]) -> list[NDArray[Any]]:
        copies = self._arena.lay_out(specs)
        if copies is not self._copies:
            with torch.inference_mode(False):  # or no other mode could write to them
                self._copies, self._copies_as_tensors = copies, list(map(torch.from_numpy, copies))
        with torch.no_grad():
            for copy, tensor in zip(self._copies_as_tensors, tensors, strict=True):
                copy.copy_(tensor if tensor.dtype == copy.dtype else bits_of(tensor, copy.dtype))
        return copies

    def _queue(
        self, tensors: list[Tensor], specs: list[ArraySpec], reuse: int | None = None
    ) -> Iterator[Block]:
        """Queue the bytes of the tensors end to end, and yield each block once it has its share."""
        number = filled = 0
        for tensor, spec in zip(tensors, specs, strict=True):
            data, start, non_blocking = flat_bytes(tensor), 0, can_wait_for(tensor.device)
            while start < spec.nbytes:
                if not filled:
                    block = self._block(number % reuse if reuse else number)
                count = min(padded_size(spec) - start, _BLOCK_BYTES - filled)
                part = data[start : start + count]
                block[filled : filled + len(part)].copy_(part, non_blocking=non_blocking)
                start, filled = start + count, filled + count
                if filled == _BLOCK_BYTES:
                    yield block.numpy()
                    number, filled = number + 1, 0
        if filled:
            yield block.numpy()

    def _block(self, number: int) -> Tensor:
        with self._allocating, torch.inference_mode(False):
            while len(self._blocks) <= number:
                allocate = partial(torch.empty, _BLOCK_BYTES, dtype=torch.uint8, device="cpu")
                try:
                    self._blocks.append(allocate(pin_memory=True))
                except RuntimeError:  # the limit on pinned memory, or a device without any
                    self._blocks.append(allocate())
            return self._blocks[number]


def _allocate(method: Callable[[], Callable[[int], Tensor] | None], count: int) -> None:
    """Allocate blocks until there are enough, the stager is dropped, or Python exits."""
    with suppress(MemoryError, RuntimeError):  # the save will meet that too, and can raise it
        for number in range(count):
            if (block := method()) is None or not threading.main_thread().is_alive():
                return
            block(number)
            del block  # which would keep the stager alive


_Tensors = tuple[list[Tensor], list[ArraySpec]]


def _by_place(
    tensors: Sequence[Tensor], specs: Sequence[ArraySpec]
) -> tuple[_Tensors, _Tensors, list[bool]]:
    remote: _Tensors = [], []
    local: _Tensors = [], []
    is_remote = list(map(is_on_accelerator, tensors))
    for tensor, spec, flag in zip(tensors, specs, is_remote, strict=True):
        chosen = remote if flag else local
        chosen[0].append(tensor)
        chosen[1].append(spec)
    return remote, local, is_remote


def _in_turn(
    is_remote: list[bool], remote: Iterable[NDArray[Any]], local: Iterable[NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    sources = iter(local), iter(remote)
    return (next(sources[flag]) for flag in is_remote)


def _cut_up(blocks: Iterable[Block], specs: list[ArraySpec]) -> Iterator[NDArray[Any]]:
    """Yield each array from blocks that hold them end to end: a view, unless it spans several."""
    source, rest, scratch = iter(blocks), np.empty(0, np.uint8), Arena()
    for spec in specs:
        rest = rest if len(rest) else next(source)
        if spec.nbytes <= len(rest):
            yield np.ndarray(spec.shape, spec.dtype, rest)
            rest = rest[padded_size(spec) :]
            continue
        [array] = scratch.lay_out([spec])
        lacking = as_bytes(array)
        while len(lacking) > len(rest):
            lacking[: len(rest)] = rest
            lacking, rest = lacking[len(rest) :], next(source)
        lacking[:] = rest[: len(lacking)]
        rest = rest[len(lacking) + padded_size(spec) - spec.nbytes :]
        yield array
