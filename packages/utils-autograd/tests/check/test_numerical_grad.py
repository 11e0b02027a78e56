import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from utilspace.autograd import array_equal, numerical_grad

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])
X.flags.writeable = False


@pytest.mark.parametrize(
    "x", [X, X.tolist(), X.T.copy().T, X.copy()[::-1, ::2], X.astype("f"), X.astype("e"), [1, 2], 3]
)
def test_any_plain_input_is_differentiated_in_float64(x):
    before = np.array(x)
    gradient = numerical_grad(lambda v, a, *, b: a * np.sin(v) + b, x, 2, b=1)
    assert (type(gradient), gradient.dtype) == (np.ndarray, np.float64)
    assert_allclose(gradient, 2 * np.cos(before.astype(float)), rtol=1e-8)
    assert gradient.shape == before.shape and array_equal(x, before)


def test_tensors(kind):
    values = np.array([1, 5000], np.float32)
    x = kind.tensor(values)
    assert_allclose(numerical_grad(lambda v: v * v * v, x), [3, 7.5e7], rtol=1e-7)
    assert array_equal(x, values)


@pytest.mark.parametrize(
    "f, x, expected, rtol",
    [
        (np.log, 0.001, 1000, 1e-4),
        (lambda v: v * v + 1e6, 0.3, 0.6, 1e-5),
        (np.square, 1e15, 2e15, 1e-6),
        (np.sin, 1e8, np.cos(1e8), 1e-4),
        (np.log, 1e8, 1e-8, 1e-4),
        (np.exp, [-np.inf, 0], [0, 1], 1e-8),
        (np.exp, np.array([-np.inf, 0], "f"), [0, 1], 1e-8),
        (np.sin, 5000.0, np.cos(5000), 1e-6),
        (lambda v: np.sin(np.float32(v)), 1.0, np.cos(1), 1e-3),
        (lambda v: float(v) ** 2, 2.0, 4, 1e-8),
        (lambda v: v > 0, 2.0, 0, 0),
    ],
)
def test_hard_functions(f, x, expected, rtol):
    assert_allclose(numerical_grad(f, x), expected, rtol=rtol)


@pytest.mark.parametrize(
    "f, slope, x",
    [
        (lambda v: np.sin(1e5 * v) / 1e5, lambda v: np.cos(1e5 * v), [1.3, 3.1]),
        (lambda v: np.sin(1e8 * v).sum(), lambda v: 1e8 * np.cos(1e8 * v), [0, 3.1]),
        (lambda v: 1 / v, lambda v: -1 / v**2, [1e-5, 1, -1e-30]),
        (lambda v: 1 / (v - 1), lambda v: -1 / (v - 1) ** 2, [1.000001, 3]),
        (lambda v: np.sqrt(v).sum(), lambda v: 0.5 / np.sqrt(v), [*range(1, 99), 1e-5]),
        (lambda v: np.log(v.astype("f")), lambda v: 1 / v, [0.5, 0.004]),
        (lambda v: np.exp(-((1e9 * v) ** 2)), lambda v: -2e9 / np.e, [1e-9]),
        (lambda v: np.maximum(v, 1), lambda v: v > 1, [1 - 1e-6, 1 + 1e-6, 2]),
        (abs, np.sign, [-1e-7, 0, 1e-20]),
        (lambda v: v**3, np.zeros_like, [0]),
        (lambda v: np.exp(v) - 1, np.exp, [1e-20, 1e-12]),
        (lambda v: v + (1 + v).astype("f"), lambda v: 2, [1e-9]),
    ],
)
def test_shorter_steps_see_sharp_bends_and_no_treads(f, slope, x):
    with np.errstate(invalid="ignore"):
        assert_allclose(numerical_grad(f, x), slope(np.array(x)), rtol=5e-3, atol=1e-12)


@pytest.mark.parametrize("f", [np.sign, np.floor, lambda v: v + (v > 0), np.cbrt])
def test_a_jump_is_refused(f):
    with pytest.raises(TypeError, match="jumps at x"):
        numerical_grad(f, [0, 0.5])


def test_a_smooth_function_costs_two_calls_for_each_element():
    calls = []
    numerical_grad(lambda v: calls.append(1) or np.sin(v), np.linspace(-1, 1, 500))
    assert len(calls) <= 1010


def test_empty_input():
    assert numerical_grad(np.sin, np.zeros((0, 3), np.float32)).shape == (0, 3)


@pytest.mark.parametrize("dtype, rtol", [("d", 1e-8), ("f", 1e-2)])
def test_f_may_read_a_writable_array_itself(dtype, rtol):
    weights = np.array([0.5, -1, 30], dtype)
    assert_allclose(numerical_grad(lambda _: weights**2, weights), [1, -2, 60], rtol=rtol)
    assert_allclose(numerical_grad(lambda _: weights[::-1], weights), [1, 1, 1], rtol=rtol)
    assert weights.tolist() == [0.5, -1, 30]


def test_a_float32_loss_of_many_weights():
    weights = np.linspace(0.5, 1.5, 1000, dtype=np.float32)
    assert_allclose(numerical_grad(lambda _: (weights**2).sum(), weights), 2 * weights, rtol=1e-2)


