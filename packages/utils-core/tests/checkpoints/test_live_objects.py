import collections
import dataclasses
import enum
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import (
    Checkpoints,
    DamagedFileError,
    PerRank,
    assert_trees_close,
    load_tree,
    save_tree,
    tree_map,
    tree_summary,
)

Point = collections.namedtuple("Point", "x y")
ORDER_AND_BOUND = Path(__file__).parent / "fixtures" / "order-and-bound.npz"


class Live:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Refusing(Live):
    def load_state_dict(self, state):
        raise KeyError("epoch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def test_an_object_is_saved_as_its_state_and_restored_in_place(path):
    save_tree(path, {"a": [Live(w=np.ones(2), step=7)]})
    assert repr(load_tree(path)) == "{'a': [{'w': array([1., 1.]), 'step': 7}]}"
    fresh = Live(w=np.zeros(2), step=0)
    assert load_tree(path, like={"a": [fresh]})["a"][0] is fresh
    assert repr(fresh.state) == "{'w': array([1., 1.]), 'step': 7}"


def test_a_state_may_have_grown_and_keeps_the_types_of_the_fresh_one(path):
    def make(window, counts, rows, best):
        return Live(
            window=collections.deque(window, maxlen=2),
            counts=collections.defaultdict(int, counts),
            history=collections.UserList(window),
            rows=np.ones((rows, 2)),
            point=Point(rows, 0),
            best=best,
            score=abs,
        )

    saved, fresh = make([1, 2], {"b": 1, "a": 2}, 3, [Point(1, 2)]), make([], {"z": 0}, 0, None)
    save_tree(path, saved)
    load_tree(path, like=fresh)
    assert repr(fresh.state) == repr(saved.state | {"best": [{"x": 1, "y": 2}]})


def test_live_objects_inside_a_state_are_restored_too(path):
    save_tree(path, Live(inner=Live(step=7)))
    inner = Live(step=0)
    assert load_tree(path, like=Live(inner=inner)).state["inner"] is inner
    assert inner.state == {"step": 7}


@dataclasses.dataclass
class Progress:
    step: int = 0
    losses: list = dataclasses.field(default_factory=list)

    def state_dict(self):
        return {"global_step": self.step}

    def load_state_dict(self, state):
        self.step = state["global_step"]


class Totals(collections.UserDict):
    state_dict = load_state_dict = Refusing.load_state_dict


class Seen:
    """Adds to a container an attribute that only its state dict knows."""

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


class SeenProgress(Seen, Progress):
    pass


class SeenDict(Seen, dict):
    pass


@pytest.mark.parametrize("make", [Progress, lambda step: Totals(step=step)])
def test_a_container_with_the_two_methods_is_changed_only_beside_live_objects(path, make):
    like = make(0)
    save_tree(path, [make(7), {}])
    assert load_tree(path, select=(0, "step")) == 7
    assert (load_tree(path, like=[like, {}])[0], like) == (make(7), make(0))
    assert load_tree(path, like=[like, Live()])[0] is like
    assert like == make(7)


def test_such_a_containers_fields_may_have_grown(path):
    save_tree(path, [Progress(2, [0.5, 0.25]), Live()])
    assert load_tree(path, like=[Progress(), Live()])[0] == Progress(2, [0.5, 0.25])


def test_such_a_container_takes_its_state_dict_too(path):
    like = Progress()
    save_tree(path, Progress(7).state_dict())
    assert load_tree(path, like=like) is like and like.step == 7
    save_tree(path, {"epoch": 1})
    with pytest.raises(ValueError, match="epoch is in the file but not"):
        load_tree(path, like=like)


@pytest.mark.parametrize("kind", [SeenProgress, SeenDict])
def test_a_container_that_holds_more_than_its_fields_is_a_live_object(path, kind):
    like = kind(0)
    save_tree(path, [kind(9)])
    assert load_tree(path, like=[like])[0] is like and like.seen == 9
    assert [leaf.path for leaf in tree_summary(like)] == ["seen"]
    with pytest.raises(AssertionError, match="seen"):
        assert_trees_close(like, kind(0))


def test_a_file_with_only_its_fields_loads_with_a_warning(path):
    save_tree(path, {"progress": {"step": 7, "losses": []}})
    with pytest.warns(RuntimeWarning, match="only the fields of progress"):
        assert load_tree(path, like={"progress": SeenProgress(0)})["progress"].step == 7


@pytest.mark.parametrize("seed", [1, [2**100, 3], np.arange(3)])
def test_a_generator_does_not_spawn_the_same_children_again(path, seed):
    saved, fresh = np.random.default_rng(seed), np.random.default_rng(2)
    saved.spawn(2)
    save_tree(path, saved)
    load_tree(path, like=fresh)
    assert fresh.spawn(1)[0].random() == saved.spawn(1)[0].random()
    save_tree(path, np.random.default_rng(3))
    assert load_tree(path, like=fresh).random() == np.random.default_rng(3).random()


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda g: g.integers(9, dtype=np.uint32, size=5).tolist()),
        (lambda seed: np.random.Generator(np.random.Philox(seed)), lambda g: g.random()),
        (np.random.RandomState, lambda g: g.normal()),
        (np.random.MT19937, lambda g: g.random_raw()),
        (random.Random, lambda g: g.gauss(0, 1)),
    ],
)
def test_a_generator_goes_on_where_it_was(path, make, draw):
    saved, fresh = make(1), make(2)
    draw(saved)
    save_tree(path, [saved])
    assert load_tree(path, like=[fresh])[0] is fresh
    assert [draw(fresh), draw(fresh)] == [draw(saved), draw(saved)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.random.PCG64DXSM(0), "b is a PCG64 generator in the file, but a PCG64DXSM in"),
        (np.ones(2), "b is of type dict in the file, but an array"),
    ],
)
def test_nothing_is_restored_if_anything_does_not_fit(path, other, message):
    save_tree(path, {"a": Live(step=7), "b": np.random.default_rng(0)})
    fresh = Live(step=0)
    with pytest.raises(ValueError, match=message):
        load_tree(path, like={"a": fresh, "b": other})
    assert fresh.state == {"step": 0}


