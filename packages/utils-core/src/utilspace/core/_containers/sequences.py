"""Searching, checking, splitting and interleaving sequences."""

import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


def find_ranges(ls: Iterable[int]) -> list[tuple[int, int]]:
    """Return the runs of consecutive integers as `(start, end)`, the end being excluded.

    Raises:
        ValueError: If the integers are not strictly increasing.
        TypeError: If a number has a fraction.

    Examples:
        >>> find_ranges([0, 1, 2, 5, 7, 8])
        [(0, 3), (5, 6), (7, 9)]
    """
    ranges: list[tuple[int, int]] = []
    for position, item in enumerate(ls):
        number = int(item)  # NumPy's integers could overflow
        if number != item:
            raise TypeError(f"expected integers, found {item!r} at position {position}")
        if not ranges or number > ranges[-1][1]:
            ranges.append((number, number + 1))
        elif number == ranges[-1][1]:
            ranges[-1] = ranges[-1][0], number + 1
        else:
            raise ValueError(
                f"expected strictly increasing integers, "
                f"but {number} follows {ranges[-1][1] - 1} at position {position}"
            )
    return ranges


def uniq_generic(seq: Iterable[H]) -> list[H]:
    """Return the first occurrence of each hashable value, in order.

    Repeats are dropped wherever they stand, whereas `uniq` merges only neighbours.

    Examples:
        >>> uniq_generic([3, 3, 1, 3, 2])
        [3, 1, 2]
    """
    return list(dict.fromkeys(seq))


def roundrobin(*iterables: Iterable[T]) -> Iterator[T]:
    """Yield one item of each iterable in turn, until all have ended. They may be endless.

    Examples:
        >>> "".join(roundrobin("abc", "1", "XY"))
        'a1XbYc'
    """
    waiting = deque(map(iter, iterables))
    while waiting:
        iterator = waiting.popleft()
        try:
            item = next(iterator)
        except StopIteration:
            continue
        waiting.append(iterator)
        yield item


def binary_search_any(cmp: Callable[[int], float], low: int, high: int) -> int:
    """Return an index in `range(low, high)` at which `cmp` is 0, or else the insertion point.

    Args:
        cmp: Negative for an index left of the target, positive for one right of it.
        low: The first index.
        high: One past the last index. It is never passed to `cmp`, but may be the result.

    Examples:
        >>> ends = [10, 20, 30]
        >>> [binary_search_any(lambda i: ends[i] - key, 0, 3) for key in (20, 25, 99)]
        [1, 2, 3]
    """
    low, high = operator.index(low), operator.index(high)  # NumPy's integers could overflow
    while low < high:
        middle = (low + high) // 2
        side = cmp(middle)
        if side == 0:
            return middle
        if side < 0:
            low = middle + 1
        else:
            high = middle
    return low


def capped_powers_of_2(x: int, cap: int) -> list[int]:
    """Split a length into the fewest powers of two, none above `cap`, the largest first.

    Raises:
        ValueError: If `x` is negative, or a piece must be cut to a `cap` that is no power of two.

    Examples:
        >>> capped_powers_of_2(13, 16), capped_powers_of_2(13, 4)
        ([8, 4, 1], [4, 4, 4, 1])
    """
    x = operator.index(x)
    if x < 0:
        raise ValueError(f"expected a length of 0 or more, found {x}")
    pieces = []
    while x > 0:
        power = 2 ** (x.bit_length() - 1)
        if power <= cap:
            pieces.append(power)
        elif cap >= 1 and power % cap == 0:
            pieces += [int(cap)] * (power // int(cap))
        else:
            raise ValueError(f"expected a cap that is a power of two, found {cap}")
        x -= power
    return pieces


def is_namedtuple(cls: type) -> bool:
    """Return whether a class is a named tuple type, or a subclass of one.

    Raises:
        TypeError: If `cls` is not a class.

    Examples:
        >>> from collections import namedtuple
        >>> is_namedtuple(namedtuple("Point", "x y")), is_namedtuple(tuple)
        (True, False)
    """
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def make_seq_of_type(cls: type[T], seq: Iterable[Any]) -> T:
    """Build a list, a tuple, a named tuple or a subclass of these from the items of `seq`.

    Raises:
        TypeError: If `cls` is another type, or a named tuple gets too few or too many items.

    Examples:
        >>> from collections import namedtuple
        >>> make_seq_of_type(namedtuple("Point", "x y"), [1, 2])
        Point(x=1, y=2)
    """
    build: Callable[..., T] = cls
    if not (isinstance(cls, type) and issubclass(cls, list | tuple)):
        raise TypeError(f"expected list, tuple or a subclass of either, found {cls!r}")
    return build(*seq) if is_namedtuple(cls) else build(seq)


def ensure_list_of_type(ls: list[Any], type_: type[T]) -> list[T]:
    """Return the same list, having checked that each item is an instance of `type_`.

    Raises:
        TypeError: For the first item that is not.

    Examples:
        >>> ensure_list_of_type([1, "2"], int)
        Traceback (most recent call last):
        TypeError: item 1 is a str, expected <class 'int'>
    """
    for position, item in enumerate(ls):
        if not isinstance(item, type_):
            raise TypeError(f"item {position} is a {type(item).__name__}, expected {type_!r}")
    return ls
