import bisect
import itertools
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace import core

Point = namedtuple("Point", "x y")


class Shape(tuple):
    pass


@given(st.sets(st.integers(-20, 20)).map(sorted))
def test_find_ranges_covers_its_input_with_separate_ranges(numbers):
    ranges = core.find_ranges(numbers)
    assert [n for start, end in ranges for n in range(start, end)] == numbers
    assert all(end < start for (_, end), (start, _) in itertools.pairwise(ranges))


def test_find_ranges_of_a_narrow_array():
    assert core.find_ranges(np.uint8([0, 254, 255])) == [(0, 1), (254, 256)]


@pytest.mark.parametrize("numbers", [[0, 1, 1], [0, 1, 0]])
def test_find_ranges_needs_increasing_input(numbers):
    with pytest.raises(ValueError, match="follows 1 at position 2"):
        core.find_ranges(numbers)


def test_uniq_generic_drops_distant_repeats():
    assert core.uniq_generic([1, 1, 2, 1]) == [1, 2]


def test_roundrobin():
    assert "".join(core.roundrobin("ABC", "D", "", "EF")) == "ADEBFC"
    assert list(core.roundrobin()) == []


def test_roundrobin_takes_no_item_early():
    endless = itertools.count()
    assert list(itertools.islice(core.roundrobin(endless, [None]), 4)) == [0, None, 1, 2]
    assert next(endless) == 3


@given(st.sets(st.integers(0, 50)).map(sorted), st.integers(-1, 51), st.integers(-5, 5))
def test_binary_search_agrees_with_bisect(values, key, low):
    table, asked = dict(enumerate(values, low)), []

    def cmp(index):
        asked.append(index)
        return (table[index] - key) / 100

    assert core.binary_search_any(cmp, low, low + len(values)) == low + bisect.bisect_left(
        values, key
    )
    assert len(asked) <= len(values).bit_length()


def test_binary_search_with_narrow_bounds():
    assert core.binary_search_any(lambda i: i - 250, np.uint8(200), np.uint8(255)) == 250


def test_sequence_types():
    assert [core.is_namedtuple(t) for t in (Point, tuple, Shape, list)] == [True] + [False] * 3
    for cls in Point, tuple, Shape, list:
        result = core.make_seq_of_type(cls, iter([1, 2]))
        assert (type(result), list(result)) == (cls, [1, 2])
    for cls in set, "list":
        with pytest.raises(TypeError, match="expected list, tuple"):
            core.make_seq_of_type(cls, [1])


def test_ensure_list_of_type():
    items = [1, True]
    assert core.ensure_list_of_type(items, int) is items
    with pytest.raises(TypeError, match="item 0"):
        core.ensure_list_of_type(items, bool)


def test_find_ranges_takes_floats_that_are_whole():
    assert core.find_ranges([1.0, 2.0, 4.0]) == [(1, 3), (4, 5)]
    with pytest.raises(TypeError, match=r"2\.5 at position 1"):
        core.find_ranges([1.0, 2.5])


def test_capped_powers_of_2():
    assert core.capped_powers_of_2(np.uint32(37), 8) == [8, 8, 8, 8, 4, 1]
    assert core.capped_powers_of_2(2**70 + 3, 2**80) == [2**70, 2, 1]
    assert core.capped_powers_of_2(13, float("inf")) == [8, 4, 1]
    assert (core.capped_powers_of_2(0, 4), core.capped_powers_of_2(7, 6)) == ([], [4, 2, 1])
    for x, cap in (8, 6), (5, 0), (5, -2), (-3, 4):
        with pytest.raises(ValueError, match=r"expected a (cap|length).*, found (6|0|-2|-3)$"):
            core.capped_powers_of_2(x, cap)
