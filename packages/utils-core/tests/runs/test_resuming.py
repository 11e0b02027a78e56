"""A resume puts back what was saved, where it was and as it was, or refuses and changes nothing."""

import copy
import enum
from argparse import Namespace
from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import Checkpoints, NumbersDict, PerRank, assert_trees_close

EXACT = {"rtol": 0, "atol": 0, "check_dtype": True}


@pytest.fixture
def resume(tmp_path):
    def save_and_resume(saved, like, **options):
        with Checkpoints(tmp_path, background=False) as run:
            run.save(1, saved)
            return run.resume(like, **options)[1]

    return save_and_resume


class Phase(enum.Enum):
    WARM = "warm"
    COOL = "cool"


class Pair(NamedTuple):
    a: object
    b: object


@dataclass
class Box:
    a: object
    b: object


@dataclass(frozen=True)
class FrozenBox:
    a: object
    b: object


@dataclass(slots=True)
class SlottedBox:
    a: object
    b: object


class Holder:
    """A live object that copies into its array."""

    def __init__(self, values):
        self.values = values

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values[...] = state["values"]


MUTABLE = [
    lambda a, b: {"a": a, "b": b},
    lambda a, b: OrderedDict(a=a, b=b),
    lambda a, b: defaultdict(list, a=a, b=b),
    lambda a, b: UserDict(a=a, b=b),
    lambda a, b: {Phase.WARM: a, (1, 2): b},
    lambda a, b: [a, b],
    lambda a, b: deque([a, b], maxlen=5),
    lambda a, b: Namespace(a=a, b=b),
    lambda a, b: SimpleNamespace(a=a, b=b),
    lambda a, b: PerRank([a, b]),
    Box,
    SlottedBox,
]
IMMUTABLE = [lambda a, b: (a, b), lambda a, b: MappingProxyType({"a": a, "b": b}), Pair, FrozenBox]
LEAVES = [
    lambda n: n,
    lambda n: f"text {n}",
    lambda n: np.float32(n),
    lambda n: np.full((2, 3), n, "i2"),
    lambda n: np.full((3, 2), n + 0.5).T,
    lambda n: np.full(8, n)[::2],
    lambda n: np.array(n),
    lambda n: np.zeros((0, 2)),
    lambda n: set(range(n)),
    lambda n: bytearray(700 * n),
    lambda n: list(Phase)[n % 2],
    lambda n: [0.5] * n,
    lambda n: Counter(range(n)),
    lambda n: Holder(np.full(2, n)),
]
SHAPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(st.sampled_from(MUTABLE + IMMUTABLE), inner, inner),
    max_leaves=8,
)


def grow(shape, n, nodes):
    """Make a tree of a shape, and list all of its nodes."""
    if isinstance(shape, tuple):
        make, *inner = shape
        nodes.append(make(*(grow(each, n, nodes) for each in inner)))
    else:
        nodes.append(shape(n))
    return nodes[-1]


def is_mutable(node):
    return not isinstance(
        node, int | str | np.generic | Phase | tuple | MappingProxyType | FrozenBox
    )


def describe(node):
    return repr(node.values if isinstance(node, Holder) else node)


@settings(max_examples=120)
@given(SHAPES, st.integers(0, 3))
def test_any_tree_is_resumed_in_place(tmp_path_factory, shape, n):
    saved, fresh = [], []
    like = {"tree": grow(shape, 1, fresh)}
    with Checkpoints(tmp_path_factory.mktemp("run"), background=False) as run:
        run.save(1, {"tree": grow(shape, n, saved)})
        assert run.resume(like)[1] is like
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Holder, "__repr__", describe, raising=False)
        assert repr(like["tree"]) == repr(saved[-1])
        for own, its_own in zip(fresh, saved, strict=True):
            assert not is_mutable(own) or repr(own) == repr(its_own)