@pytest.mark.parametrize("weights", [np.array([1, 50_000], "f"), np.array([0.5, -1, 30], "e")])
def test_an_array_too_narrow_to_show_its_slopes_is_refused(weights):
    before = weights.copy()
    with pytest.raises(TypeError, match="compute f in float64"):
        numerical_grad(lambda _: (weights**2).sum(), weights)
    assert array_equal(weights, before)


def half(x):
    return x.astype("e").astype("d")


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.float32(1e5) + np.float32(np.sin(v).sum()),
        lambda v: float(np.float32(1e6) + np.float32(np.sin(v).sum())),
        lambda v: np.float32(1 + 1e-9 * np.sin(v).sum()),
        lambda v: 1e14 + np.sin(v).sum(),
        lambda v: 1e17 + np.sin(v),
        lambda v: 1 + 1e-14 * np.sin(v).sum(),
        lambda v: np.sin(half(v)),
        lambda v: v + np.sin(half(v)),
        lambda v: 1e-9 * half(np.sin(v).sum()),
    ],
)
def test_slopes_that_drown_in_rounding_are_refused(f):
    with pytest.raises(TypeError, match="compute f in float64"):
        numerical_grad(f, X)


@pytest.mark.parametrize(
    "f, scale",
    [
        (lambda v: np.float32(1000) + np.float32(np.sin(v).sum()), 1),
        (lambda v: float(np.sin(v.astype("f")).sum()), 1),
        (lambda v: 1e-20 * np.sin(v.astype("f")).astype("d"), 1e-20),
        (lambda v: 1e12 + np.sin(v).sum(), 1),
        (lambda v: 1e9 + np.sin(v).sum() - 1e9, 1),
        (lambda v: 1 + 1e-10 * np.sin(v).sum(), 1e-10),
        (lambda v: np.where(X > 0, np.sin(v), -1e30), X > 0),
        (lambda v: (np.sin(v) * [1e8, 1, 1e-3]).sum(), [1e8, 1, 1e-3]),
    ],
)
def test_longer_steps_see_through_rounding(f, scale):
    assert_allclose(numerical_grad(f, X), np.cos(X) * scale, rtol=1e-2)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.exp(v) / np.exp(v).sum(),
        lambda v: (v - v.mean()).sum(),
        np.floor,
        lambda v: 3.0,
    ],
)
def test_true_zeros_are_exact(f):
    assert not numerical_grad(f, X).any()


def test_torch_half_precision_inside_is_refused(torch):
    with pytest.raises(TypeError, match="rounds inside"):
        numerical_grad(lambda v: v.bfloat16().sin().double(), torch.tensor(X))


def test_jax_half_precision_inside_is_refused(jax):
    with pytest.raises(TypeError, match="rounds inside"):
        numerical_grad(lambda v: (v.astype("bfloat16") * 3).astype(v.dtype), jax.device_put(X))


def test_f_may_read_a_tensor_itself(tiny):
    data = X.astype(np.float32)
    weights = tiny.tensor(data)
    assert_allclose(numerical_grad(lambda _: weights * weights, weights), 2 * data, rtol=1e-8)
    assert weights.data is data


def test_f_may_overwrite_its_argument():
    x = X.copy()
    assert_allclose(numerical_grad(lambda v: np.square(v, out=v), x), 2 * X, rtol=1e-8)
    assert array_equal(x, X)


@pytest.mark.parametrize("dtype", ["d", "f"])
def test_everything_is_restored_when_f_raises(dtype):
    x, state = np.ones(2, dtype), random.getstate()

    def f(v):
        if x[0] + random.random() * 0 != 1:
            raise KeyError
        return v

    with pytest.raises(KeyError):
        numerical_grad(f, x)
    assert x.tolist() == [1, 1] and random.getstate() == state


def test_torch_arguments_are_promoted_unless_they_are_integers(torch):
    x, ids = torch.tensor(X, dtype=torch.float32), torch.tensor([0, 0])
    gradient = numerical_grad(lambda v, w, ids: (v @ w)[ids], x, torch.ones(3), ids=ids)
    assert_allclose(gradient, [[2, 2, 2], [0, 0, 0]], rtol=1e-8)
    assert not numerical_grad(lambda v: 1.0, x.requires_grad_()).any()


@pytest.mark.parametrize("f, x", [(np.sin, [1j]), (lambda v: v * 1j, X), (lambda v: None, X)])
def test_only_real_numbers(f, x):
    with pytest.raises(TypeError, match="real numbers"):
        numerical_grad(f, x)


def test_bfloat16_results_are_refused_rather_than_giving_zeros(torch):
    with pytest.raises(TypeError, match="bfloat16, too coarse"):
        numerical_grad(lambda v: v.bfloat16(), torch.ones(2))


@pytest.mark.parametrize("name", ["MT19937", "PCG64", "Philox"])
def test_every_call_draws_the_same_numbers(name):
    original = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(getattr(np.random, name)(0))
        gradient = numerical_grad(lambda v: v * np.random.randn(3), np.ones(3))
        assert_allclose(gradient, np.random.randn(3), rtol=1e-8)
    finally:
        np.random.set_bit_generator(original)


def test_generators_are_put_back_though_the_first_call_drew_nothing():
    state = random.getstate()
    numerical_grad(lambda v: v if v == 1 else v + 0 * random.random(), 1.0)
    assert random.getstate() == state
