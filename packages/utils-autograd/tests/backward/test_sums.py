import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

from utilspace.autograd import array_equal, gradient_check, sum_to


def plain(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.reshape(x.sum(axes), shape)


@given(
    hnp.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4),
    st.sampled_from(["f4", "f8", ">f8", "f2", "i1", "c8", "?"]),
    st.sampled_from("CF"),
    st.data(),
)
def test_equals_the_plain_sum(source, dtype, order, data):
    values = np.random.default_rng(0).integers(-2, 3, source)  # whole numbers add up exactly
    x = np.array(values, dtype, order=order)
    x.flags.writeable = False
    lead = data.draw(st.integers(0, len(source)))
    shape = tuple(data.draw(st.sampled_from([1, length])) for length in source[lead:])
    result = sum_to(x, shape)
    assert_array_equal(result, plain(x, shape), strict=True)
    assert not np.shares_memory(result, x)


@pytest.mark.parametrize(
    "source, shape",
    [
        ((300_001, 3), (3,)),
        ((2, 2048, 3), (2, 1, 3)),
        ((3, 300_001), (3, 1)),
        ((3, 1024), (3, 1)),
        ((320, 4, 100), (1, 4, 1)),
        ((4096, 64), (64,)),
        ((1500, 2, 1100), (2, 1)),
        ((1_000_000,), ()),
    ],
)
@pytest.mark.parametrize("spread", [0, 0.05])
def test_long_axes_lose_no_accuracy(source, shape, spread):
    x = np.random.default_rng(0).normal(0.1, spread, source).astype(np.float32)
    exact = plain(x.astype(np.float64), shape)
    ours, numpys = (abs(f(x, shape) / exact - 1).max() for f in (sum_to, plain))
    assert ours <= numpys + 4 * np.finfo(np.float32).eps


def test_extreme_values_stay_in_their_own_sums():
    x = np.array([[np.inf, np.nan, 1e-310, 1e300, 1], [1, 1, 1e-310, 1e300, 2]])
    assert_array_equal(sum_to(x, (5,)), [np.inf, np.nan, 2e-310, 2e300, 3])
    assert_array_equal(sum_to(x.T.copy(), (5, 1))[:, 0], [np.inf, np.nan, 2e-310, 2e300, 3])


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("shape", [(2,), (2, 2), (1, 2, 3), (0, 3), (-1, 3)])
def test_the_shape_must_broadcast(dtype, shape):
    with pytest.raises(ValueError, match=r"broadcasts to \(2, 3\)"):
        sum_to(np.ones((2, 3), dtype), shape)


def test_lists_as_data_and_as_shape():
    assert sum_to([[1, 2], [3, 4]], [np.int64(2)]).tolist() == [4, 6]


@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (2, 3)])
def test_tensors_stay_differentiable(kind, shape):
    values = np.arange(6.0).reshape(2, 3)
    x = kind.tensor(values)
    assert type(sum_to(x, shape)) is type(x)
    assert array_equal(sum_to(x, shape), plain(values, shape))
    assert gradient_check(sum_to, x, shape)


def test_under_jit(jax):
    assert_allclose(jax.jit(lambda x: sum_to(x, (3,)))(np.ones((2, 3))), [2, 2, 2])


def test_an_array_without_axes_stays_an_array():
    x = np.array(2.0)
    result = sum_to(x, ())
    assert type(result) is np.ndarray and result == 2 and not np.shares_memory(result, x)
