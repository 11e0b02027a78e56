"""Using as keys what cannot be hashed: by freezing it, or by its identity."""

import copyreg
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Generic, NoReturn, Self, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A dict that cannot be changed, and can be hashed if its values can.

    The hash, like equality, ignores the order. `copy()` and `|` give ordinary dicts.

    Raises:
        ValueError: On any attempt to change it.

    Examples:
        >>> {FrozenDict(a=1, b=2): "found"}[FrozenDict(b=2, a=1)]
        'found'
    """

    __module__ = "utilspace.core"

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def _refuse(self, /, *args: object, **kwargs: object) -> NoReturn:
        """Raise `ValueError`, since a FrozenDict cannot be changed."""
        raise ValueError("a FrozenDict cannot be changed; its copy() is a dict that can")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    @classmethod
    def fromkeys(cls, iterable: Iterable[Any], value: Any = None, /) -> Self:  # type: ignore[override]
        """Return a FrozenDict that gives each key the same value."""
        return cls(dict.fromkeys(iterable, value))

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would assign the entries one by one, which we refuse. They are passed as
        # state, not as an argument, so that they may refer back to this dict.
        return copyreg.__newobj__, (type(self),), (dict(self), vars(self))  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[dict[K, V], dict[str, Any]]) -> None:
        entries, attributes = state
        super().update(entries)
        vars(self).update(attributes)


def make_hashable(obj: object) -> Hashable:
    """Return a hashable form of nested data, to serve as a cache key.

    Dicts become `FrozenDict`, lists and tuples become tuples, sets become frozensets, and
    TensorFlow tensors become `RefIdEq`. Other hashable values stay as they are.

    Raises:
        TypeError: For any other unhashable value, such as a NumPy array.

    Examples:
        >>> make_hashable([1, {"a": [2]}, {3}])
        (1, {'a': (2,)}, frozenset({3}))
    """
    if isinstance(obj, dict):
        return FrozenDict({make_hashable(key): make_hashable(value) for key, value in obj.items()})
    if isinstance(obj, list | tuple):
        return tuple(map(make_hashable, obj))
    if isinstance(obj, set):
        return frozenset(map(make_hashable, obj))
    if isinstance(obj, getattr(sys.modules.get("tensorflow"), "Tensor", ())):
        return RefIdEq(obj)
    try:
        hash(obj)
    except TypeError as error:
        raise TypeError(
            f"cannot make a {type(obj).__name__} hashable; wrap it in RefIdEq to use its identity"
        ) from error
    return obj


class RefIdEq(Generic[V]):
    """A hashable reference to any object, equal only to a reference to the very same one.

    Attributes:
        obj: The object, which the reference keeps alive.

    Examples:
        >>> items = []
        >>> RefIdEq(items) == RefIdEq(items), RefIdEq(items) == RefIdEq([])
        (True, False)
    """

    __module__ = "utilspace.core"

    def __init__(self, obj: V) -> None:
        self.obj = obj

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.obj!r})"

    def __eq__(self, other: object) -> bool:
        # Not NotImplemented: an array on the other side would answer element by element.
        return isinstance(other, RefIdEq) and self.obj is other.obj

    def __hash__(self) -> int:
        return id(self.obj)


class DictRefKeys(MutableMapping[K, V]):
    """A dict that tells keys apart by identity, so that arrays, tensors and lists can be keys.

    It keeps its keys alive and in order of insertion.

    Args:
        items: A mapping, or pairs of key and value.
        **kwargs: Further entries.

    Examples:
        >>> weights = [0.5]
        >>> names = DictRefKeys([(weights, "w")])
        >>> names[weights], [0.5] in names
        ('w', False)
    """

    __module__ = "utilspace.core"

    def __init__(
        self, items: Mapping[K, V] | Iterable[tuple[K, V]] | None = None, /, **kwargs: V
    ) -> None:
        self._entries: dict[RefIdEq[K], V] = {}
        if items is None:
            items = ()
        self.update(items, **kwargs)

    def __repr__(self) -> str:
        entries = ", ".join(f"{key!r}: {value!r}" for key, value in self.items())
        return f"{type(self).__name__}({entries})"

    def __getitem__(self, key: K) -> V:
        return self._entries[RefIdEq(key)]

    def __setitem__(self, key: K, value: V) -> None:
        self._entries[RefIdEq(key)] = value

    def __delitem__(self, key: K) -> None:
        del self._entries[RefIdEq(key)]

    def __iter__(self) -> Iterator[K]:
        return (reference.obj for reference in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DictRefKeys) and self._entries == other._entries

    def __reduce__(self) -> tuple[Any, ...]:
        # Filled entry by entry, so that a shallow copy does not share `_entries`.
        attributes = {name: value for name, value in vars(self).items() if name != "_entries"}
        return type(self), (), attributes or None, None, iter(self.items())
