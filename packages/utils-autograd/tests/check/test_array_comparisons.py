import numpy as np
import pytest

from utilspace.autograd import array_allclose, array_equal


def test_tensors_compare_like_arrays(kind):
    x = kind.tensor(np.array([1.0, 2.5]))
    for other in x, [1, 2.5], np.array([1, 2.5], np.float32):
        assert array_equal(x, other) is array_allclose(other, x) is True
    assert array_equal(x, [1, 3]) is array_allclose(x, [1, 3]) is False
    assert array_equal([x, x], [[1, 2.5], [1, 2.5]])


def test_equality_needs_equal_shapes_and_closeness_broadcasts():
    assert not array_equal(np.ones(2), 1) and array_allclose(np.ones(2), 1)
    assert not array_equal([[1], [1, 2]], [[1], [1, 2]])
    with pytest.raises(ValueError, match="broadcast"):
        array_allclose(np.ones(2), np.ones(3))


def test_the_relative_tolerance_scales_with_the_second_array():
    assert array_allclose(1, 2, rtol=0.5, atol=0) and not array_allclose(2, 1, rtol=0.5, atol=0)


def test_nan_matches_nothing_and_infinity_itself():
    assert not array_equal(np.nan, np.nan) and not array_allclose(np.nan, np.nan)
    assert array_equal(np.inf, np.inf) and array_allclose(np.inf, np.inf)


def test_large_integers_stay_exact():
    assert not array_equal([2**60], [2**60 + 1])


def test_narrow_floats_of_torch(torch):
    x = torch.tensor([1.0, 2.5], dtype=torch.bfloat16, requires_grad=True)
    assert array_equal(x, x.half()) and array_allclose([1, 2.5001], x)
    assert not array_allclose([1, 2.501], x)


def test_narrow_floats_of_jax(jax):
    x = jax.numpy.array([1.0, 2.5], "bfloat16")
    assert array_equal(x, x.astype("float8_e4m3fn")) and not array_allclose([1, 2.501], x)
