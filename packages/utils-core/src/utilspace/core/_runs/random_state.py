"""The global generators of Python and NumPy, and random states as bytes."""

import json

import numpy as np

from .._frameworks.lookup import adapter
from .._frameworks.protocol import Framework
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Encoder, Json, decode


def in_use(framework: str) -> list[Framework]:
    """Return the adapters whose global generators a backend saves."""
    return [adapter(name) for name in dict.fromkeys(["numpy", framework])]


def pack(state: Tree) -> bytes:
    """Return a random state as JSON text."""

    def vector(path: KeyPath, node: object) -> Json | None:
        if isinstance(node, np.ndarray):
            return {"vector": node.tobytes().hex(), "dtype": node.dtype.str}
        return None

    data = json.dumps(Encoder(vector, "save").encode(state)).encode()
    return data + b" " * (-len(data) % 256)  # a steady size lets `Stage` keep its arrays


def unpack(data: bytes) -> Tree:
    """Undo `pack`."""

    def vector(node: dict[str, Json]) -> Tree:
        return np.frombuffer(bytearray.fromhex(node["vector"]), node["dtype"])

    return decode(json.loads(data), vector)
