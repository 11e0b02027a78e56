"""Trees of plain values as JSON data, for checkpoints and for messages between ranks.

None, booleans, strings, lists and the numbers that JSON holds exactly stand for themselves.
Anything else is an object whose first key says what it is. Checkpoints store this form.
"""

import json
import sys
from argparse import Namespace
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .aliases import KeyPath, Tree
from .branches import Branch, split_container
from .scalars import UNKNOWN, Json, decode_scalar, encode_scalar
from .walk import MAX_DEPTH, format_path

__all__ = ["Encoder", "Json", "Special", "Window", "check_depth", "decode"]

Special = Callable[[KeyPath, Any], Json | None]


class Window(list[Any]):
    """The items of a deque that had a `maxlen`."""

    maxlen: int


class Encoder:
    """Turns trees into JSON data.

    Attributes:
        special: Is asked first about every node but a key. It returns a JSON object with a first
            key of its own, for an array say, or None to leave the node to the encoder.
        action: What errors say cannot be done: "save" or "send".
    """

    def __init__(self, special: Special, action: str) -> None:
        self.special = special
        self.action = action

    def encode(self, node: Tree, path: KeyPath = ()) -> Json:
        """Encode the node at `path`, or raise an error that gives the path of what is unfit."""
        check_depth(len(path))
        encoded = self._encode_special(path, node)
        if encoded is not None:
            return encoded
        encoded = encode_scalar(node)
        if encoded is not UNKNOWN:
            return encoded
        if isinstance(node, set | frozenset):
            return self._encode_set(node, path, len(path))
        branch = split_container(node)
        if branch is None:
            raise TypeError(
                f"cannot {self.action} {format_path(path)}: expected an array, a container or "
                f"a plain value, found {type(node).__name__}"
            )
        pairs = zip(branch.keys, branch.children, strict=True)
        items = [self.encode(child, (*path, key)) for key, child in pairs]
        return self._encode_container(node, branch, items, path)

    def _encode_special(self, path: KeyPath, node: Any) -> Json | None:
        return self.special(path, node)

    def _encode_container(
        self, node: Tree, branch: Branch, items: list[Json], path: KeyPath
    ) -> Json:
        if isinstance(branch.keys, range):
            return {"tuple": items} if isinstance(node, tuple) else items
        if len(set(branch.keys)) != len(items):
            raise ValueError(
                f"cannot {self.action} {format_path(path)}: two of its children have one key"
            )
        keys = [self._encode_key(key, path, len(path) + 1) for key in branch.keys]
        if isinstance(node, Counter):  # the milestones of torch's MultiStepLR, which needs the type
            return {"counter": items, "keys": keys}
        if isinstance(node, OrderedDict):
            # torch keeps the versions of a model's modules in this attribute of its state dict.
            metadata = getattr(node, "_metadata", None)
            plain_only = Encoder(lambda path, node: None, self.action)
            metadata = plain_only.encode(metadata, (*path, "_metadata"))
            return {"ordered": items, "keys": keys, "metadata": metadata}
        if type(node) is Namespace:
            return {"namespace": items, "keys": keys}
        if type(node) is SimpleNamespace:
            return {"simple_namespace": items, "keys": keys}
        return {"dict": items, "keys": keys}

    def _encode_set(self, members: set[Any] | frozenset[Any], path: KeyPath, depth: int) -> Json:
        items = [self._encode_key(member, path, depth + 1) for member in members]
        items.sort(key=repr)  # a set's own order differs from one process to the next
        return {"frozenset" if isinstance(members, frozenset) else "set": items}

    def _encode_key(self, key: Hashable, path: KeyPath, depth: int) -> Json:
        """Encode a key or a member of a set, if what comes back will be found by the original."""
        check_depth(depth)
        if type(key) is str:
            return key
        if isinstance(key, tuple):
            return {"tuple": [self._encode_key(item, path, depth + 1) for item in key]}
        if isinstance(key, frozenset):
            return self._encode_set(key, path, depth)
        if isinstance(key, np.generic) and key.dtype.kind in "biufcSU":
            encoded = encode_scalar(key.item())
        else:
            encoded = encode_scalar(key)
        if encoded is UNKNOWN or not _comes_back(key, encoded):
            raise TypeError(
                f"cannot {self.action} {format_path(path)}: expected keys that come back as they "
                f"were, such as strings, numbers or tuples, found {type(key).__name__} {key!r}"
            )
        return encoded


def _comes_back(key: Hashable, encoded: Json) -> bool:
    if type(key) is int:
        return True
    decoded = json.loads(json.dumps(encoded, ensure_ascii=False))
    if isinstance(decoded, dict):
        decoded = decode_scalar(decoded)
    return key in {decoded}


def decode(data: Json, special: Callable[[dict[str, Json]], Any], depth: int = 0) -> Tree:
    """Undo `Encoder.encode` on data that may be damaged, or raise ValueError.

    `special` gets each JSON object of a kind unknown here, and returns what shall stand there.
    """
    check_depth(depth)
    if not isinstance(data, list | dict):
        return data

    def decode_all(items: list[Json]) -> list[Tree]:
        return [decode(item, special, depth + 1) for item in items]

    match data:
        case list(items):
            return decode_all(items)
        case {"array": _} | {"tensor": _} | {"jax_array": _} | {"ndarray": _}:  # the commonest
            return special(data)
        case {"tuple": list(items), "maxlen": int(maxlen)} if len(items) <= maxlen <= sys.maxsize:
            window = Window(decode_all(items))
            window.maxlen = maxlen
            return window
        case {"tuple": list(items)}:
            return tuple(decode_all(items))
        case {"set": list(items)}:
            return set(_make_dict(decode_all(items), items))
        case {"frozenset": list(items)}:
            return frozenset(_make_dict(decode_all(items), items))
        case {"dict": list(items), "keys": list(keys)}:
            return _make_dict(decode_all(keys), decode_all(items))
        case {"counter": list(items), "keys": list(keys)}:
            return Counter(_make_dict(decode_all(keys), decode_all(items)))
        case {"ordered": list(items), "keys": list(keys), "metadata": metadata}:
            ordered = OrderedDict(_make_dict(decode_all(keys), decode_all(items)))
            if metadata is not None:
                vars(ordered)["_metadata"] = decode(metadata, special, depth + 1)
            return ordered
        case {"namespace": list(items), "keys": list(keys)}:
            return _fill(Namespace(), _make_dict(decode_all(keys), decode_all(items)))
        case {"simple_namespace": list(items), "keys": list(keys)}:
            return _fill(SimpleNamespace(), _make_dict(decode_all(keys), decode_all(items)))
    value = decode_scalar(data)
    return special(data) if value is UNKNOWN else value


def _make_dict(keys: list[Any], children: list[Tree]) -> dict[Any, Tree]:
    try:
        made = dict(zip(keys, children, strict=True))
    except (TypeError, ValueError):  # a key that cannot be hashed, or one too many or few
        made = None
    if made is None or len(made) != len(keys):
        raise ValueError("the keys in the outline of its tree are damaged")
    return made


def _fill(namespace: object, attributes: dict[Any, Tree]) -> object:
    vars(namespace).update(attributes)
    return namespace


def check_depth(depth: int) -> None:
    """Refuse a node that is nested too deeply."""
    if depth >= MAX_DEPTH:
        raise ValueError(f"the tree reaches the limit of {MAX_DEPTH} levels, or contains itself")
