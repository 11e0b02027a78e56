"""What a run needs back besides values: the order of arrays in memory, and the bound of deques."""

from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import Checkpoints, PerRank, load_tree, save_tree

FIXTURE = Path(__file__).parent / "fixtures" / "order-and-bound.npz"


class Live:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


@given(st.lists(st.integers(2, 4), max_size=4), st.data())
def test_any_order_of_axes(tmp_path_factory, shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    array = np.arange(np.prod(shape)).reshape(shape).transpose(order)
    folder = tmp_path_factory.mktemp("run")
    with Checkpoints(folder) as run:
        run.save(1, [array, array, PerRank(array)])
        zeros = np.zeros(array.shape)
        *found, own = run.resume([zeros, zeros, PerRank(zeros)])[1]
        assert run.load()[0].flags.c_contiguous
    for each in *found, own.value:
        assert (each.strides, each.tolist()) == (array.strides, array.tolist())


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_a_live_object_gets_its_order_but_no_gaps(tmp_path, name):
    whole = np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0)
    repeated = np.broadcast_to(np.ones(3), (2, 3))
    save_tree(tmp_path / name, Live(whole=whole, sliced=whole[::2], repeated=repeated))
    state = load_tree(tmp_path / name, like=Live()).state
    assert state["whole"].strides == whole.strides
    assert state["sliced"].flags.c_contiguous and state["repeated"].flags.c_contiguous
    assert np.array_equal(state["sliced"], whole[::2])


@pytest.mark.parametrize("maxlen", [0, 2, 5])
@pytest.mark.parametrize("fresh", [{}, {"recent": None}, {"recent": defaultdict(list)}])
def test_a_deque_that_the_fresh_state_lacks_keeps_its_bound(tmp_path, fresh, maxlen):
    window = deque([1, 2], maxlen)
    with Checkpoints(tmp_path) as run:
        run.save(1, PerRank(Live(recent={"loss": window})))
        found = run.resume(PerRank(Live(**fresh)))[1].value.state["recent"]["loss"]
    assert (type(found), found, found.maxlen) == (deque, window, maxlen)


def test_as_plain_data_a_deque_is_a_list_or_what_like_has(tmp_path):
    path = tmp_path / "a.npz"
    save_tree(path, {"recent": deque([1, 2], 2)})
    assert type(load_tree(path)["recent"]) is list
    assert type(load_tree(path, like=Live(recent=[])).state["recent"]) is list
    assert load_tree(path, like=Live(recent=deque(maxlen=9))).state["recent"].maxlen == 9
    with pytest.raises(ValueError, match="recent is of type list in the file"):
        load_tree(path, like={"recent": 0})


@pytest.mark.parametrize("converted", [False, True])
def test_a_stored_file_still_loads(tmp_path, run_python, converted):
    path = FIXTURE
    if converted:
        path = tmp_path / "a.safetensors"
        command = "import runpy; runpy.run_module('utilspace.core', run_name='__main__')"
        run_python(command, "convert", str(FIXTURE), str(path))
    state = load_tree(path, like=Live()).state
    assert state["x"].transpose(2, 0, 1).flags.c_contiguous
    assert state["x"].transpose(2, 0, 1).ravel().tolist() == list(range(24))
    assert (list(state["recent"]), state["recent"].maxlen) == ([1, 2], 3)