@settings(max_examples=60)
@given(SHAPES, st.sampled_from([{"w": np.zeros(3)}, {"w": np.zeros(2), "new": 1}, {}]))
def test_a_refusal_changes_nothing(tmp_path_factory, shape, misfit):
    like = {"tree": grow(shape, 1, []), **misfit}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Holder, "__repr__", describe, raising=False)
        before = repr(like)
        with Checkpoints(tmp_path_factory.mktemp("run"), background=False) as run:
            run.save(1, {"tree": grow(shape, 2, []), "w": np.ones(2)})
            with pytest.raises(ValueError, match="does not fit"):
                run.resume(like)
        assert repr(like) == before


@settings(max_examples=100)
@given(st.data())
def test_views_of_one_array_each_get_their_own_values(tmp_path_factory, data):
    views = [np.s_[:], np.s_[:4], np.s_[2:6], np.s_[::2], np.s_[::-1], np.s_[4:], np.s_[1::2]]
    chosen = data.draw(st.lists(st.sampled_from(views), min_size=2, max_size=4))
    is_rebound = [data.draw(st.booleans()) for _ in chosen]
    old, new = np.arange(8.0), np.zeros(8)
    saved = [old[at] + 10 * (i + 1) if is_rebound[i] else old[at] for i, at in enumerate(chosen)]
    like = [new[at] for at in chosen]
    before = list(like)
    with Checkpoints(tmp_path_factory.mktemp("run"), background=False) as run:
        run.save(1, saved)
        run.resume(like)
    assert_trees_close(like, saved, **EXACT)
    assert like[0] is before[0]
    if not any(is_rebound):
        assert all(a is b for a, b in zip(like, before, strict=True))


def test_what_is_aliased_in_like_but_distinct_in_the_file_comes_back_new(resume):
    weights = {"w": np.zeros(2)}
    array = weights["w"]
    like = resume(
        {"now": {"w": np.ones(2)}, "best": {"w": np.ones(2)}}, {"now": weights, "best": weights}
    )
    assert like["now"] is weights and weights["w"] is array
    assert like["best"] is not weights and not np.shares_memory(like["best"]["w"], array)
    assert_trees_close(like, {"now": {"w": np.ones(2)}, "best": {"w": np.ones(2)}})


def test_what_was_aliased_stays_so(resume):
    def tree(n):
        weights, seen = {"w": np.full(2, n)}, {n}
        return [weights, weights, dict(weights), seen, seen]

    like = tree(0)
    before = list(like)
    assert_trees_close(resume(tree(1), like), tree(1))
    assert all(a is b for a, b in zip(like, before, strict=True))
    assert like[2]["w"] is like[0]["w"]


def test_a_live_objects_array_is_not_taken_for_a_copy_of_it(resume):
    holder = Holder(np.zeros(2))
    like = resume([np.ones(2), Holder(np.full(2, 2.0))], [holder.values, holder])
    assert (like[0].tolist(), holder.values.tolist()) == ([1, 1], [2, 2])
    saved = Holder(np.full(2, 3.0))
    like = resume([saved.values, saved], [holder.values, holder])
    assert like[0] is holder.values and holder.values.tolist() == [3, 3]


@pytest.mark.parametrize("item", [[1], np.ones(1)], ids=["list", "array"])
@pytest.mark.parametrize("is_shown", [False, True])
def test_new_values_that_were_one_are_one_again(resume, item, is_shown):
    shown = copy.copy(item)
    found = resume({"last": item, "all": [item]}, {"last": None, "all": [shown] * is_shown})
    assert found["last"] is found["all"][0] and list(found["last"]) == [1]
    assert (found["last"] is shown) == is_shown


@pytest.mark.parametrize("way", ["takes", "copies", "clears"])
def test_a_list_that_a_live_object_shares_with_the_tree(resume, way):
    class Stopper(Holder):
        def load_state_dict(self, state):
            if way == "clears":
                self.values.clear()
                self.values += state["values"]
            else:
                self.values = state["values"] if way == "takes" else list(state["values"])

    saved, history = [0.5], []
    stopper, _ = resume([Stopper(saved), saved], [Stopper(history), history])
    assert stopper.values == history == [0.5]
    assert (stopper.values is history) == (way != "copies")


