"""Right and wrong backward passes, judged on arrays, and some on every kind of tensor."""

import re

import numpy as np
import pytest

from utilspace.autograd import check_gradients, gradient_check

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6], [-0.1, 2.0, 0.7]])
W = X[::-1] ** 2 - 1
STEEP = np.array([1e-7, 0.001, 1.0, 50.0])
NEAR_KINK = np.array([-1e-9, 1e-7, 0.0, -1e-4, 0.5])
ONE_PERCENT = 1 + 0.01 * (np.arange(9).reshape(3, 3) == 5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def softmax_back(x, gy):
    return softmax(x) * (gy - (softmax(x) * gy).sum(1, keepdims=True))


def norm(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


def norm_back(x, gy, variance_term=1):
    correction = variance_term * norm(x) * (gy * norm(x)).mean(1, keepdims=True)
    return (gy - gy.mean(1, keepdims=True) - correction) / x.std(1, keepdims=True)


def relu(x):
    return np.maximum(x, 0)


def gather(x):
    return x[[0, 0, 2]]


def narrow_sin(x):
    return np.sin(x.astype(np.float32))


RIGHT = {
    "square": (X, np.square, lambda x, gy: 2 * x * gy),
    "identity": (X, lambda x: x, lambda x, gy: gy),
    "constant": (X, np.ones_like, lambda x, gy: 0 * gy),
    "flip": (X, lambda x: x[::-1], lambda x, gy: gy[::-1]),
    "transpose": (X, lambda x: x.T, lambda x, gy: gy.T),
    "matmul": (X, lambda x: x @ W, lambda x, gy: gy @ W.T),
    "inverse": (X, np.linalg.inv, lambda x, gy: -np.linalg.inv(x).T @ gy @ np.linalg.inv(x).T),
    "mean": (X, np.mean, lambda x, gy: gy * np.ones_like(x) / 9),
    "max": (X, np.max, lambda x, gy: gy * (x == x.max())),
    "cumsum": (X, lambda x: x.cumsum(0), lambda x, gy: gy[::-1].cumsum(0)[::-1]),
    "gather": (X, gather, lambda x, gy: np.array([gy[0] + gy[1], 0 * gy[1], gy[2]])),
    "softmax": (X, softmax, softmax_back),
    "layer norm": (X, norm, norm_back),
    "float32 input": (X.astype(np.float32), np.exp, lambda x, gy: np.exp(x) * gy),
    "float32 output": (X, narrow_sin, lambda x, gy: np.cos(x) * gy),
    "float32 inside": (X, lambda x: x + narrow_sin(x), lambda x, gy: (1 + np.cos(x)) * gy),
    "float32 backward": (X, np.sin, lambda x, gy: (np.cos(x) * gy).astype("f").astype("d")),
    "steep log": (STEEP, np.log, lambda x, gy: gy / x),
    "steep reciprocal": (STEEP, lambda x: 1 / x, lambda x, gy: -gy / x**2),
    "fast sine": (X, lambda x: np.sin(1e5 * x), lambda x, gy: 1e5 * np.cos(1e5 * x) * gy),
    "huge and tiny": (100 * X, lambda x: np.exp(x).sum(), lambda x, gy: np.exp(x) * gy),
    "large offset": (X, lambda x: np.sin(x) + 1e9, lambda x, gy: np.cos(x) * gy),
    "cancelled offset": (X, lambda x: np.sin(x) + 1e10 - 1e10, lambda x, gy: np.cos(x) * gy),
    "large input": (X + 1e6, np.sin, lambda x, gy: np.cos(x) * gy),
    "relu at its kink": (NEAR_KINK, relu, lambda x, gy: (x > 0) * gy),
    "abs at its kink": (NEAR_KINK, np.abs, lambda x, gy: np.sign(x) * gy),
    "tied maximum": (np.ones(3), np.max, lambda x, gy: gy * np.ones(3) / 3),
    "floor at its jumps": (np.arange(3.0), np.floor, lambda x, gy: 0 * gy),
    "edge of the domain": (np.arange(3.0), lambda x: x**1.5, lambda x, gy: 1.5 * x**0.5 * gy),
    "masked logits": (X, lambda x: np.where(X > 0, x, -np.inf), lambda x, gy: (X > 0) * gy),
    "missing value": (np.array([np.nan, 1]), np.nansum, lambda x, gy: gy * ~np.isnan(x)),
    "infinite input": (np.array([-np.inf, 1]), np.exp, lambda x, gy: np.exp(x) * gy),
}

WRONG = {
    "one element by 1 %": (X, np.square, lambda x, gy: 2 * x * gy * ONE_PERCENT),
    "one entry by 1 %": (X, lambda x: x @ W, lambda x, gy: gy @ (W * ONE_PERCENT).T),
    "all by 0.02 %": (X, np.exp, lambda x, gy: 1.0002 * np.exp(x) * gy),
    "sign": (X, np.cos, lambda x, gy: np.sin(x) * gy),
    "zero for softmax": (X, softmax, lambda x, gy: 0 * gy),
    "first row's upstream": (X, softmax, lambda x, gy: softmax_back(x, gy[:1])),
    "diagonal only": (X, softmax, lambda x, gy: softmax(x) * (1 - softmax(x)) * gy),
    "variance held fixed": (X, norm, lambda x, gy: norm_back(x, gy, variance_term=0)),
    "flip not undone": (X, lambda x: x[::-1], lambda x, gy: gy),
    "transpose not undone": (X, lambda x: x.T, lambda x, gy: gy),
    "weights not transposed": (X, lambda x: x @ W, lambda x, gy: gy @ W),
    "mean as sum": (X, np.mean, lambda x, gy: gy * np.ones_like(x)),
    "repeats overwritten": (X, gather, lambda x, gy: np.array([gy[1], 0 * gy[1], gy[2]])),
    "ignores upstream": (X, np.sin, lambda x, gy: np.cos(x)),
    "scalar ignores upstream": (X, np.sum, lambda x, gy: np.ones_like(x)),
    "scalar loses the sign": (X, np.sum, lambda x, gy: abs(gy) * np.ones_like(x)),
    "guided relu": (np.array([-1.0, 1, -1]), relu, lambda x, gy: (x > 0) * relu(gy)),
    "clipped upstream": (X, np.sin, lambda x, gy: np.cos(x) * gy.clip(-1, 1)),
    "right for one-hot only": (X, np.sin, lambda x, gy: np.cos(x) * gy / max(1, (gy != 0).sum())),
    "NaN": (X, np.sin, lambda x, gy: np.where(X == 2, np.nan, np.cos(x) * gy)),
    "infinite": (X, np.sin, lambda x, gy: np.where(X == 2, np.inf, np.cos(x) * gy)),
    "enormous": (X, np.sin, lambda x, gy: np.where(X == 2, 1e40, np.cos(x)) * gy),
    "wrong shape": (X, np.sin, lambda x, gy: (np.cos(x) * gy).ravel()),
    "steep, by 1 %": (STEEP, np.log, lambda x, gy: gy / x * [1.01, 1, 1, 1]),
    "offset, by 1 %": (X, lambda x: x * x + 1e9, lambda x, gy: 2 * x * gy * ONE_PERCENT),
    "offset, zero": (X, lambda x: x * x + 1e12, lambda x, gy: 0 * gy),
    "float32 output, by 1 %": (X, narrow_sin, lambda x, gy: np.cos(x) * gy * ONE_PERCENT),
    "float32 inside, zero": (100 * X, lambda x: narrow_sin(x).astype("d"), lambda x, gy: 0 * gy),
    "relu leaks near its kink": (NEAR_KINK, relu, lambda x, gy: (x > -1e-3) * gy),
    "no subgradient": (np.zeros(2), np.abs, lambda x, gy: 1.01 * gy),
    "straight through floor": (np.arange(3.0), np.floor, lambda x, gy: gy),
    "straight through ceil": (np.arange(3.0), np.ceil, lambda x, gy: gy),
}

CASES = [pytest.param(*case, True, id=f"right: {name}") for name, case in RIGHT.items()]
CASES += [pytest.param(*case, False, id=f"wrong: {name}") for name, case in WRONG.items()]


# The engine is the same for all kinds. These are the cases in which an adapter has a say.
ADAPTED = "identity|constant|flip|mean|float32 (in|out)put|masked|missing|NaN|shape|one e|ignores"


@pytest.mark.parametrize(
    "x, forward, backward, right", [case for case in CASES if re.search(ADAPTED, case.id)]
)
def test_on_tensors(kind, capsys, x, forward, backward, right):
    assert gradient_check(kind.op(forward, backward), kind.tensor(x)) is right
    printed = capsys.readouterr().out
    assert printed == "" if right else "FAILED" in printed


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize("x, forward, backward, right", CASES)
def test_on_arrays(x, forward, backward, right, exhaustive):
    report = check_gradients(forward, x, vjp=backward, exhaustive=exhaustive)
    assert bool(report) is right, str(report)
