"""Which requests fetch some ranges of objects."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

PART_BYTES = 8 << 20  # S3's advice is 8 to 16 MB a request
HORIZON_BYTES = 64 << 20  # ranges are not fetched together if more is read between them
_FREE_GAP = 16 << 10  # these bytes take less time than a request does
_WIDEST_GAP = 1 << 20


def neighbourhoods(announced: Iterable[tuple[K, range]]) -> list[tuple[K, list[range]]]:
    """Gather the ranges that are in the same `PART_BYTES` of an object and are read close in time.

    They are given, and come back, in the order of their first use.
    """
    found: list[tuple[K, list[range]]] = []
    latest: dict[tuple[K, int], tuple[int, list[range]]] = {}
    progress = 0
    for key, span in announced:
        while span:
            cell = key, span.start // PART_BYTES
            if cell not in latest or progress - latest[cell][0] > HORIZON_BYTES:
                latest[cell] = progress, []
                found.append((key, latest[cell][1]))
            piece = span[: PART_BYTES - span.start % PART_BYTES]
            latest[cell][1].append(piece)
            span, progress = span[len(piece) :], progress + len(piece)
    return [(key, union(spans)) for key, spans in found]


def requests(ranges: Iterable[range]) -> list[list[range]]:
    """Group sorted ranges into requests. Apart from small gaps, at most half of one is waste."""
    groups: list[list[range]] = []
    wanted = 0
    for span in ranges:
        if groups and _may_join(groups[-1], wanted, span):
            groups[-1].append(span)
            wanted += len(span)
        else:
            groups.append([span])
            wanted = len(span)
    return groups


def union(ranges: Iterable[range]) -> list[range]:
    """Return the same bytes as sorted ranges that do not touch."""
    joined: list[range] = []
    for span in sorted(filter(None, ranges), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def remove(ranges: list[range], taken: range) -> None:
    """Take a range out of sorted ranges that do not overlap."""
    first = bisect_right(ranges, taken.start, key=lambda span: span.stop)
    last = bisect_left(ranges, taken.stop, key=lambda span: span.start)
    if first < last:
        ends = range(ranges[first].start, taken.start), range(taken.stop, ranges[last - 1].stop)
        ranges[first:last] = filter(None, ends)


def _may_join(group: list[range], wanted: int, span: range) -> bool:
    size, gap = span.stop - group[0].start, span.start - group[-1].stop
    return gap <= _FREE_GAP or (gap <= _WIDEST_GAP and size <= 2 * (wanted + len(span)))