def test_a_model_or_a_metric_that_like_has_once_lends_its_kind_to_others(resume):
    torch = pytest.importorskip("torch")
    saved = {"model": torch.nn.Linear(1, 1), "best": torch.nn.Linear(1, 1)}
    saved["epochs"] = [NumbersDict({"n": n}) for n in range(3)]
    model = torch.nn.Linear(1, 1)
    found = resume(saved, {"model": model, "best": model, "epochs": [NumbersDict()]})
    assert_trees_close(found, saved, **EXACT)
    assert found["model"] is model and type(found["epochs"][2]) is NumbersDict


def test_an_ema_may_start_as_the_variables_of_an_nnx_model(resume):
    nnx = pytest.importorskip("flax.nnx")
    now, ema, fresh = (nnx.Linear(2, 2, rngs=nnx.Rngs(seed)) for seed in range(3))
    saved = {"model": now, "ema": nnx.state(ema)}
    found = resume(saved, {"model": fresh, "ema": nnx.state(fresh)})
    assert_trees_close([fresh, found["ema"]], list(saved.values()), **EXACT)


def test_an_equinox_model_is_replaced_and_not_changed(resume):
    eqx, jax = pytest.importorskip("equinox"), pytest.importorskip("jax")
    saved, like, same = (eqx.nn.MLP(2, 1, 2, 1, key=jax.random.key(seed)) for seed in (0, 1, 1))
    assert_trees_close(resume([saved], [like]), [saved], **EXACT)
    assert_trees_close(like, same, **EXACT)


def test_one_live_object_cannot_take_two_states(resume):
    one, other = np.random.default_rng(1), np.random.default_rng(2)
    resume([one, one], [other, other])
    with pytest.raises(ValueError, match=r"\[1\] and \[0\] differ in the file, but are one"):
        resume([one, other], [one, one])


@pytest.mark.parametrize(
    ("saved", "like"),
    [
        ([0.5, 0.25], []),
        ([], ["left", "over"]),
        ((1, 2, 3), ()),
        ([np.ones(2), np.ones(3)], [np.zeros(2)]),
        ([Box(1, Phase.COOL), Box(2, Phase.WARM)], [Box(0, Phase.WARM)]),
        ({"a": {"b": [np.ones(2)]}}, {}),
        ({"examples": 1, "tokens": 2}, {"examples": 0}),
        (defaultdict(list, loss=[np.ones(1)]), defaultdict(list, old=[])),
        ({Phase.COOL: 1, Phase.WARM: 2}, {Phase.WARM: 0}),
        ({"z": 1, "a": 2}, {"a": 0, "z": 0}),
        (np.ones(3, "f4"), None),
        (np.ones(3), 0),
        (np.ones((2, 3)), np.zeros((0, 3))),
        (np.ones(2, "i8"), np.zeros(2, "f2")),
        (np.ones(2), np.broadcast_to(0.0, 2)),
        (7, np.zeros(())),
        ([deque([1]), deque([1], 2), bytearray(b"a"), defaultdict(int, a=1), Counter("a")], None),
        (PerRank([1, 2]), [5]),
        ([1, 2], PerRank([])),
    ],
)
def test_a_value_may_have_grown_or_changed_its_form(resume, saved, like):
    found = resume({"x": saved}, {"x": like})["x"]
    assert repr(getattr(found, "value", found)) == repr(getattr(saved, "value", saved))
    assert isinstance(found, PerRank) == isinstance(like, PerRank)


