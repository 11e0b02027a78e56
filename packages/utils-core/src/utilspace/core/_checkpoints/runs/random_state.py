"""The global generators of Python and NumPy, and random states as bytes."""

import json
import random
from typing import Any

import numpy as np

from ..._trees.aliases import KeyPath, Tree
from ..._trees.plain import Encoder, Json, decode


def get_random_state() -> dict[str, Tree]:
    """Return the state of both generators, in the form that utils-torch has for them."""
    version, words, gauss = random.getstate()
    python = {
        "version": version,
        "words": np.array(words, np.uint32),
        "has_gauss": gauss is not None,
        "gauss": gauss or 0.0,
    }
    return {"python": python, "numpy": np.random.get_state(legacy=False)}


def set_random_state(state: dict[str, Any]) -> None:
    """Undo `get_random_state`."""
    python, gauss = state["python"], None
    if python["has_gauss"]:
        gauss = python["gauss"]
    random.setstate((python["version"], tuple(python["words"].tolist()), gauss))
    np.random.set_state(state["numpy"])


def seed_generators(seed: int) -> None:
    """Seed both generators."""
    random.seed(seed)
    np.random.seed(seed)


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
