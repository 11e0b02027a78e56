"""Changing a container in place, so that whoever holds it sees the new children."""

from collections import deque
from collections.abc import Hashable, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import nullcontext
from typing import Any

from .._frameworks.pytrees import is_registered
from .branches import Branch, is_namespace
from .omegaconf import is_config, unlocked

_BUILT_IN = frozenset({dict, list, deque})
_IMMUTABLE = (type(None), bool, int, float, str)


def is_mutable(container: Any, branch: Branch) -> bool:
    """Tell whether `refill` will work."""
    kind: Any = type(container)
    if kind in _BUILT_IN or is_namespace(container):
        return True
    if isinstance(container, MutableMapping | MutableSequence):
        return is_config(container) or _takes_items(branch)
    if isinstance(container, Mapping | Sequence):
        return False
    if hasattr(kind, "__dataclass_params__") and not is_registered(container):
        return not kind.__dataclass_params__.frozen
    is_ordinary = kind.__setattr__ is object.__setattr__ and kind.__new__ is object.__new__
    return is_ordinary and (hasattr(container, "__dict__") or hasattr(kind, "__dataclass_params__"))


def refill(container: Any, branch: Branch, keys: Sequence[Hashable], children: list[Any]) -> None:
    """Replace all that a container holds, which is `branch`. Only a collection gets other keys."""
    if isinstance(container, MutableMapping | MutableSequence):
        with unlocked(container) if type(container) not in _BUILT_IN else nullcontext():
            _refill_collection(container, branch, keys, children)
        return
    attributes: Any = zip(keys, children, strict=True)
    if is_registered(container) and not all(hasattr(container, str(key)) for key in keys):
        attributes = vars(branch.rebuild(children)).items()
    for name, value in attributes:
        object.__setattr__(container, name, value)


def rehearse(container: Any, branch: Branch, keys: Sequence[Hashable], children: list[Any]) -> None:
    """Change nothing, but raise what `refill` would for a collection that checks its entries."""
    if type(container) not in _BUILT_IN and isinstance(container, MutableMapping | MutableSequence):
        refill(branch.rebuild(list(branch.children)), branch, keys, children)


def _refill_collection(
    container: Any, branch: Branch, keys: Sequence[Hashable], children: list[Any]
) -> None:
    old = dict(zip(branch.keys, branch.children, strict=True))
    is_sequence = isinstance(container, MutableSequence)
    is_rebuilt = isinstance(container, dict | list | deque) and list(keys) != list(old)
    if type(container) in _BUILT_IN or is_rebuilt:
        container.clear()
        old = {}
    kept = set(keys)
    for key in reversed([key for key in old if key not in kept]):
        del container[key]
    for key, child in zip(keys, children, strict=True):
        if key not in old and is_sequence:
            container.append(child)
        elif key not in old or not _is_same(old[key], child):  # a config keeps its interpolations
            container[key] = child


def _is_same(old: object, new: object) -> bool:
    is_plain = isinstance(old, _IMMUTABLE) and isinstance(new, _IMMUTABLE)
    return old is new or (is_plain and repr(old) == repr(new))


def _takes_items(branch: Branch) -> bool:
    """Try on a copy, since a frozen or read-only collection may have a mutable base class."""
    if not branch.keys:
        return True
    copy = branch.rebuild(list(branch.children))
    try:
        copy[branch.keys[0]] = branch.children[0]
    except Exception:  # each library has an error of its own for this
        return False
    return True
