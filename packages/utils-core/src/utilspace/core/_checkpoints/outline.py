"""A tree's outline: the tree as JSON data, with the name of a member in place of each array.

None, booleans, strings, lists and the numbers that JSON holds exactly stand for themselves.
Anything else is an object whose first key says what it is.
"""

import base64
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._arrays.conversion import array_kind
from .._trees.walk import MAX_DEPTH, KeyPath, format_path, split_branch

_EXACT_IN_JSON = 2**53
_MAX_INLINE_BYTES = 1024

Store = Callable[[KeyPath, Any], str]
Fetch = Callable[[str, str], Any]


def make_outline(node: Any, store: Store, path: KeyPath = ()) -> Any:
    """Outline a tree. `store` takes a path and an array, and returns the array's key."""
    _check_depth(len(path))
    if array_kind(node):
        return {"scalar" if isinstance(node, np.generic) else "array": store(path, node)}
    if isinstance(node, bytes) and len(node) > _MAX_INLINE_BYTES:
        return {"blob": store(path, np.frombuffer(node, np.uint8))}
    if _is_plain(node) or (branch := split_branch(node)) is None:
        return _outline_plain(node, path)
    pairs = zip(branch.keys, branch.children, strict=True)
    items = [make_outline(child, store, (*path, key)) for key, child in pairs]
    if isinstance(node, list | deque | tuple) and isinstance(branch.keys, range):
        return {"tuple": items} if isinstance(node, tuple) else items
    if len(set(branch.keys)) != len(items):
        raise ValueError(f"cannot save {format_path(path)}: two of its children have one key")
    keys = [_outline_key(key, path) for key in branch.keys]
    if isinstance(node, Counter):  # the milestones of torch's MultiStepLR, which needs the type
        return {"counter": items, "keys": keys}
    if not isinstance(node, OrderedDict):
        return {"dict": items, "keys": keys}
    # torch keeps the versions of a model's modules in this attribute of its state dict.
    if (metadata := getattr(node, "_metadata", None)) is not None:
        metadata = make_outline(metadata, _no_array, (*path, "_metadata"))
    return {"ordered": items, "keys": keys, "metadata": metadata}


def _no_array(path: KeyPath, array: object) -> str:
    raise TypeError(f"cannot save {format_path(path)}: expected a plain value, found an array")


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise ValueError(f"the tree reaches the limit of {MAX_DEPTH} levels, or contains itself")


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, int | float | complex | str | bytes)


def _outline_key(key: Hashable, path: KeyPath, depth: int = 1) -> Any:
    _check_depth(len(path) + depth)
    if isinstance(key, tuple):
        return {"tuple": [_outline_key(item, path, depth + 1) for item in key]}
    key = key.item() if isinstance(key, np.generic) else key
    if not _is_plain(key):
        raise TypeError(
            f"cannot save {format_path(path)}: expected keys that are strings, numbers or "
            f"tuples, found {type(key).__name__}"
        )
    return _outline_plain(key, path)


def _outline_plain(value: Any, path: KeyPath) -> Any:
    match value:
        case None | bool() | str():
            return value
        case int():
            return value if abs(value) <= _EXACT_IN_JSON else {"int": hex(value)}
        case float():
            return value if math.isfinite(value) else {"float": float.__repr__(value)}
        case complex():
            return {"complex": complex.__repr__(value)}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
    raise TypeError(
        f"cannot save {format_path(path)}: expected an array, a number, a string, bytes or None, "
        f"found {type(value).__name__}"
    )


def read_outline(outline: Any, fetch: Fetch, depth: int = 0) -> Any:
    """Build the tree of an outline that may be damaged, or raise ValueError.

    `fetch` takes "array", "scalar" or "blob" and a key, and returns what shall stand there.
    """
    _check_depth(depth)

    def read(items: list[Any]) -> list[Any]:
        return [read_outline(item, fetch, depth + 1) for item in items]

    match outline:
        case None | str() | int() | float():
            return outline
        case list(items):
            return read(items)
        case {"tuple": list(items)}:
            return tuple(read(items))
        case {"dict": list(items), "keys": list(keys)}:
            return _pair(read(keys), read(items))
        case {"counter": list(items), "keys": list(keys)}:
            return Counter(_pair(read(keys), read(items)))
        case {"ordered": list(items), "keys": list(keys), "metadata": metadata}:
            ordered = OrderedDict(_pair(read(keys), read(items)))
            if metadata is not None:
                vars(ordered)["_metadata"] = read([metadata])[0]
            return ordered
        case {"array": str(key)} | {"scalar": str(key)} | {"blob": str(key)} if len(outline) == 1:
            return fetch(next(iter(outline)), key)
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": str(digits)}:
            return float(digits)
        case {"complex": str(digits)}:
            return complex(digits)
        case {"bytes": str(text)}:
            return base64.b64decode(text, validate=True)
    raise ValueError("the outline of its tree is damaged")


def _pair(keys: Sequence[Any], children: Sequence[Any]) -> dict[Hashable, Any]:
    with suppress(TypeError):  # a key that cannot be hashed
        if len(set(keys)) == len(keys) == len(children):
            return dict(zip(keys, children, strict=True))
    raise ValueError("the keys in the outline of its tree are damaged")
