"""Which arrays of `like` a resume fills in place, given that some may share their memory.

A program may start with `best = weights`, and rebind one of the two later. So what is aliased in
`like` is filled only as far as the file agrees, and the rest comes back new.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import as_bytes
from .._frameworks.conversion import dtype_name
from .._frameworks.protocol import Extent
from .requests import Claim, Request

ReadPieces = Callable[[Request], list[StoredArray]]


def settle_claims(requests: Sequence[Request], read: ReadPieces) -> None:
    """Give its target to each request that only wishes for one, if that can be."""
    if not any(request.claim is Claim.WISH for request in requests):
        return
    views: dict[Hashable, list[Request]] = {}
    extents: dict[Request, Extent] = {}
    for request in sorted(requests, key=attrgetter("claim"), reverse=True):
        extent = request.framework.extent(request.like) if request.claim else None
        if extent is not None and not _is_broadcast(extent):
            is_empty = 0 in extent.shape
            view = id(request.like) if is_empty else (request.framework, extent)
            if view not in views and not is_empty:
                extents[request] = extent
            views.setdefault(view, []).append(request)
    overruled = {each for cluster in _overlapping(extents) for each in _conflicts(cluster, read)}
    for first, *others in views.values():
        alike = [first, *(each for each in others if each.handle.alias == first.handle.alias)]
        if first not in overruled and any(each.claim is Claim.WISH for each in alike):
            for request in alike:
                _grant(request)


def _grant(request: Request) -> None:
    like, handle, framework = request.like, request.handle, request.framework
    if request.target is not None:
        return
    if not request.cast and framework.can_adopt(like, handle.spec, handle.traits):
        request.target, request.is_adopted = like, True
    elif request.cast or dtype_name(like) == handle.spec.dtype_name:
        request.target = like


def _overlapping(extents: dict[Request, Extent]) -> Iterator[dict[Request, Extent]]:
    """Yield the clusters of views whose ranges of addresses meet, in the order of their claims."""
    clusters: list[list[Request]] = []
    reach = "", 0
    for request in sorted(extents, key=lambda r: (extents[r].device, _span(extents[r]).start)):
        device, span = extents[request].device, _span(extents[request])
        if (device, span.start) >= reach:
            clusters.append([])
        clusters[-1].append(request)
        reach = max(reach, (device, span.stop))
    order = {request: at for at, request in enumerate(extents)}
    for cluster in clusters:
        if len(cluster) > 1 and any(request.claim is Claim.WISH for request in cluster):
            yield {request: extents[request] for request in sorted(cluster, key=order.__getitem__)}


def _conflicts(cluster: dict[Request, Extent], read: ReadPieces) -> Iterator[Request]:
    """Fill a scratch copy of the memory, and yield each request that would undo an earlier one."""
    start = min(_span(extent).start for extent in cluster.values())
    size = max(_span(extent).stop for extent in cluster.values()) - start
    memory, written = np.zeros(size, np.uint8), np.zeros(size, bool)
    is_known = True
    for request, extent in cluster.items():
        own, is_taken = _view(memory, start, extent), _view(written, start, extent)
        pieces = read(request)
        values = as_bytes(np.ascontiguousarray(pieces[0].data))
        if len(pieces) > 1 or values.size != own.size:  # it has another form in the file
            is_known &= request.claim is Claim.WISH
            yield request
        elif not is_known or (is_taken & (own != values.reshape(own.shape))).any():
            yield request
        else:
            own[...], is_taken[...] = values.reshape(own.shape), True


def _is_broadcast(extent: Extent) -> bool:
    axes = zip(extent.shape, extent.strides, strict=True)
    return 0 not in extent.shape and any(length > 1 and not stride for length, stride in axes)


def _span(extent: Extent) -> range:
    ends = [
        (length - 1) * stride for length, stride in zip(extent.shape, extent.strides, strict=True)
    ]
    below, above = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
    return range(extent.address + below, extent.address + above + extent.itemsize)


def _view(memory: NDArray[Any], start: int, extent: Extent) -> NDArray[Any]:
    shape, strides = (*extent.shape, extent.itemsize), (*extent.strides, 1)
    return np.ndarray(shape, memory.dtype, memory.data, extent.address - start, strides)
