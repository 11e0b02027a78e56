"""The fixtures of version 3 of the record, which utils-torch wrote."""

import json
from pathlib import Path

import numpy as np
import pytest

from utilspace.core import load_tree
from utilspace.core._checkpoints.opening import open_reader

TESTS = Path(__file__).parents[1]
FILES = [TESTS / "checkpoints/fixtures/tree-v3.npz", TESTS / "formats/fixtures/tree-v3.safetensors"]


@pytest.mark.parametrize("path", FILES, ids=["npz", "safetensors"])
def test_version_3_still_loads(path):
    tree = json.loads(json.dumps(load_tree(path), default=np.ndarray.tolist))
    assert tree["model"] == {"0.weight": [[1, 2], [3, 4]], "1.weight": [[1, 2], [3, 4]]}
    assert tree["optimizer"]["state"] == {"0": {"momentum_buffer": [[0.25] * 2] * 2}}
    assert tree["loader"] == {"order": [2, 0, 1], "offset": 5}
    assert tree["fortran"] == [[0, 1, 2], [3, 4, 5]]
    assert list(tree["sparse"].values()) == ["sparse_coo", [3], [[1, 1]], [1, 2], False]
    with open_reader(path) as reader:
        [first] = reader.ties.values()
        assert reader.notes["optimizer"] == {"type": "SGD", "parameters": [first]}
        assert reader.traits["fortran"].order == (1, 0)