def test_a_state_with_keys_that_nothing_could_give_back_is_refused(path):
    key = enum.Enum("Split", ["TRAIN"]).TRAIN
    for counts in {key: 1}, {key}:
        with pytest.raises(TypeError, match="cannot save counts: expected keys that come back"):
            save_tree(path, Live(counts=counts))


def test_a_leaf_is_no_state(path):
    save_tree(path, {"a": None})
    with pytest.raises(ValueError, match="a is None in the file, but of type Live"):
        load_tree(path, like={"a": Live()})


def test_nothing_is_restored_from_a_damaged_file(path):
    save_tree(path, [Live(step=7), np.frombuffer(b"weights", np.uint8)])
    path.write_bytes(path.read_bytes().replace(b"weights", b"wEights"))
    fresh = Live(step=0)
    with pytest.raises(DamagedFileError):
        load_tree(path, like=[fresh, np.zeros(7)])
    assert fresh.state == {"step": 0}


def test_an_object_that_refuses_its_state_is_named_with_those_before_it(path):
    save_tree(path, {"a": {}, "b": {}})
    with pytest.raises(KeyError) as caught:
        load_tree(path, like={"a": Live(), "b": Refusing()})
    assert caught.value.__notes__ == [
        f"b failed to take its state from {path}. Already restored: a."
    ]


def test_summaries_and_comparisons_look_inside_but_tree_map_does_not():
    live = Live(w=np.array([1, np.nan]))
    assert [(leaf.path, leaf.nonfinite) for leaf in tree_summary({"m": live})] == [("m.w", 1)]
    assert_trees_close([live, live.state], [live.state, Live(**live.state)])
    with pytest.raises(AssertionError, match=r"m\.w: 1 of 2 values differ(.|\n)*n: only in the"):
        assert_trees_close({"m": live, "n": live}, {"m": Live(w=np.ones(2))})
    assert tree_map(type, [live]) == [Live]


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
@pytest.mark.parametrize("fresh", [{}, {"recent": None}, {"recent": collections.defaultdict(list)}])
def test_a_deque_that_the_fresh_state_lacks_keeps_its_bound(tmp_path, fresh, maxlen):
    window = collections.deque([1, 2], maxlen)
    with Checkpoints(tmp_path) as run:
        run.save(1, PerRank(Live(recent={"loss": window})))
        found = run.resume(PerRank(Live(**fresh)))[1].value.state["recent"]["loss"]
    assert (type(found), found, found.maxlen) == (collections.deque, window, maxlen)


def test_as_plain_data_a_deque_is_a_list_or_what_like_has(tmp_path):
    path = tmp_path / "a.npz"
    save_tree(path, {"recent": collections.deque([1, 2], 2)})
    assert type(load_tree(path)["recent"]) is list
    assert type(load_tree(path, like=Live(recent=[])).state["recent"]) is list
    assert (
        load_tree(path, like=Live(recent=collections.deque(maxlen=9))).state["recent"].maxlen == 9
    )
    with pytest.raises(ValueError, match="recent is of type list in the file"):
        load_tree(path, like={"recent": 0})


@pytest.mark.parametrize("converted", [False, True])
def test_a_stored_file_still_loads(tmp_path, run_python, converted):
    path = ORDER_AND_BOUND
    if converted:
        path = tmp_path / "a.safetensors"
        command = "import runpy; runpy.run_module('utilspace.core', run_name='__main__')"
        run_python(command, "convert", str(ORDER_AND_BOUND), str(path))
    state = load_tree(path, like=Live()).state
    assert state["x"].transpose(2, 0, 1).flags.c_contiguous
    assert state["x"].transpose(2, 0, 1).ravel().tolist() == list(range(24))
    assert (list(state["recent"]), state["recent"].maxlen) == ([1, 2], 3)