@pytest.mark.parametrize(
    ("saved", "like", "message"),
    [
        ([np.ones(2)], [np.ones(2)] * 2, r"x\[1\] is missing from the file"),
        ({"a": 1, "w": np.ones(2)}, {"a": 0}, "x.w is in the file but not in `like`"),
        ({"a": 1}, {"a": 0, "b": 0}, "x.b is missing from the file"),
        ([Box(1, 2)], [], r"x\[0\] needs the type Box"),
        ([[Pair(1, 2)]], None, r"x\[0\]\[0\] needs the type Pair"),
        (Phase.COOL, None, "x needs the type Phase"),
        (Holder(np.ones(2)), None, "x needs the type Holder"),
        ({Phase.COOL}, set(), "x has members of Phase"),
        ({Phase.COOL: 1}, {}, "x has members of Phase"),
        (deque([1, 2, 3]), deque(maxlen=2), "x has 3 items in the file, but room for 2"),
        (np.tanh, np.exp, "x is the function tanh in the file, but the function exp"),
        (np.tanh, None, "x is the function tanh in the file, but None"),
        (None, np.ones(2), "x is None in the file"),
    ],
)
def test_what_cannot_come_back_as_it_was_is_refused(resume, saved, like, message):
    with pytest.raises(ValueError, match=message):
        resume({"x": saved}, {"x": like})


def test_a_defaultdict_makes_its_new_entries(resume):
    def tree():
        return defaultdict(lambda: defaultdict(lambda: Holder(np.zeros(2))))

    saved, like = tree(), tree()
    saved["dev"]["loss"].values += 1
    resume(saved, like)
    assert like["dev"]["loss"].values.tolist() == [1, 1]


def test_a_collection_that_rejects_an_entry_does_so_before_anything_changes(resume):
    class Rates(UserDict):
        def __setitem__(self, key, value):
            if value > 1:
                raise ValueError("too high")
            super().__setitem__(key, value)

    like = {"w": np.zeros(1), "rates": Rates(a=0, b=0)}
    with pytest.raises(ValueError, match="rates does not take the entries"):
        resume({"w": np.ones(1), "rates": {"a": 1, "b": 2}}, like)
    assert_trees_close(like, {"w": np.zeros(1), "rates": {"a": 0, "b": 0}})


def test_the_root_keeps_its_own_order_and_keys(resume):
    assert list(resume({"b": 1, "a": 2}, {"a": 0, "b": 0}).values()) == [2, 1]
    with pytest.raises(ValueError, match="b is in the file but not in `like`"):
        resume({"b": 1, "a": 2}, {"a": 0})


def test_cast_converts_into_the_arrays_of_like(resume):
    half = np.zeros(2, "f2")
    assert resume([np.ones(2)], [half], cast=True)[0] is half and half.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"cannot cast \[1\]: .* fit float16, found 70000"):
        resume([np.zeros(2), np.full(2, 7e4)], [half, half.copy()], cast=True)
    assert half.tolist() == [1, 1]


def test_load_still_gives_new_values(tmp_path):
    like = {"w": np.zeros(2), "n": [0]}
    with Checkpoints(tmp_path) as run:
        run.save(1, {"w": np.ones(2), "n": [1]})
        assert_trees_close(run.load(like=like), {"w": np.ones(2), "n": [1]})
    assert_trees_close(like, {"w": np.zeros(2), "n": [0]})


@dataclass
class Progress:
    epoch: int = 0
    losses: list = field(default_factory=list)

    def __post_init__(self):
        self._best, self.hook = np.zeros(2), print

    @cached_property
    def scratch(self):
        return object()


class Totals(dict):
    def __init__(self, updates=0):
        self.updates = updates


def test_attributes_beside_the_fields_are_saved(resume, tmp_path):
    saved, like = [Progress(3), Totals(5)], [Progress(), Totals()]
    saved[0]._best += 1
    saved[0].later, _ = "set in the loop", saved[0].scratch
    best = like[0]._best
    progress, totals = resume(saved, like)
    assert (progress.epoch, best.tolist(), progress.later) == (3, [1, 1], "set in the loop")
    assert (totals.updates, totals) == (5, {})
    assert Checkpoints(tmp_path).load() == [{"epoch": 3, "losses": []}, {}]


def test_attributes_that_cannot_be_saved_are_refused(resume):
    class History(list):
        total = 0

    progress, history = Progress(), History()
    progress.log, history.total = object(), 1
    with pytest.raises(TypeError, match=r"cannot save p\['@log'\]"):
        resume({"p": progress}, None)
    with pytest.raises(TypeError, match="cannot save h: a sequence's attribute 'total'"):
        resume({"h": history}, None)


