from collections import OrderedDict, namedtuple
from types import MappingProxyType

import pytest

from utilspace import core


def test_the_two_views_are_live():
    source = {"a": 1}
    obj = core.DictAsObj(source)
    view = core.ObjAsDict(obj)
    obj.b, source["c"] = 2, 3
    assert source == dict(view) == dict(view.items()) == {"a": 1, "b": 2, "c": 3}
    assert (len(view), "z" in view, 0 in view, hasattr(obj, "z")) == (3, False, False, False)
    assert eval("abs(a - c)", {}, view) == 2


def test_obj_as_dict_finds_inherited_attributes_and_is_read_only():
    view = core.ObjAsDict(namedtuple("Point", "x y")(1, 2))
    assert view["y"] == 2
    with pytest.raises(TypeError):
        view["y"] = 3


def test_dict_joined_is_new_and_later_wins():
    first = {"a": 1, "b": 1}
    assert list(core.dict_joined(first, {"c": 0}, {"a": 2}).items()) == [
        ("a", 2),
        ("b", 1),
        ("c", 0),
    ]
    assert core.dict_joined(first) is not first
    assert (first, core.dict_joined()) == ({"a": 1, "b": 1}, {})


def test_dict_zip():
    assert core.dict_zip("ab", iter([1, 2])) == {"a": 1, "b": 2}
    with pytest.raises(ValueError, match="found 1 for 2 keys"):
        core.dict_zip("ab", [1])


def test_sorted_values_from_dict():
    assert core.sorted_values_from_dict({10: "x", 9: "y"}) == ["y", "x"]


def test_deep_update_replaces_only_existing_keys_of_dicts():
    tree = {"k": 0, "a": {"b": OrderedDict(k=0)}, "list": [{"k": 0}]}
    assert core.deep_update_dict_values(tree, "k", 1) is None
    assert tree == {"k": 1, "a": {"b": {"k": 1}}, "list": [{"k": 0}]}


def test_deep_update_copes_with_cycles_and_leaves_the_new_value_alone():
    shared, new = {"k": 0}, {"k": "inner"}
    tree = {"a": shared, "b": shared}
    tree["self"] = tree
    core.deep_update_dict_values(tree, "k", new)
    assert shared["k"] is new
    assert new == {"k": "inner"}


def test_flatten_dict():
    proxy = MappingProxyType({"a": 1})
    nested = {"o": {"lr": 1, 0: {"x": None}}, "tags": [{"a": 1}], "empty": {}, 7: proxy}
    flat = [("o.lr", 1), ("o.0.x", None), ("tags", [{"a": 1}]), (7, proxy)]
    assert list(core.flatten_dict(nested).items()) == flat
    assert core.flatten_dict({"a.b": 1, "a": {"b": 2}}) == {"a.b": 2}
