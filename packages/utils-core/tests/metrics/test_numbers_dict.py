import copy
import operator as op
import pickle
import sys
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import NumbersDict

OPERATORS = [
    (op.add, op.iadd, 0),
    (op.sub, op.isub, 0),
    (op.mul, op.imul, 1),
    (op.truediv, op.itruediv, 1),
    (op.floordiv, op.ifloordiv, 1),
]


def nd(value=None, **entries):
    return NumbersDict(numbers_dict=entries, broadcast_value=value)


def state(numbers):
    """Entries in order with their types, and the broadcast value under '*'."""
    return repr(numbers.dict | ({} if numbers.value is None else {"*": numbers.value}))


class Tagged(NumbersDict):
    tag = None


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: NumbersDict(), {}),
        (lambda: NumbersDict(0), {"*": 0}),
        (lambda: NumbersDict({"b": 1, "a": 2}), {"b": 1, "a": 2}),
        (lambda: NumbersDict(nd(3, a=1)), {"a": 1, "*": 3}),
        (lambda: nd(b=1, a=2) + nd(c=5, a=1), {"b": 1, "a": 3, "c": 5}),
        (lambda: nd(10, a=1) + nd(b=2), {"a": 1, "b": 12, "*": 10}),
        (lambda: nd(a=11) - nd(10), {"a": 1, "*": -10}),
        (lambda: nd(a=2) / nd(b=4), {"a": 2.0, "b": 0.25}),
        (lambda: nd(9, a=7) // 2, {"a": 3, "*": 4}),
        (lambda: nd(a=1) + 1, {"a": 2}),
        (lambda: nd() + 1, {}),
        (lambda: nd(a=None, b=None) + nd(a=2), {"a": 2, "b": None}),
        (lambda: nd(5, a=None) + nd(a=2), {"a": 2, "*": 5}),
        (lambda: 10 - nd(1, a=2), {"a": 8, "*": 9}),
        (lambda: 10 / nd(5, a=4), {"a": 2.5, "*": 2.0}),
        (lambda: 10 // nd(a=4), {"a": 2}),
        (lambda: np.int64(3) * nd(a=2), {"a": np.int64(6)}),
        (lambda: np.array([1, 2]) * nd(a=2), {"a": np.array([2, 4])}),
        (lambda: sum([nd(a=1), nd(a=2, b=3)]), {"a": 3, "b": 3}),
        (lambda: -nd(1, a=-2), {"a": 2, "*": -1}),
        (lambda: nd(a=2).unary_op(str), {"a": "2"}),
        (lambda: NumbersDict.bin_op(2, 3, op=pow, zero=1), {"*": 8}),
        (lambda: NumbersDict.bin_op(nd(a=1), 1, op.add, 0, nd(4, z=1)), {"z": 1, "a": 2}),
        (lambda: NumbersDict.constant_like(7, nd(a=1)), {"a": 7}),
        (lambda: NumbersDict.constant_like(7, nd(0, a=1)), {"a": 7, "*": 7}),
        (lambda: nd(9, a=1, c=3).copy_like(nd(b=0, a=0)), {"b": 9, "a": 1}),
        (lambda: nd(9).copy_like(nd(0)), {"*": 9}),
        (lambda: nd(a=1, c=3).copy_like(nd(0, b=0, a=0)), {"a": 1}),
        (lambda: nd(a=1, c=3).elem_eq(nd(a=1, b=0)), {"a": True, "c": None, "b": None}),
        (lambda: nd(1, a=2).elem_eq(nd(2)), {"a": True, "*": False}),
        (lambda: nd(1, a=2).elem_eq(2, result_with_default=False), {"a": True}),
        (lambda: NumbersDict.max([nd(a=-1), nd(b=-2), nd(a=-3)]), {"a": -1, "b": -2}),
        (lambda: NumbersDict.min([nd(a=1, b=9), nd(5)]), {"a": 1, "b": 5, "*": 5}),
        (lambda: NumbersDict.max([nd(a=1), nd(b=2), 5]), {"a": 5, "b": 5}),
        (lambda: NumbersDict.max([5, 3, nd(a=1), nd(b=7)]), {"a": 5, "b": 7}),
        (lambda: NumbersDict.min([4, 2]), {"*": 2}),
        (lambda: NumbersDict.max([4]), {"*": 4}),
        (lambda: NumbersDict.min(nd(a=-i) for i in range(5000)), {"a": -4999}),
    ],
)
def test_results(make, expected):
    assert state(make()) == repr(expected)


def test_lookups_fall_back_on_the_broadcast_value():
    assert (nd(0, a=1)["a"], nd(0, a=1)["b"], nd(a=1)["a"]) == (1, 0, 1)
    assert (nd(0).get("b", 5), nd().get("b", 5), nd().get("b")) == (0, 5, None)
    assert [x.has_value_for("b") for x in (nd(0), nd(b=0), nd(a=0))] == [True, True, False]
    assert [x.has_values() for x in (nd(), nd(0), nd(a=0))] == [False, True, True]
    assert [bool(x) for x in (nd(), nd(0, a=0), nd(1, a=0), nd(a=2))] == [False, False, True, True]
    assert (nd(3, a=1).values(), nd(a=1).values()) == ([1, 3], [1])
    assert (nd(9, a=1).max_value(), nd(0, a=1).min_value()) == (9, 0)


