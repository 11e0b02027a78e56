"""Joining, flattening and viewing dicts."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class ObjAsDict(Mapping[str, Any]):
    """A live, read-only view of an object's attributes as a mapping; the reverse of `DictAsObj`.

    A lookup finds any attribute, inherited ones and properties too. Iteration and `len` cover
    `vars(obj)`.

    Examples:
        >>> from types import SimpleNamespace
        >>> "{width}x{depth}".format_map(ObjAsDict(SimpleNamespace(width=512, depth=6)))
        '512x6'
    """

    __module__ = "utilspace.core"

    def __init__(self, obj: object) -> None:
        self._obj = obj

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str):
            raise KeyError(key)
        try:
            return getattr(self._obj, key)
        except AttributeError as error:
            raise KeyError(key) from error

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self._obj))

    def __len__(self) -> int:
        return len(vars(self._obj))

    def items(self) -> ItemsView[str, Any]:
        """Return the names and values of the object's own attributes."""
        return vars(self._obj).items()


class DictAsObj:
    """An object whose attributes are a dict's entries; a change to either shows in both.

    Examples:
        >>> options = {"lr": 0.1}
        >>> view = DictAsObj(options)
        >>> view.steps = 100
        >>> view.lr, options
        (0.1, {'lr': 0.1, 'steps': 100})
    """

    __module__ = "utilspace.core"

    def __init__(self, dikt: dict[str, Any]) -> None:
        self.__dict__ = dikt

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def dict_joined(*ds: Mapping[K, V]) -> dict[K, V]:
    """Return a new dict with the entries of all; of equal keys, the last one's value wins.

    For two dicts, `a | b` does the same.

    Examples:
        >>> dict_joined({"a": 1, "b": 1}, {"a": 2})
        {'a': 2, 'b': 1}
    """
    joined: dict[K, V] = {}
    for entries in ds:
        joined.update(entries)
    return joined


def dict_zip(keys: Iterable[K], values: Iterable[V]) -> dict[K, V]:
    """Return the dict that gives each key the value at its position.

    Raises:
        ValueError: If the lengths differ.

    Examples:
        >>> dict_zip("ab", [1, 2])
        {'a': 1, 'b': 2}
    """
    keys, values = list(keys), list(values)
    if len(keys) != len(values):
        raise ValueError(f"expected one value per key, found {len(values)} for {len(keys)} keys")
    return dict(zip(keys, values, strict=True))


def sorted_values_from_dict(d: Mapping[Any, V]) -> list[V]:
    """Return the values in the order of their sorted keys.

    Examples:
        >>> sorted_values_from_dict({"b": 1, "a": 2})
        [2, 1]
    """
    return [d[key] for key in sorted(d.keys())]


def deep_update_dict_values(d: dict[Any, Any], key: object, new_value: object) -> None:
    """Set `key` to `new_value`, in place, in `d` and each dict nested in it that has the key.

    Dicts inside lists or other objects are left alone.

    Examples:
        >>> net = {"dropout": 0.1, "encoder": {"dropout": 0.3}, "output": {}}
        >>> deep_update_dict_values(net, "dropout", 0)
        >>> net
        {'dropout': 0, 'encoder': {'dropout': 0}, 'output': {}}
    """
    pending, seen = [d], {}
    while pending:
        current = pending.pop()
        if id(current) not in seen:  # a second visit would enter `new_value`, or never end
            seen[id(current)] = current
            pending += [value for value in current.values() if isinstance(value, dict)]
            if key in current:
                current[key] = new_value


def flatten_dict(d: Mapping[str, Any]) -> dict[str, Any]:
    """Return a flat dict whose keys are the dotted paths through nested dicts.

    Only dicts are entered, and an empty one leaves no key. If paths collide, the last is kept.

    Examples:
        >>> flatten_dict({"optim": {"lr": 0.1, "betas": [0.9, 0.99]}, "seed": 1})
        {'optim.lr': 0.1, 'optim.betas': [0.9, 0.99], 'seed': 1}
    """
    flat = {}
    for key, value in d.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{path}": leaf for path, leaf in flatten_dict(value).items()})
        else:
            flat[key] = value
    return flat
