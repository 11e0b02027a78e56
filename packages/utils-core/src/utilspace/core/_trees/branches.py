"""How each kind of container is taken apart and put together again."""

import copy
import sys
from collections import Counter, OrderedDict, UserDict, UserString, defaultdict, deque
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
)
from functools import partial
from types import SimpleNamespace
from typing import Any

from .._frameworks.pytrees import is_registered, split_registered
from .omegaconf import is_config, split_config, unlocked

# JAX registers these too, but would sort their keys or drop their attributes.
_STANDARD = (dict, list, tuple, OrderedDict, defaultdict, deque, type(None))
_COMMON_LEAVES = frozenset({type(None), bool, int, float, str})
_FLAT_SEQUENCES = (str, UserString, bytes, bytearray, memoryview, range)


class Branch:
    """One container of a tree, taken apart.

    Attributes:
        keys: The dict key, index or field name of each child.
        children: What the container holds, in its own order.
        rebuild: Takes a list of new children and returns a new container like the old one.
    """

    __slots__ = ("children", "keys", "rebuild")

    def __init__(
        self, keys: Sequence[Hashable], children: Sequence[Any], rebuild: Callable[[list[Any]], Any]
    ) -> None:
        self.keys = keys
        self.children = children
        self.rebuild = rebuild


def split_branch(node: object) -> Branch | None:
    """Take one level of a tree apart; return None for a leaf.

    Mappings, lists, tuples, deques and dataclass instances are branches, and so is any type
    registered with `jax.tree_util`. Everything else, None included, is a leaf.

    Examples:
        >>> branch = split_branch({"b": 1, "a": 2})
        >>> branch.keys, branch.rebuild([3, 4])
        (['b', 'a'], {'b': 3, 'a': 4})
    """
    kind = type(node)
    if isinstance(node, tuple) and hasattr(kind, "_fields") and hasattr(kind, "_make"):
        return Branch(node._fields, node, partial(_new_tuple, node))  # type: ignore[attr-defined]
    if kind not in _STANDARD and is_registered(node):
        return Branch(*split_registered(node))
    if isinstance(node, Mapping):
        if is_config(node):
            return Branch(*split_config(node))
        keys = list(node)
        return Branch(keys, list(node.values()), partial(_new_mapping, node, keys))
    if isinstance(node, tuple):
        return Branch(range(len(node)), node, partial(_new_tuple, node))
    if isinstance(node, (list, deque)):
        return Branch(range(len(node)), list(node), partial(_new_list, node))
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        names = [f.name for f in fields(kind) if hasattr(node, f.name)]  # type: ignore[arg-type]
        children = [getattr(node, name) for name in names]
        return Branch(names, children, partial(_new_dataclass, node, names))
    return None


def split_container(node: object) -> Branch | None:
    """Do as `split_branch`, and take apart also namespaces and any sequence, as saving does."""
    if type(node) in _COMMON_LEAVES:
        return None
    branch = split_branch(node)
    if branch is not None:
        return branch
    if is_config(node):
        return Branch(*split_config(node))
    if is_namespace(node):
        names = list(vars(node))
        return Branch(names, list(vars(node).values()), partial(_new_namespace, node, names))
    if isinstance(node, Sequence) and not isinstance(node, _FLAT_SEQUENCES):
        return Branch(range(len(node)), list(node), partial(_new_sequence, node))
    return None


def split_resizable(like: object, node: object) -> Branch | None:
    """Take apart a list or dict, to be rebuilt in the type of `like` if that can be of any size."""
    if isinstance(node, list) and isinstance(like, list | deque):
        return Branch(range(len(node)), node, partial(_new_list, like))
    if isinstance(node, list) and isinstance(like, MutableSequence):
        return Branch(range(len(node)), node, partial(_new_sequence, like))
    if isinstance(node, dict) and isinstance(like, defaultdict | OrderedDict | Counter):
        empty = copy.copy(like)
        empty.clear()
        return Branch(list(node), list(node.values()), partial(_new_mapping, empty, list(node)))
    return None


def is_namespace(node: object) -> bool:
    """Tell whether a node is a namespace of `types` or of `argparse`."""
    return isinstance(
        node, (SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ()))
    )


def _new_mapping(old: Any, keys: Iterable[Hashable], values: list[Any]) -> Any:
    items = list(zip(keys, values, strict=True))  # only some mappings need keys that hash
    if type(old) is dict or not isinstance(old, MutableMapping):
        return type(old)(dict(items))
    try:
        new = _copy_of_mapping(old)
        for key, value in items:
            new[key] = value
    except (TypeError, ValueError, NotImplementedError):  # a dict subclass that is frozen
        return type(old)(dict(items))  # type: ignore[call-arg]
    return new


def _copy_of_mapping(old: Any) -> Any:
    if not isinstance(old, dict | UserDict):
        # A shallow copy would share its storage. The memo keeps the entries from being copied.
        return copy.deepcopy(old, {id(part): part for entry in old.items() for part in entry})
    new = copy.copy(old)
    if getattr(old, "__dict__", None) is old:  # a dict whose entries are also its attributes
        vars(new).clear()
        object.__setattr__(new, "__dict__", new)
    return new


def _new_tuple(old: Any, items: list[Any]) -> Any:
    try:
        new = tuple.__new__(type(old), items)  # skips a constructor of unknown signature
    except TypeError:  # types written in C, such as torch.Size and torch.return_types.max
        return type(old)(items)
    if hasattr(old, "__dict__"):
        vars(new).update(vars(old))
    return new


def _new_list(old: Any, items: list[Any]) -> Any:
    new = copy.copy(old)
    new.clear()
    new.extend(items)
    if hasattr(old, "__dict__"):  # copying a deque drops them
        vars(new).update(vars(old))
    return new


def _new_sequence(old: Any, items: list[Any]) -> Any:
    if not isinstance(old, MutableSequence):
        return type(old)(items)
    new = copy.deepcopy(old)  # a shallow copy would share its storage
    with unlocked(new):
        del new[:]
        new.extend(items)
    return new


def _new_namespace(old: Any, names: Iterable[str], values: list[Any]) -> Any:
    new = copy.copy(old)
    vars(new).update(zip(names, values, strict=True))
    return new


def _new_dataclass(old: Any, names: Iterable[str], values: list[Any]) -> Any:
    # `replace` refuses init=False fields and reruns __post_init__; `copy` trips over unset ones.
    new = old.__new__(type(old))
    attributes: Any = object.__getstate__(old) or {}
    if isinstance(attributes, tuple):
        instance_dict, slots = attributes
        attributes = (instance_dict or {}) | slots
    for name, value in (attributes | dict(zip(names, values, strict=True))).items():
        object.__setattr__(new, name, value)
    return new
