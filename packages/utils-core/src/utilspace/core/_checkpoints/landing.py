"""How stored arrays land: this rank's boxes are read, and make a new array or fill one."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from .._arrays.extra_dtypes import StoredArray, holds_all_of
from .._formats.reader import Read, Reader
from .._trees.walk import format_path
from .claims import settle_claims
from .requests import Request


class Landing:
    """The arrays of one load. Only `fill` changes an existing one, when all is verified.

    An array that is filled is not held a second time meanwhile, but read twice, unless that
    would be to download it twice.
    """

    def __init__(self, reader: Reader, requests: Sequence[Request]) -> None:
        self._reader = reader
        self._requests = requests
        self._reads: dict[Request, Read] = {}
        self._held: dict[Request, list[StoredArray]] = {}
        self._adopted: dict[Request, Any] = {}
        self._by_target: dict[int, list[Request]] = {}

    @property
    def nbytes(self) -> int:
        """The size of the whole arrays, of which this rank may have only parts."""
        return sum(request.handle.spec.nbytes for request in self._reads)

    def read(self) -> list[str]:
        """Verify all, give each request its value, and say where `like` does not fit."""
        settle_claims(self._requests, self._read_alone)
        groups: dict[Hashable, list[Request]] = {}
        uses = Counter[str]()
        homes: dict[Hashable, Hashable] = {}
        for request in sorted(self._requests, key=lambda r: (r.is_unplaced, r.target is None)):
            # Equal values of several ranks have one key. They must not come back tied.
            uses[request.handle.key] += 1
            use = uses[request.handle.key] if request.target is None else 0
            own = request.destination, use
            home = homes.setdefault((request.handle.alias, request.framework), own)
            groups.setdefault(home if request.is_unplaced and use == 1 else own, []).append(request)
        firsts = {first for first, *_ in groups.values()}
        self._reads = {r: Read(r.handle.key, r.boxes()) for r in self._requests if r in firsts}
        is_read_now = {each: self._is_read_now(each) for each in self._reads}
        for request, pieces in self._pieces([each for each, now in is_read_now.items() if now]):
            self._take(request, pieces)
        self._reader.verify([self._reads[each] for each, now in is_read_now.items() if not now])
        for first, *others in groups.values():
            if first.target is not None:
                first.value = first.target
            if first.is_filled:
                self._by_target.setdefault(id(first.target), []).append(first)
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
        for request, new in self._adopted.items():
            request.framework.adopt(request.target, new)

    @contextmanager
    def as_copies(self, requests: Sequence[Request]) -> Iterator[None]:
        """Give some filled requests new arrays for a block, and afterwards fill theirs again."""
        for request in requests:
            request.value = request.build(self._read_alone(request))
        yield
        for request in requests:
            request.value = request.target
            request.framework.fill(request.target, self._read_alone(request))

    def _is_read_now(self, request: Request) -> bool:
        return not request.is_filled or self._reader.is_remote or _may_overflow(request)

    def _take(self, request: Request, pieces: list[StoredArray]) -> None:
        if request.target is None:
            request.value = request.build(pieces)
        elif request.is_adopted:
            self._adopted[request] = request.build(pieces)
        else:
            if _may_overflow(request):
                request.converted(pieces)
            if self._reader.is_remote:
                self._held[request] = pieces

    def _read_alone(self, request: Request) -> list[StoredArray]:
        [pieces] = self._reader.read_boxes([Read(request.handle.key, request.boxes())])
        return request.converted(pieces)

    def _pieces(self, requests: list[Request]) -> Iterator[tuple[Request, list[StoredArray]]]:
        with closing(self._reader.read_boxes([self._reads[r] for r in requests])) as results:
            yield from zip(requests, results, strict=True)

    def _are_equal(self, first: Request, second: Request) -> bool:
        pieces = self._held or dict(self._pieces([first, second]))
        return all(map(_same_values, pieces[first], pieces[second]))


def _may_overflow(request: Request) -> bool:
    dtype = request.dtype
    return dtype is not None and not holds_all_of(dtype, request.handle.spec.dtype_name)


def _same_values(first: StoredArray, second: StoredArray) -> bool:
    return np.array_equal(first.to_numpy(widen=True), second.to_numpy(widen=True), equal_nan=True)
