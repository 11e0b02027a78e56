"""How a stored array lands: this rank's boxes are read, and make a new array or fill one."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.boxes import Box
from .._arrays.casting import cast, cast_spec
from .._arrays.extra_dtypes import StoredArray, is_ml_dtype
from .._arrays.traits import Traits
from .._formats.reader import Read, Reader
from .._frameworks.conversion import dtype_name
from .._frameworks.lookup import adapter_of, array_kind
from .._frameworks.protocol import Array, Framework
from .._trees.aliases import KeyPath
from .._trees.walk import format_path
from .handles import ArrayHandle


@dataclass(eq=False)
class Request:
    """An array to read, and what to make of it.

    Attributes:
        handle: The stored array.
        path: Where it is in the tree.
        like: Its leaf in `like`, or None.
        framework: Whose array it becomes.
        cast: Whether it gets the dtype of `like`.
        keeps_order: Whether it gets the order in memory that it had, such as channels last.
        target: The existing array that takes the values, if it is not to be a new one.
        value: The array, once it is built or sure to be filled.
    """

    handle: ArrayHandle
    path: KeyPath
    like: Any
    framework: Framework
    cast: bool
    keeps_order: bool
    target: Array | None = None
    value: Any = None

    @property
    def dtype(self) -> str | None:
        """The dtype to convert to, if any."""
        dtype = getattr(self.like, "dtype", None) if self.cast else None
        if dtype is None:
            return None
        is_number = isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or is_ml_dtype(dtype))
        return dtype_name(self.like) if is_number or array_kind(self.like) == "torch" else None

    @property
    def destination(self) -> Hashable:
        """What is equal for requests that share one array: tensors that were tied when saved."""
        if self.target is not None:
            return self.handle.tie, id(self.target)
        placement = self.framework.placement(self.like)
        return self if placement is None else (self.handle.tie, self.dtype, placement)

    def boxes(self) -> list[Box] | None:
        """Return the boxes that this rank needs; None for all of the array."""
        if self.like is None or self.handle.kind in ("scalar", "blob"):
            return None
        try:
            return self.framework.boxes(cast_spec(self.handle.spec, self.dtype), self.like)
        except ValueError as error:
            raise ValueError(f"cannot load into {format_path(self.path)}: {error}") from None

    def build(self, pieces: list[StoredArray]) -> Any:
        """Make the new array, or the NumPy scalar or the bytes that it stands for."""
        dtype, spec = self.dtype, self.handle.spec
        if dtype is not None:
            try:
                pieces = [cast(piece, dtype, adapter_of(self.like).to_bits) for piece in pieces]
            except ValueError as error:
                raise ValueError(f"cannot cast {format_path(self.path)}: {error}") from None
        if self.handle.kind in ("scalar", "blob"):
            return self.handle.plain_value(pieces[0])
        weak, order = self.handle.traits
        traits = Traits(weak and cast_spec(spec, dtype) is spec, order if self.keeps_order else ())
        return self.framework.build(pieces, traits, self.like)


class Landing:
    """The arrays of one load. Only `fill` changes an existing one, when all is verified.

    An array that is filled is not held a second time meanwhile, but read twice, unless that
    would be to download it twice.
    """

    def __init__(self, reader: Reader, requests: Sequence[Request]) -> None:
        self._reader = reader
        self._groups: dict[Hashable, list[Request]] = {}
        for request in requests:
            self._groups.setdefault(request.destination, []).append(request)
        self._reads = {
            first: Read(first.handle.key, first.boxes()) for first, *_ in self._groups.values()
        }
        self._held: dict[Request, list[StoredArray]] = {}
        self._by_target: dict[int, list[Request]] = {}
        for request in self._reads:
            if request.target is not None:
                self._by_target.setdefault(id(request.target), []).append(request)

    @property
    def fills_anything(self) -> bool:
        """Whether `fill` has anything to do."""
        return bool(self._by_target)

    def read(self) -> list[str]:
        """Verify all, give each request its value, and say where `like` does not fit."""
        now = [each for each in self._reads if each.target is None or self._reader.is_remote]
        for request, pieces in self._pieces(now):
            if request.target is None:
                request.value = request.build(pieces)
            else:
                self._held[request] = pieces
        later = [first for first, *_ in self._by_target.values() if first not in self._held]
        self._reader.verify([self._reads[request] for request in later])
        for first, *others in self._groups.values():
            if first.target is not None:
                first.value = first.target
            for request in others:
                request.value = first.value
        return [
            f"{format_path(first.path)} and {format_path(other.path)} differ in the file, "
            "but are tied in `like`"
            for first, *others in self._by_target.values()
            for other in others
            if not self._are_equal(first, other)
        ]

    def fill(self) -> None:
        """Write the values into the existing arrays, straight from the file where that can be."""
        direct, others = [], []
        for request, *_ in self._by_target.values():
            if request in self._held:
                request.framework.fill(request.target, self._held.pop(request))
                continue
            key, boxes, _ = self._reads[request]
            spec, memory = request.handle.spec, None
            if boxes is None or len(boxes) == 1:
                spec = spec.reshaped(boxes[0].shape) if boxes else spec
                memory = request.framework.memory(request.target, spec)
            if memory is None:
                others.append(request)
            else:
                direct.append(Read(key, boxes, memory))
        list(self._reader.read_boxes(direct))
        for request, pieces in self._pieces(others):
            request.framework.fill(request.target, pieces)

    def _pieces(self, requests: list[Request]) -> Iterator[tuple[Request, list[StoredArray]]]:
        with closing(self._reader.read_boxes([self._reads[r] for r in requests])) as results:
            yield from zip(requests, results, strict=True)

    def _are_equal(self, first: Request, second: Request) -> bool:
        pieces = self._held or dict(self._pieces([first, second]))
        return all(map(_same_values, pieces[first], pieces[second]))


def _same_values(first: StoredArray, second: StoredArray) -> bool:
    return np.array_equal(first.to_numpy(widen=True), second.to_numpy(widen=True), equal_nan=True)