def test_a_frozen_mapping_with_a_mutable_base_is_replaced(resume):
    class Frozen(dict):
        def __setitem__(self, key, value):
            raise TypeError("frozen")

    like = {"config": Frozen(rate=0.1)}
    old = like["config"]
    resume({"config": Frozen(rate=0.2)}, like)
    assert (like["config"], type(like["config"]), old) == ({"rate": 0.2}, Frozen, {"rate": 0.1})


def test_get_state_and_set_state_make_a_live_object(resume):
    class Reader:
        position = 0

        def get_state(self):
            return str(self.position).encode()

        def set_state(self, state):
            self.position = int(state)

    saved, fresh = Reader(), Reader()
    saved.position = 12
    assert resume([saved], [fresh]) == [fresh] and fresh.position == 12


def test_an_object_that_refuses_its_state_is_named_and_asked_first(resume):
    class Picky(Holder):
        def load_state_dict(self, state):
            raise KeyError("no")

    like = {"w": np.zeros(2), "n": 0, "loader": Picky(np.zeros(1))}
    before = copy.deepcopy(like)
    with pytest.raises(KeyError, match="loader failed to take its state"):
        resume({"w": np.ones(2), "n": 1, "loader": Holder(np.ones(1))}, like)
    assert_trees_close(like, before)


def test_an_object_that_fails_to_give_its_state_is_named(resume):
    broken = Holder(None)
    del broken.values
    for saved, like in ({"a": [broken]}, None), ({"a": [Holder(1)]}, {"a": [broken]}):
        with pytest.raises(AttributeError, match=r"a\[0\] failed to give its state"):
            resume(saved, like)


def test_an_array_of_a_fresh_state_that_the_file_lacks_is_a_misfit(resume):
    with pytest.raises(ValueError, match=r"values\.new is missing from the file"):
        resume(Holder({"old": np.ones(1)}), Holder({"new": np.ones(1)}))


def test_tensors_are_filled_in_place_and_stay_of_their_kind(resume):
    torch = pytest.importorskip("torch")
    saved = {"w": torch.ones(2), "n": torch.tensor(3), "a": np.ones(2), "lazy": torch.ones(1)}
    like = {"w": torch.nn.Parameter(torch.zeros(2)), "n": torch.zeros(()), "a": np.zeros(2)}
    before = dict(like)
    assert_trees_close(resume(saved, like | {"lazy": None}), saved, **EXACT)
    assert_trees_close(before, {key: saved[key] for key in before}, **EXACT)
    assert isinstance(resume(saved, like | {"lazy": None})["lazy"], torch.Tensor)


def test_a_state_dict_that_a_torch_program_later_copied_leaves_the_model_alone(resume):
    torch = pytest.importorskip("torch")
    now, best, fresh = (torch.nn.Linear(2, 2) for _ in range(3))
    saved = {"best": best.state_dict(), "model": now}
    assert_trees_close(resume(saved, {"best": fresh.state_dict(), "model": fresh}), saved, **EXACT)


def test_jax_arrays_are_replaced_inside_their_containers(resume):
    jax = pytest.importorskip("jax")
    frozen_dict = pytest.importorskip("flax.core").FrozenDict

    @jax.tree_util.register_pytree_node_class
    class Layer:
        def __init__(self, w):
            self.w = w

        def tree_flatten(self):
            return (self.w,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    def tree(n):
        w = jax.numpy.full(2, n)
        return {"a": {"w": w}, "layer": Layer(w), "frozen": frozen_dict({"inner": {"w": w}})}

    like = tree(0)
    before = dict(like)
    assert_trees_close(resume(tree(1), like), tree(1), **EXACT)
    assert isinstance(before["a"]["w"], jax.Array)
    assert_trees_close(before, tree(1) | {"frozen": tree(0)["frozen"]})


def test_the_deepest_tree_that_saves_also_resumes(resume):
    def tree(leaf):
        for _ in range(199):
            leaf = [leaf]
        return leaf

    assert resume(tree(1), tree(0)) == resume(tree(1), []) == tree(1)
