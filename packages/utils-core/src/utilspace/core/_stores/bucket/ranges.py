"""Which requests fetch some ranges of an object."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

PART_BYTES = 8 << 20  # S3's advice is 8 to 16 MB a request
_FREE_GAP = 16 << 10  # these bytes take less time than a request does
_WIDEST_GAP = 1 << 20
_BATCH_BYTES = 4 * PART_BYTES


def batches(ranges: Iterable[range]) -> Iterator[list[range]]:
    """Sort ranges that are used at about the same time, and join those that touch."""
    batch: list[range] = []
    size = 0
    for span in ranges:
        batch.append(span)
        size += len(span)
        if size >= _BATCH_BYTES:
            yield union(batch)
            batch, size = [], 0
    yield union(batch)


def union(ranges: Iterable[range]) -> list[range]:
    """Return the same bytes as sorted ranges that do not touch."""
    joined: list[range] = []
    for span in sorted(filter(None, ranges), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def without(ranges: Iterable[range], taken: range) -> list[range]:
    """Return the bytes of some ranges that are outside another."""
    before = (range(span.start, min(span.stop, taken.start)) for span in ranges)
    after = (range(max(span.start, taken.stop), span.stop) for span in ranges)
    return [span for pair in zip(before, after, strict=True) for span in pair if span]


def requests(ranges: Iterable[range]) -> list[list[range]]:
    """Group sorted ranges into requests. Apart from small gaps, at most half of one is waste."""
    groups: list[list[range]] = []
    wanted = 0
    for whole in ranges:
        for start, stop in pairwise([*whole[::PART_BYTES], whole.stop]):
            span = range(start, stop)
            if groups and _may_join(groups[-1], wanted, span):
                groups[-1].append(span)
                wanted += len(span)
            else:
                groups.append([span])
                wanted = len(span)
    return groups


def _may_join(group: list[range], wanted: int, span: range) -> bool:
    size, gap = span.stop - group[0].start, span.start - group[-1].stop
    is_cheap = gap <= _FREE_GAP or (gap <= _WIDEST_GAP and size <= 2 * (wanted + len(span)))
    return is_cheap and size <= PART_BYTES
