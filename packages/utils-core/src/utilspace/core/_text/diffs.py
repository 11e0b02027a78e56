"""Where two nested objects differ, in words."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

from .._containers.hashables import RefIdEq
from .ordering import sorted_any

AllowedMapping = Callable[[Any, Any], bool]


def obj_diff_list(
    self: object, other: object, *, allowed_mapping: AllowedMapping | None = None
) -> list[str]:
    """Describe how two objects differ, a line per finding; equal objects give an empty list.

    Lists, tuples, sets and dicts are entered, and each line starts with its path. Types must
    match exactly, so 1 differs from 1.0. Arrays are compared by shape and content, and NaN
    differs from itself. For a comparison with tolerances, see `assert_trees_close`.

    Args:
        self: One object.
        other: The other.
        allowed_mapping: Lets through a consistent renaming. It is asked about unequal values
            of one type that stand in the same place, and about the keys or members of two
            dicts or sets that have one odd one each. What it accepts counts as equal
            everywhere. Each value gets at most one partner, the first that is found.

    Examples:
        >>> obj_diff_list({"lr": 0.1, "seed": 1}, {"lr": 0.2})
        ['dict diff:', "  key 'seed' not in other", "['lr'] self: 0.1 != other: 0.2"]
        >>> obj_diff_list(["a", {"a": 1}], ["A", {"A": 1}], allowed_mapping=lambda x, y: x < "b")
        []
    """
    renaming = _Renaming()
    if allowed_mapping is not None:
        renaming.learn(self, other, allowed_mapping)
    return _diff(self, other, "", renaming)


def obj_diff_str(
    self: object, other: object, *, allowed_mapping: AllowedMapping | None = None
) -> str:
    """Return the lines of `obj_diff_list` as one text, or "No diff." if there are none.

    Examples:
        >>> print(obj_diff_str([1, "a"], [1.0, "a"]))
        list diff:
        [0] type diff: self is int but other is float
    """
    return "\n".join(obj_diff_list(self, other, allowed_mapping=allowed_mapping)) or "No diff."


def _diff(a: Any, b: Any, path: str, renaming: "_Renaming") -> list[str]:
    if a is None and b is not None:
        return [f"{path}self is None and other is {b!r}"]
    if b is None and a is not None:
        return [f"{path}other is None and self is {a!r}"]
    if type(a) is not type(b):
        return [f"{path}type diff: self is {type(a).__name__} but other is {type(b).__name__}"]
    if isinstance(a, list | tuple):
        return _diff_sequences(a, b, path, renaming)
    if isinstance(a, set):
        return _diff_sets(a, b, path, renaming)
    if isinstance(a, dict):
        return _diff_dicts(a, b, path, renaming)
    if _equal(a, b) or renaming.pairs(a, b):
        return []
    return [f"{path}self: {a!r} != other: {b!r}"]


def _diff_sequences(
    a: Sequence[object], b: Sequence[object], path: str, renaming: "_Renaming"
) -> list[str]:
    if len(a) != len(b):
        return [f"{path}list diff len: len self: {len(a)}, len other: {len(b)}"]
    lines = []
    for index, (x, y) in enumerate(zip(a, b, strict=True)):
        lines += _diff(x, y, f"{path}[{index}] ", renaming)
    return _under(f"{path}list diff:", lines)


def _diff_sets(a: set[object], b: set[object], path: str, renaming: "_Renaming") -> list[str]:
    _, only_a, only_b = renaming.match(a, b)
    if len(only_a) == len(only_b) == 1:
        lines = _diff(only_a[0], only_b[0], "", renaming)
        if len(lines) == 1:
            return [f"{path}set diff value: {lines[0]}"]
    lines = _missing(only_a, only_b, f"{path}  ")
    return _under(f"{path}set diff:", lines)


def _diff_dicts(
    a: dict[object, object], b: dict[object, object], path: str, renaming: "_Renaming"
) -> list[str]:
    partners, only_a, only_b = renaming.match(a, b)
    lines = _missing(only_a, only_b, f"{path}  key ")
    for key in sorted_any(partners):
        lines += _diff(a[key], b[partners[key]], f"{path}[{key!r}] ", renaming)
    return _under(f"{path}dict diff:", lines)


def _under(heading: str, lines: list[str]) -> list[str]:
    return [heading, *lines] if lines else []


def _missing(only_a: list[Any], only_b: list[Any], prefix: str) -> list[str]:
    return [
        *(f"{prefix}{item!r} not in other" for item in sorted_any(only_a)),
        *(f"{prefix}{item!r} not in self" for item in sorted_any(only_b)),
    ]


def _equal(a: Any, b: Any) -> bool:
    if not (_is_array(a) or _is_array(b)):
        return bool(a == b)
    try:
        return bool(a.shape == b.shape and (a == b).all())
    except TypeError:  # NumPy refuses to compare records that have different fields
        return False


def _is_array(value: object) -> bool:
    return hasattr(type(value), "all") and getattr(value, "ndim", 0) > 0


class _Renaming:
    """One-to-one pairs of a value in `self` and a value in `other` that count as equal."""

    def __init__(self) -> None:
        self._partners: dict[Hashable, Any] = {}
        self._taken: set[Hashable] = set()

    def pairs(self, a: object, b: object) -> bool:
        """Return whether `a` is renamed to `b`."""
        handle = _handle(a)
        return handle in self._partners and _handle(self._partners[handle]) == _handle(b)

    def match(
        self, a: Collection[Any], b: Collection[Any]
    ) -> tuple[dict[Any, Any], list[Any], list[Any]]:
        """Return each key of `a` with its partner in `b`, then what is left of either side."""
        partners = {}
        only_b = dict.fromkeys(b)
        # Match renamed keys first: one of them may have been renamed to another's old name.
        new_names = [(key, self._rename(key)) for key in a]
        renamed = [(key, new) for key, new in new_names if new is not key]
        unchanged = [(key, key) for key in a]
        for key, partner in renamed + unchanged:
            if partner in only_b and key not in partners:
                partners[key] = partner
                del only_b[partner]
        return partners, [key for key in a if key not in partners], list(only_b)

    def _rename(self, key: Any) -> Any:
        if not self._partners:
            return key
        handle = _handle(key)
        if handle in self._partners:
            return self._partners[handle]
        if isinstance(key, tuple):
            new = tuple(map(self._rename, key))
            if new != key:
                return new
        return key

    def learn(self, a: object, b: object, allowed: AllowedMapping) -> None:
        """Make all the pairs that `allowed` accepts between two structures."""
        known = -1
        while known < len(self._partners):  # repeat, since a new pair can make another one unique
            known = len(self._partners)
            for x, y in self._candidates(a, b):
                is_free = _handle(x) not in self._partners and _handle(y) not in self._taken
                if is_free and allowed(x, y):
                    self._partners[_handle(x)] = y
                    self._taken.add(_handle(y))

    def _candidates(self, a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
        if type(a) is not type(b):
            return
        if isinstance(a, list | tuple):
            if len(a) == len(b):
                for x, y in zip(a, b, strict=True):
                    yield from self._candidates(x, y)
        elif isinstance(a, set | dict):
            partners, only_a, only_b = self.match(a, b)
            if len(only_a) == len(only_b) == 1 and type(only_a[0]) is type(only_b[0]):
                yield only_a[0], only_b[0]
                partners, _, _ = self.match(a, b)
            if isinstance(a, dict):
                for key in sorted_any(partners):
                    yield from self._candidates(a[key], b[partners[key]])
        elif not (_is_array(a) or _is_array(b) or _equal(a, b)):
            yield a, b


def _handle(value: object) -> Hashable:
    """Return a dict key for any value, unhashable ones too, that keeps 1 apart from True."""
    try:
        hash(value)
    except TypeError:
        return RefIdEq(value)
    return type(value), value
