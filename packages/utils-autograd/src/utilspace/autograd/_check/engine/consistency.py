"""Checks that a function and its backward pass give the same result whenever they are called."""

import numpy as np

from ..._types import Floats
from ..adapters.base import BackwardPassError
from ..flat_function import FlatFunction
from .faults import Fault, Tolerance


def not_finite(function: FlatFunction) -> Fault | None:
    """Fail a NaN among the outputs, and outputs that are all infinite."""
    nans = np.isnan(function.value)
    if nans.any():
        return Fault("f is not finite", row=int(nans.argmax()))
    if 0 < len(function.value) == len(function.constant_outputs):
        infinite = np.isinf(function.raw_value)
        if infinite.any():
            return Fault("f is not finite", row=int(infinite.argmax()))
    return None


def nondeterminism(function: FlatFunction) -> Fault | None:
    """Fail a function that differs from call to call, which would look like rounding and pass."""
    change = np.abs(function(function.point) - function.value)
    if change.max() <= 1000 * function.precision * np.abs(function.value).max():
        return None
    reason = "f gives different results for the same inputs; fix its seed or its state"
    return Fault(reason, row=int(change.argmax()))


def other_primal(function: FlatFunction, tolerance: Tolerance) -> Fault | None:
    """Fail a `custom_vjp` or `custom_jvp` rule that returns another value than the function."""
    if not function.problem.adapter.has_forward_rules:
        return None
    plain = function.raw(function.point)
    row = _first_difference(function.raw_value, plain, tolerance, function.precision)
    if row is None:
        return None
    if _first_difference(function.raw(function.point), plain, tolerance, 0) is not None:
        return nondeterminism(function)
    reason = "f has another value when it is differentiated: a custom rule returns a wrong primal"
    return Fault(reason, None, row, float(function.raw_value[row]), float(plain[row]))


def unrepeatable_backward(
    function: FlatFunction, upstream: Floats, gradient: Floats, tolerance: Tolerance
) -> Fault | None:
    """Run the backward pass again, straight after it gave `gradient`, with no forward pass."""
    if not function.repeatable:
        return None
    cause = "it destroys its saved state, or draws new random numbers"
    try:
        again = function.backward(upstream)
    except BackwardPassError:
        raise
    except Exception as error:
        return Fault(f"the backward pass cannot run twice, so {cause}: {error!r}")
    column = _first_difference(again, gradient, tolerance, _precision(function))
    if column is None:
        return None
    return Fault(f"the backward pass gives another result when it runs again: {cause}", column)


def upstream_layout_matters(
    function: FlatFunction, upstream: Floats, gradient: Floats, tolerance: Tolerance
) -> Fault | None:
    """Fail a backward pass that needs a contiguous upstream gradient; `sum` gives a strided one."""
    seeds = [function.problem.adapter.with_gaps(seed) for seed in function.seeds(upstream)]
    if any(seed is None for seed in seeds):
        return None
    try:
        strided = function.pull_back(seeds)
    except Exception:  # a kernel that refuses such a tensor gives no wrong number
        return None
    column = _first_difference(strided, gradient, tolerance, _precision(function))
    if column is None:
        return None
    reason = "the backward pass is wrong for an upstream gradient that is not contiguous"
    return Fault(reason, column)


def _precision(function: FlatFunction) -> float:
    return max(function.precision, function.input_precision)


def _first_difference(
    found: Floats, expected: Floats, tolerance: Tolerance, precision: float
) -> int | None:
    """Return the first position at which two results differ by more than a reordered sum would."""
    if np.array_equal(found, expected):
        return None
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    atol = tolerance.atol + 8 * precision * largest
    close = np.isclose(found, expected, tolerance.rtol, atol, equal_nan=True)
    return None if close.all() else int(close.argmin())