def test_dict_methods_see_only_entries():
    numbers = nd(3, a=1, b=2, c=3)
    del numbers["c"]
    numbers["d"] = 4
    assert (numbers.pop("b"), numbers.pop("b", None)) == (2, None)
    assert ("a" in numbers, "z" in numbers, numbers.keys_set) == (True, False, {"a", "d"})
    assert dict(numbers) == {**numbers} == dict(numbers.items()) == {"a": 1, "d": 4}
    assert numbers.keys_union(nd(z=1, a=1), nd(y=1)) == ["a", "d", "z", "y"]


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda: NumbersDict(0, broadcast_value=2), TypeError),
        (lambda: NumbersDict({}, numbers_dict={"b": 1}), TypeError),
        (lambda: NumbersDict.max([]), ValueError),
        (lambda: list(nd(a=1)), TypeError),
        (lambda: max(nd(1)), TypeError),
        (lambda: nd(a=1).max(), TypeError),
        (lambda: nd(a=1) < nd(a=2), TypeError),
        (lambda: hash(nd(1)), TypeError),
        (lambda: nd(a=1)["b"], KeyError),
        (lambda: nd(1).pop("b"), KeyError),
        (lambda: nd().min_value(), ValueError),
    ],
)
def test_misuse(misuse, error):
    with pytest.raises(error):
        misuse()


def test_equality():
    assert all(nd(a=1) == x for x in (1, nd(1), nd(a=1.0), nd(7, a=1)))
    assert all(nd(a=1) != x for x in (2, nd(), nd(a=1, b=2), {"a": 1}))
    assert (nd(1, a=1) == nd(2, a=1), nd() == 0, nd() == nd()) == (False, True, True)
    assert not any(op.eq(x, None) for x in (nd(), nd(1), nd(a=1)))


def test_any_compare():
    others = nd(a=4), nd(4), nd(4, a=5), nd(b=0)
    assert [nd(a=5).any_compare(x, op.gt) for x in others] == [True, True, False, False]
    assert [nd(5).any_compare(x, op.gt) for x in others] == [False, True, True, False]


def test_repr():
    assert [repr(x) for x in (nd(), nd(0), nd(a=1), nd(3, a=1), Tagged(1))] == [
        "NumbersDict()",
        "NumbersDict(0)",
        "NumbersDict({'a': 1})",
        "NumbersDict(numbers_dict={'a': 1}, broadcast_value=3)",
        "Tagged(1)",
    ]


values = st.sampled_from([1, -3, 2.5, True, 10**20, float("inf"), float("nan"), None])
entries = st.fixed_dictionaries({"a": values, "b": values}) | st.dictionaries(
    st.sampled_from("abc"), values
)
dicts = st.builds(NumbersDict, st.none(), entries, st.none() | values)


@given(dicts, dicts | values)
def test_operators_follow_the_rule(left, right):
    for plain, in_place, zero in OPERATORS:
        expected = state(NumbersDict.bin_op(left, right, plain, zero))
        assert state(plain(left, right)) == expected
        target = left.copy()
        held = target.dict
        assert in_place(target, right) is target
        assert target.dict is held
        assert state(target) == expected


@pytest.mark.parametrize("right", [nd(a=1, c=1), nd(a=1, b=None), nd(a=1), nd(1, a=1, b=0)])
def test_in_place_applies_no_key_twice(right):
    left = nd(a=1, b=1)
    left += right
    assert (left["a"], left["b"]) == (2, 1)


@pytest.mark.parametrize("divisor", [nd(a=2, b=0), nd(0, a=2), nd(a=2, b=2, c=0)])
def test_a_failed_in_place_operator_changes_nothing(divisor):
    numbers = nd(a=4, b=4)
    with pytest.raises(ZeroDivisionError):
        numbers /= divisor
    assert state(numbers) == state(nd(a=4, b=4))


def test_numpy_functions_use_the_operators():
    assert state(np.multiply(nd(a=3), 2)) == state(nd(a=6))
    assert state(np.negative(nd(a=3))) == state(nd(a=-3))


def test_in_place_with_itself():
    numbers = nd(a=3)
    numbers *= numbers
    assert numbers.dict == {"a": 9}


def test_shared_values_and_sources_stay_as_they_are():
    source = {"a": np.array([1])}
    numbers = NumbersDict(source)
    copies = [numbers.copy(), copy.copy(numbers), NumbersDict.max([numbers])]
    numbers += nd(a=1)
    numbers += 1
    assert numbers["a"].tolist() == [3]
    assert [other["a"].tolist() for other in (source, *copies)] == [[1]] * 4


