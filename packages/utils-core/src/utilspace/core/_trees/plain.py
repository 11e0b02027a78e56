"""Trees of plain values as JSON data, for checkpoints and for messages between ranks.

None, booleans, strings, lists and the numbers that JSON holds exactly stand for themselves.
Anything else is an object whose first key says what it is. Checkpoints store this form.
"""

import base64
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .aliases import KeyPath, Tree
from .branches import Branch, split_branch
from .walk import MAX_DEPTH, format_path

Json: TypeAlias = Any
"""What `json.dumps` takes, without NaN or infinities."""

_EXACT_IN_JSON = 2**53
_SCALARS = (type(None), int, float, complex, str, bytes)


@dataclass(frozen=True)
class Encoder:
    """Turns trees into JSON data.

    Attributes:
        special: Is asked first about every node but a key. It returns a JSON object with a first
            key of its own, for an array say, or None to leave the node to the encoder.
        action: What errors say cannot be done: "save" or "send".
    """

    special: Callable[[KeyPath, Any], Json | None]
    action: str

    def encode(self, node: Tree, path: KeyPath = ()) -> Json:
        """Encode the node at `path`, or raise an error that gives the path of what is unfit."""
        _check_depth(len(path))
        encoded = self.special(path, node)
        if encoded is not None:
            return encoded
        if isinstance(node, _SCALARS):
            return _encode_scalar(node)
        branch = split_branch(node)
        if branch is None:
            raise TypeError(
                f"cannot {self.action} {format_path(path)}: expected an array, a number, "
                f"a string, bytes or None, found {type(node).__name__}"
            )
        return self._encode_branch(node, branch, path)

    def _encode_branch(self, node: Tree, branch: Branch, path: KeyPath) -> Json:
        pairs = zip(branch.keys, branch.children, strict=True)
        items = [self.encode(child, (*path, key)) for key, child in pairs]
        if isinstance(branch.keys, range):
            if isinstance(node, tuple):
                return {"tuple": items}
            if isinstance(node, list | deque):
                return items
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
        return {"dict": items, "keys": keys}

    def _encode_key(self, key: Hashable, path: KeyPath, depth: int) -> Json:
        _check_depth(depth)
        if isinstance(key, tuple):
            return {"tuple": [self._encode_key(item, path, depth + 1) for item in key]}
        if isinstance(key, np.generic):
            key = key.item()
        if not isinstance(key, _SCALARS):
            raise TypeError(
                f"cannot {self.action} {format_path(path)}: expected keys that are strings, "
                f"numbers or tuples, found {type(key).__name__}"
            )
        return _encode_scalar(key)


def _encode_scalar(value: object) -> Json:
    if isinstance(value, int) and abs(value) > _EXACT_IN_JSON:
        return {"int": hex(value)}  # Python refuses very long decimal numbers
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": float.__repr__(value)}
    if isinstance(value, complex):
        return {"complex": complex.__repr__(value)}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    return value


def decode(data: Json, special: Callable[[dict[str, Json]], Any], depth: int = 0) -> Tree:
    """Undo `Encoder.encode` on data that may be damaged, or raise ValueError.

    `special` gets each JSON object of a kind unknown here, and returns what shall stand there.
    """
    _check_depth(depth)

    def decode_all(items: list[Json]) -> list[Tree]:
        return [decode(item, special, depth + 1) for item in items]

    match data:
        case list(items):
            return decode_all(items)
        case {"tuple": list(items)}:
            return tuple(decode_all(items))
        case {"dict": list(items), "keys": list(keys)}:
            return _make_dict(decode_all(keys), decode_all(items))
        case {"counter": list(items), "keys": list(keys)}:
            return Counter(_make_dict(decode_all(keys), decode_all(items)))
        case {"ordered": list(items), "keys": list(keys), "metadata": metadata}:
            ordered = OrderedDict(_make_dict(decode_all(keys), decode_all(items)))
            if metadata is not None:
                vars(ordered)["_metadata"] = decode(metadata, special, depth + 1)
            return ordered
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": str(digits)}:
            return float(digits)
        case {"complex": str(digits)}:
            return complex(digits)
        case {"bytes": str(text)}:
            return base64.b64decode(text, validate=True)
        case dict():
            return special(data)
    return data


def _make_dict(keys: list[Any], children: list[Tree]) -> dict[Hashable, Tree]:
    try:
        made = dict(zip(keys, children, strict=True))
    except (TypeError, ValueError):  # a key that cannot be hashed, or one too many or few
        made = None
    if made is None or len(made) != len(keys):
        raise ValueError("the keys in the outline of its tree are damaged")
    return made


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise ValueError(f"the tree reaches the limit of {MAX_DEPTH} levels, or contains itself")
