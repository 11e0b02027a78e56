"""What the engine finds, and what that costs."""

import math

import numpy as np
import pytest

from utilspace.autograd import check_gradients


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, *args):
        self.calls += 1
        return self.function(*args)


def layer(seed):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=(100, 100)), rng.normal(size=(100, 10)) / 10
    return x, Counted(lambda x: np.tanh(x @ w)), lambda x, gy: gy / np.cosh(x @ w) ** 2 @ w.T


def test_ten_thousand_right_gradients_take_seven_calls():
    x, f, vjp = layer(0)
    assert check_gradients(f, x, vjp=vjp)
    assert f.calls == 7


@pytest.mark.parametrize("error", [1e-2, 5e-4])
@pytest.mark.parametrize("seed", range(10))
def test_one_wrong_element_among_ten_thousand_is_named(seed, error):
    x, f, vjp = layer(seed)
    index = tuple(np.random.default_rng(seed).integers(100, size=2).tolist())
    factor = np.ones_like(x)
    factor[index] += error
    report = check_gradients(f, x, vjp=lambda x, gy: vjp(x, gy) * factor)
    assert (report.index, report.output_index[0]) == (index, index[0])
    assert report.analytic / report.numerical == pytest.approx(1 + error, abs=1e-6)
    assert f.calls < 300


@pytest.mark.parametrize("seed", range(10))
def test_one_wrong_entry_of_a_dense_jacobian_is_named(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.uniform(0.05, 1, (300, 300))
    row, column = rng.integers(300, size=2)
    wrong = matrix.copy()
    wrong[row, column] *= 1.01
    report = check_gradients(
        lambda x: matrix @ x, rng.normal(size=300), vjp=lambda x, gy: gy @ wrong
    )
    assert (report.output_index, report.index) == ((row,), (column,))
    assert report.numerical == pytest.approx(matrix[row, column])


def test_two_errors_do_not_cancel():
    for other in range(1, 30):
        error = np.zeros(30)
        error[[0, other]] = 1e-3, -1e-3
        assert not check_gradients(np.sum, np.ones(30), vjp=lambda x, gy, e=error: gy * (1 + e))


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize(
    "factor, bias, options, passes",
    [
        (1 + 0.9e-4, 0, {"atol": 0}, True),
        (1 + 1.2e-4, 0, {"atol": 0}, False),
        (1, 0.8e-5, {"rtol": 0}, True),
        (1, 1.3e-5, {"rtol": 0}, False),
        (1.04, 0, {"rtol": 0.05}, True),
        (1, 0.5, {"atol": 1}, True),
    ],
)
def test_each_entry_has_the_tolerance_of_allclose(factor, bias, options, passes, exhaustive):
    matrix = np.random.default_rng(0).normal(size=(7, 20))
    report = check_gradients(
        lambda x: matrix @ x,
        np.ones(20),
        vjp=lambda x, gy: gy @ (matrix * factor + bias),
        exhaustive=exhaustive,
        **options,
    )
    assert bool(report) is passes


def test_exhaustive_mode_asks_for_every_row():
    rows = []

    def vjp(x, gy):
        rows.append(np.flatnonzero(gy).tolist())
        return 2 * x * gy

    assert check_gradients(np.square, np.arange(5.0), vjp=vjp, exhaustive=True)
    assert [row for row in rows if len(row) == 1] == [[0], [1], [2], [3], [4]]


def test_hidden_rounding_does_not_cost_a_call_for_each_input():
    f = Counted(lambda x: np.sin(x) + 1e3 - 1e3)
    assert check_gradients(f, np.linspace(-2, 2, 2000), vjp=lambda x, gy: np.cos(x) * gy)
    assert f.calls < 100


def test_a_kink_among_many_inputs_is_narrowed_down():
    x = np.linspace(-1, 1, 4001) + 1e-9
    f = Counted(np.abs)
    assert check_gradients(f, x, vjp=lambda x, gy: np.sign(x) * gy)
    assert f.calls < 300


def test_more_inputs_than_the_random_numbers_are_cached_for():
    x = np.linspace(-2, 2, 100_000)
    assert check_gradients(np.sin, x, vjp=lambda x, gy: np.cos(x) * gy)


def test_long_probes_may_leave_the_domain():
    def f(x):
        return math.log(x) + 1e9

    assert check_gradients(f, 1e-4, vjp=lambda x, gy: gy / x)
    assert not check_gradients(f, 1e-4, vjp=lambda x, gy: 1.1 * gy / x)


def test_a_function_with_its_own_randomness_is_reported():
    rng = np.random.default_rng(0)
    report = check_gradients(lambda x: x + rng.normal(size=3), np.ones(3), vjp=lambda x, gy: gy)
    assert "different results" in report.reason


@pytest.mark.parametrize("x, index", [([1.0, -1.0], (1,)), ([0.0, 0.0], (0,))])
def test_results_that_are_not_finite_are_reported(x, index):
    report = check_gradients(np.log, np.array(x), vjp=lambda x, gy: gy / x)
    assert (report.reason, report.output_index) == ("f is not finite", index)


def test_a_backward_pass_that_mixes_upstream_gradients_is_called_nonlinear():
    report = check_gradients(lambda x: x, np.ones(2), vjp=lambda x, gy: gy + gy.prod())
    assert "not linear" in report.reason
    assert (report.index, report.output_index) == ((0,), None)


def test_the_report_is_the_same_on_every_run():
    x, f, vjp = layer(0)
    first, second = (check_gradients(f, x, vjp=lambda x, gy: -vjp(x, gy)) for _ in range(2))
    assert first == second and not first
