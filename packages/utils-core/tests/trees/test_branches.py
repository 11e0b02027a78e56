import time
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from types import MappingProxyType

import pytest

from utilspace.core import DictRefKeys, FrozenDict, tree_map
from utilspace.core.backend import leaves_with_paths, split_branch

Point = namedtuple("Point", "x y")


class Pair(tuple):
    def __new__(cls, a, b):
        return super().__new__(cls, (a, b))


class Items(list):
    pass


class Queue(deque):
    pass


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Wrapper(MutableMapping):
    def __init__(self, label, **items):
        self.label, self.store = label, items

    def __getitem__(self, key):
        return self.store[key]

    def __setitem__(self, key, value):
        self.store[key] = value

    def __delitem__(self, key):
        del self.store[key]

    def __iter__(self):
        return iter(self.store)

    def __len__(self):
        return len(self.store)


@dataclass(frozen=True, slots=True)
class Frozen:
    a: int
    b: int = field(init=False)
    unset: int = field(init=False, compare=False)

    def __post_init__(self):
        object.__setattr__(self, "b", self.a + 1)


def leaves(tree):
    return [leaf for _, leaf in leaves_with_paths(tree)]


@pytest.mark.parametrize(
    "tree",
    [
        OrderedDict(z=1, a=2),
        defaultdict(list, z=1, a=2),
        Counter(z=1, a=2),
        UserDict(z=1, a=2),
        ChainMap({"z": 1, "a": 2}),
        MappingProxyType({"z": 1, "a": 2}),
        FrozenDict(z=1, a=2),
        Attributes(z=1, a=2),
        Wrapper("label", z=1, a=2),
        Point(1, 2),
        Pair(1, 2),
        Items([1, 2]),
        deque([1, 2]),
        Frozen(1),
    ],
    ids=lambda tree: type(tree).__name__,
)
def test_type_and_order_are_kept_and_the_input_is_untouched(tree):
    result = tree_map(lambda x: 10 * x, tree)
    assert type(result) is type(tree)
    assert (leaves(result), leaves(tree)) == ([10, 20], [1, 2])


@pytest.mark.parametrize("tree", [OrderedDict(a=1), Pair(1, 2), Items([1]), Queue([1])])
def test_attributes_are_kept(tree):
    tree.metadata = {"version": 3}
    assert tree_map(str, tree).metadata == {"version": 3}


def test_keys_stay_the_same_objects():
    key, unhashable = object(), []
    wrapper = Wrapper("label")
    wrapper[key] = 1
    assert dict(tree_map(str, wrapper)) == {key: "1"}
    result = tree_map(str, DictRefKeys([(unhashable, 1)]))
    assert (len(result), result[unhashable]) == (1, "1")


def test_settings_are_kept():
    assert tree_map(str, defaultdict(list, a=1)).default_factory is list
    assert tree_map(str, deque([1], maxlen=4)).maxlen == 4
    assert tree_map(str, Wrapper("label", a=1)).label == "label"
    assert tree_map(str, Attributes(a=1)).a == "1"


def test_a_tuple_type_written_in_c_is_kept():
    assert tree_map(lambda x: x + 1, time.gmtime(0)).tm_year == 1971


def test_fields_are_keys():
    assert list(split_branch(Point(1, 2)).keys) == ["x", "y"]
    assert split_branch(Frozen(1)).keys == ["a", "b"]


@pytest.mark.parametrize("leaf", [None, "ab", b"ab", {1}, range(2), Frozen, Point, iter([1])])
def test_what_is_a_leaf(leaf):
    assert split_branch(leaf) is None


def test_registered_pytrees_are_entered_and_their_static_parts_kept():
    jax = pytest.importorskip("jax")

    @dataclass
    class Layer:
        weights: object
        name: str

    class Box:
        def __init__(self, *items):
            self.items = items

    jax.tree_util.register_dataclass(Layer, data_fields=["weights"], meta_fields=["name"])
    jax.tree_util.register_pytree_node(Box, lambda b: (b.items, None), lambda _, xs: Box(*xs))
    tree = Box(Layer({"z": 1, "a": 2}, "first"), None)
    assert [path for path, _ in leaves_with_paths(tree)] == [
        (0, "weights", "z"),
        (0, "weights", "a"),
        (1,),
    ]
    assert tree_map(str, tree).items == (Layer({"z": "1", "a": "2"}, "first"), "None")
