"""A tree comes back the same from a file and from a run, whichever backends save and load it."""

import collections
import dataclasses
import importlib

import numpy as np
import pytest

BACKENDS = ["core", "torch", "jax"]
Layer = collections.namedtuple("Layer", "w b")


@dataclasses.dataclass
class Live:
    state: dict

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def aliased(array):
    zeros = array(np.zeros(3, "f4"))
    return {"mu": zeros, "nu": zeros}


TREES = {
    "an array": lambda array: array(np.arange(6, dtype="i4").reshape(2, 3)),
    "nothing": lambda array: [None, {}, (), array(np.zeros((0, 2), "f4"))],
    "aliased": aliased,
    "transposed": lambda array: {"t": array(np.arange(6, dtype="f4").reshape(2, 3)).T},
    "own types": lambda array: {0: Layer(array(np.ones(2, "f2")), 0.5), "s": Live({"n": 1})},
    "values": lambda array: [np.float32(2), b"x" * 2000, {1, 2}, float("inf"), np.array(["a"])],
    "keys": lambda array: {"a.b": array(np.ones(1, "?")), "a": {"b": array(np.zeros(1, "?"))}},
}


def face(name):
    """Return a backend's module, and how it makes an array from NumPy's."""
    if name == "core":
        return importlib.import_module("utilspace.core"), np.array
    framework = pytest.importorskip(name)
    array = framework.tensor if name == "torch" else framework.device_put
    return importlib.import_module(f"utilspace.{name}"), array


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("loader", BACKENDS)
@pytest.mark.parametrize("saver", BACKENDS)
def test_the_same_tree_comes_back(tmp_path, saver, loader, tree):
    (saving, saved_array), (loading, loaded_array) = face(saver), face(loader)
    saved = TREES[tree](saved_array)
    saving.save_tree(tmp_path / "file", saved)
    with saving.Checkpoints(tmp_path / "run") as run:
        run.save(1, saved)

    for like in None, TREES[tree](loaded_array):
        from_file = loading.load_tree(tmp_path / "file", like=like)
        from_run = loading.Checkpoints(tmp_path / "run").load(like=like)
        assert repr(from_run) == repr(from_file)
        if tree == "aliased":
            for found in from_file, from_run:
                assert (found["mu"] is found["nu"]) == (saver == loader == "torch")
        if like is not None:
            loading.assert_trees_close(from_run, saved, rtol=0, atol=0)