@given(st.lists(dicts | st.integers(-5, 5), min_size=1, max_size=4))
def test_extremes_are_those_of_each_key(items):
    tables = [x for x in items if isinstance(x, NumbersDict)]

    def best(pick, key):
        found = [x.get(key) if isinstance(x, NumbersDict) else x for x in items]
        return pick([x for x in found if x is not None], default=None)

    for method, pick in (NumbersDict.max, max), (NumbersDict.min, min):
        keys = NumbersDict.keys_union(*tables)
        expected = nd(**{key: best(pick, key) for key in keys})
        if not tables or any(x.value is not None for x in tables):
            expected.value = best(pick, "absent")
        assert state(method(items)) == state(expected)


def test_a_subclass_decides_its_own_lookups():
    class Doubled(NumbersDict):
        def get(self, key, default=None):
            return 2 * super().get(key, default)

    doubled = Doubled({"a": 2})
    assert (doubled + nd(a=1)).dict == (nd(a=1) + doubled).dict == {"a": 5}
    assert NumbersDict.max([nd(a=3), doubled]).dict == {"a": 4}


def test_copies_keep_a_subclass_and_its_attributes():
    numbers = Tagged({"a": 1})
    numbers.tag = "train"
    twin = copy.deepcopy(numbers)
    assert (type(twin), vars(twin)) == (Tagged, {"dict": {"a": 1}, "value": None, "tag": "train"})


def test_pickles_name_no_private_module():
    data = pickle.dumps(nd(3, a=1))
    assert b"_metrics" not in data
    assert state(pickle.loads(data)) == state(nd(3, a=1))


def test_a_version_1_pickle_loads():
    data = (Path(__file__).parent / "fixtures" / "numbers-dict-v1.pickle").read_bytes()
    assert state(pickle.loads(data)) == state(nd(0, loss=1.5, frames=7))


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match=r"NumbersDict .* version 2.* up to 1"):
        nd().__setstate__(nd().__getstate__() | {"version": 2})


def test_first_use_loads_nothing_heavy(run_python):
    source = """
        import sys
        before = set(sys.modules)
        from utilspace.core import NumbersDict
        NumbersDict({"a": 1}) + 1
        print(*set(sys.modules) - before)
    """
    assert not {"numpy", "inspect", "dataclasses", "pathlib"} & set(run_python(source).split())


def test_a_pickle_of_returnn_loads(monkeypatch):
    """It names the function `NumbersDict._max_error` as the attribute `max`."""
    data = (Path(__file__).parent / "fixtures" / "numbers-dict-returnn.pickle").read_bytes()
    for module in "returnn", "returnn.util", "returnn.util.basic":
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(NumbersDict=NumbersDict))
    assert vars(pickle.loads(data)) == {"dict": {"data": 3}, "value": 1}


@pytest.mark.parametrize("mapping", [dict, MappingProxyType])
def test_a_mapping_counts_as_entries(mapping):
    total = NumbersDict()
    total += mapping({"a": 1})
    total += mapping({"a": 2, "b": 4})
    assert state(total) == state(nd(a=3, b=4))
    assert state(mapping({"b": 8}) / total) == state(nd(b=2.0, a=1 / 3))
    assert state(NumbersDict(mapping({"a": 1}))) == state(nd(a=1))
    assert state(NumbersDict.max([mapping({"a": 5}), 4])) == state(nd(a=5))
    assert total.any_compare(mapping({"b": 3}), op.gt)
    assert NumbersDict() != mapping({"a": 1})
    assert NumbersDict() == mapping({})


def test_update_and_merge_add():
    total, other = nd(a=1), nd(a=2, b=3)
    total.update({"a": 10})
    assert total.merge(other) is total
    assert (state(total), state(other)) == (state(nd(a=13, b=3)), state(nd(a=2, b=3)))
    with pytest.raises(TypeError, match="expected a mapping or a NumbersDict, found float"):
        total.update(1.0)


def test_a_state_dict_replaces_everything_and_shares_no_dict():
    numbers, restored = nd(a=1), nd(7, b=2)
    saved = numbers.state_dict()
    restored.load_state_dict(saved)
    numbers += {"a": 1}
    restored += {"a": 2}
    assert saved == {"version": 1, "dict": {"a": 1}, "value": None}
    assert state(restored) == state(nd(a=3))


@pytest.mark.parametrize(
    ("saved", "error", "message"),
    [
        ({"loss": 1.0}, ValueError, r"without 'version': its keys are \['loss'\]"),
        ({"version": 1, "dict": {}}, ValueError, "without 'value'"),
        (None, TypeError, "expected the state of a NumbersDict, found NoneType"),
    ],
)
def test_another_state_is_refused(saved, error, message):
    numbers = nd(a=1)
    with pytest.raises(error, match=message):
        numbers.load_state_dict(saved)
    assert state(numbers) == state(nd(a=1))


def test_a_format_applies_to_each_value():
    numbers = nd(a=1 / 3, b=None, c=np.float16([[1, 2]]))
    assert f"{numbers:.2f}" == "NumbersDict({'a': 0.33, 'b': None, 'c': [[1.00, 2.00]]})"
    assert f"{nd(1000, a=2):,}" == "NumbersDict(numbers_dict={'a': 2}, broadcast_value=1,000)"
    assert f"{numbers}" == repr(numbers)
