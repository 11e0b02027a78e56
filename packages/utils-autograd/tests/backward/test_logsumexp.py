import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

from utilspace.autograd import array_allclose, gradient_check, logsumexp

INF, NAN = np.inf, np.nan


def plain(x, axis):
    with np.errstate(all="ignore"):
        top = x.max(axis, keepdims=True)
        top = np.where(np.isfinite(top), top, 0)
        return np.log(np.exp(x - top).sum(axis, keepdims=True)) + top


@given(
    hnp.arrays(st.sampled_from(["f4", "f8"]), hnp.array_shapes(max_dims=3, max_side=7)), st.data()
)
def test_equals_the_plain_way_on_any_floats(x, data):
    axis = data.draw(st.none() | st.integers(-x.ndim, x.ndim - 1) | hnp.valid_tuple_axes(x.ndim))
    x.flags.writeable = False
    result, expected, eps = logsumexp(x, axis), plain(x, axis), np.finfo(x.dtype).eps
    assert (result.shape, result.dtype) == (expected.shape, x.dtype)
    assert_allclose(result, expected, rtol=8 * eps, atol=8 * eps)


@pytest.mark.parametrize("shape", [(2, 8), (9000, 10), (80, 1000), (3, 100_000)])
@pytest.mark.parametrize("centre", [-200, -95, -55, -5, 0, 50, 85, 1e6])
def test_loses_no_accuracy(shape, centre):
    x = np.random.default_rng(0).normal(centre, 2, shape).astype(np.float32)
    exact = plain(x.astype(np.float64), 1)
    ours, plains = (abs(f(x, 1) - exact).max() for f in (logsumexp, plain))
    assert ours <= plains + 2 * np.spacing(np.float32(abs(exact).max()))


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    "row, expected",
    [
        ([-INF, -INF], -INF),
        ([INF, INF], INF),
        ([INF, -INF], INF),
        ([INF, 1000], INF),
        ([NAN, INF], NAN),
        ([NAN, 0], NAN),
        ([1e308, -1e308], 1e308),
        ([1e-30, -INF], 1e-30),
    ],
)
def test_extreme_rows_disturb_no_others(row, expected, copies):
    x = np.tile([row, [5, -1e5]], (copies, 1))
    assert_allclose(logsumexp(x), [[expected], [5]] * copies, rtol=1e-15)
    assert_allclose(logsumexp(x.T, 0), [[expected, 5] * copies], rtol=1e-15)


@pytest.mark.parametrize("dtype, result", [("i1", "f8"), ("u8", "f8"), ("?", "f8"), ("f2", "f2")])
def test_other_dtypes(dtype, result):
    value = logsumexp(np.ones((1, 70_000), dtype))
    assert value.dtype == result
    assert_allclose(value, 1 + np.log(70_000), rtol=2 * np.finfo(result).eps)


def test_bfloat16_is_kept():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    value = logsumexp(np.zeros((1, 4096), bfloat16))
    assert (value.dtype, float(value[0, 0])) == (bfloat16, 8.3125)


@pytest.mark.parametrize("axis", [1, (1,)])
def test_empty_rows_sum_to_nothing(axis):
    assert_array_equal(logsumexp(np.zeros((2, 0)), axis), [[-INF], [-INF]])


@pytest.mark.parametrize("shape", [(), (3,), (100,)])
def test_the_axis_must_exist(shape):
    with pytest.raises(ValueError, match="out of bounds"):
        logsumexp(np.ones(shape))


def test_lists_numbers_and_syna_style_tensors_give_arrays(tiny):
    for x in [[0, 0]], tiny.tensor(np.zeros((1, 2))):
        assert_allclose(logsumexp(x, np.int64(1)), [[np.log(2)]])
    assert logsumexp(3.0, None) == 3


@pytest.mark.parametrize("axis", [-1, (), None])
@pytest.mark.parametrize("framework, make", [("torch", "tensor"), ("jax", "device_put")])
def test_frameworks_compute_and_differentiate(framework, make, axis):
    tensor = getattr(pytest.importorskip(framework), make)
    values = np.arange(6).reshape(2, 3)
    result = logsumexp(tensor(values), axis)
    assert type(result) is type(tensor(values))
    assert result.shape == plain(values, axis).shape and array_allclose(result, plain(values, axis))
    assert gradient_check(logsumexp, tensor(values), axis)
    assert array_allclose(logsumexp(tensor(np.array([[-INF, -INF], [INF, 0]]))), [[-INF], [INF]])
