import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from utilspace.autograd import gradient_check, max_backward_shape, pair, reshape_sum_backward


@given(hnp.array_shapes(min_dims=0, max_dims=4, max_side=3), st.data())
def test_both_give_the_shape_that_keepdims_would(shape, data):
    x, axis = np.ones(shape), data.draw(hnp.valid_tuple_axes(len(shape)))
    kept = x.sum(axis, keepdims=True).shape
    assert max_backward_shape(x, axis) == list(kept)
    assert reshape_sum_backward(x.sum(axis), shape, axis, False).shape == kept
    assert reshape_sum_backward(np.ones(kept), shape, axis, True).shape == kept


def test_all_axes():
    assert max_backward_shape(np.ones((2, 3)), None) == [1, 1]
    assert reshape_sum_backward(np.ones(()), (2, 3), None, False).shape == ()


@pytest.mark.parametrize("axis", [-1, np.int32(1), [1], (np.int64(-1),), np.array([1])])
def test_ways_to_give_an_axis(axis):
    assert max_backward_shape(np.ones((2, 3)), axis) == [2, 1]
    assert reshape_sum_backward(np.ones(2), (2, 3), axis, False).shape == (2, 1)


@pytest.mark.parametrize("axis", [2, -3, (0, 2), (1, -1)])
def test_bad_axes(axis):
    with pytest.raises(ValueError, match="axis"):
        max_backward_shape(np.ones((2, 3)), axis)
    with pytest.raises(ValueError, match="axis"):
        reshape_sum_backward(np.ones(2), (2, 3), axis, False)


def test_tensors_stay_differentiable(kind):
    x = kind.tensor(np.ones((2, 4)))
    result = reshape_sum_backward(x, (2, 3, 4), 1, False)
    assert (type(result), tuple(result.shape)) == (type(x), (2, 1, 4))
    assert max_backward_shape(x, 0) == [1, 4]
    assert gradient_check(reshape_sum_backward, x, (2, 3, 4), 1, False)


def test_pair():
    assert (pair(3), pair(np.int8(3)), pair((2, 5))) == ((3, 3), (3, 3), (2, 5))


@pytest.mark.parametrize("bad", [(), (1,), (1, 2, 3), [1, 2], 2.0, "ab", None])
def test_no_pair(bad):
    with pytest.raises(ValueError, match="integer or a tuple of two"):
        pair(bad)
