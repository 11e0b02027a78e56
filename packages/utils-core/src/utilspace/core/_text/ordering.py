"""An order for any keys or set members, so that text made from them is repeatable."""

import contextlib
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, TypeVar

T = TypeVar("T")


def sorted_any(items: Iterable[T]) -> list[T]:
    """Sort distinct items naturally if they allow it; the result never depends on their order."""
    ordered: list[Any] = list(items)
    with contextlib.suppress(TypeError, ValueError):
        ordered.sort()
        if all(a < b for a, b in pairwise(ordered)):  # NaN and sets have no total order
            return ordered
    return sorted(ordered, key=_rank)


def _rank(item: object) -> tuple[Any, ...]:
    if isinstance(item, int | float) and item == item:
        return 0, item
    if isinstance(item, tuple):
        return 1, [_rank(part) for part in item]
    if isinstance(item, frozenset):
        return 2, sorted(map(_rank, item))
    return 3, type(item).__qualname__, repr(item)
