import gc
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import tree_map
from utilspace.core.backend import format_path, leaves_with_paths, map_leaves

trees = st.recursive(
    st.integers() | st.none() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


@given(trees)
def test_all_walks_meet_the_same_leaves_in_the_same_order(tree):
    alone, together = [], []
    assert tree_map(lambda x: alone.append(x) or x, tree) == tree
    assert tree_map(lambda x, y: together.append(y) or x, tree, tree) == tree
    assert alone == together == [leaf for _, leaf in leaves_with_paths(tree)]


@given(trees)
def test_a_path_leads_to_its_leaf(tree):
    for path, leaf in leaves_with_paths(tree):
        node = tree
        for key in path:
            node = node[key]
        assert node is leaf


def test_the_input_is_left_alone():
    tree = {"b": [1, (2,)], "a": {}}
    result = tree_map(str, tree)
    assert list(result.items()) == [("b", ["1", ("2",)]), ("a", {})]
    assert tree == {"b": [1, (2,)], "a": {}}
    assert result["a"] is not tree["a"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": [1]}, r"at a: tree 1 has the keys \[1\], which tree 2 lacks$"),
        ({"a": 1}, "at a: .* tree 2 has a leaf"),
        ({"a": [1, []]}, r"at a\[1\]: tree 2 has a container where tree 1 has a leaf"),
        ({"b": [1, 2]}, r"at <root>: tree 1 .*\['a'\].*; tree 2 .*\['b'\]"),
    ],
)
def test_unlike_trees_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        tree_map(max, {"a": [1, 2]}, other)


@pytest.mark.parametrize(
    "walk",
    [lambda t: tree_map(id, t), lambda t: tree_map(max, t, t), lambda t: [*leaves_with_paths(t)]],
)
def test_a_cycle_is_a_clear_error(walk):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="contain itself"):
        walk(cycle)


def test_is_leaf_judges_each_container_by_itself():
    assert map_leaves(repr, [[1], [2, 3]], is_leaf=lambda x: x == [1]) == ["[1]", ["2", "3"]]


def test_the_function_is_released_without_a_collection():
    def fn(x):
        return x

    alive = weakref.ref(fn)
    gc.disable()
    try:
        tree_map(fn, {"a": [1]})
        del fn
        assert alive() is None
    finally:
        gc.enable()


def test_paths_that_differ_are_written_differently():
    paths = [["a", "b"], ["a.b"], ["a", 0], ["a", "0"], [0], [""], []]
    written = ["a.b", "['a.b']", "a[0]", "a['0']", "[0]", "['']", "<root>"]
    assert [format_path(path) for path in paths] == written


def test_is_leaf_hands_over_whole_containers_with_whatever_the_other_trees_have_there():
    def is_shape(node):
        return isinstance(node, tuple)

    shapes, others = {"w": (2, 3), "b": [(3,)]}, {"b": [None], "w": [1]}
    found = tree_map(lambda *leaves: leaves, shapes, others, is_leaf=is_shape)
    assert found == {"w": ((2, 3), [1]), "b": [((3,), None)]}
    with pytest.raises(ValueError, match="at b: tree 1 has a container where tree 2 has a leaf"):
        tree_map(max, shapes, {"b": 1, "w": 1}, is_leaf=is_shape)
