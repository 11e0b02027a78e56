"""Checks that a function and its backward pass give the same result whenever they are called."""

import numpy as np

from ..._types import Floats
from ..adapters.base import BackwardPassError
from ..flat_function import FlatFunction
from .faults import Fault, Tolerance
from .noise import measure_noise

_UNREPEATABLE = "it destroys its saved state, or draws new random numbers"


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


def backward_twice(function: FlatFunction, upstream: Floats) -> tuple[Floats, Floats]:
    """Run the backward pass, and again with no forward pass between, if the framework allows."""
    gradient = function.backward(upstream)
    if not function.repeatable:
        return gradient, gradient
    try:
        return gradient, function.backward(upstream)
    except BackwardPassError:
        raise
    except Exception as error:
        reason = f"the backward pass cannot run twice, so {_UNREPEATABLE}: {error!r}"
        raise BackwardPassError(reason) from error


def inconsistency(
    function: FlatFunction, upstream: Floats, gradient: Floats, again: Floats, tolerance: Tolerance
) -> Fault | None:
    """Fail a function that disagrees with itself, given the results of `backward_twice`."""
    return (
        _unrepeatable(function, gradient, again, tolerance)
        or _upstream_layout_matters(function, upstream, gradient, tolerance)
        or _other_primal(function, tolerance)
    )


def _unrepeatable(
    function: FlatFunction, gradient: Floats, again: Floats, tolerance: Tolerance
) -> Fault | None:
    # A random gradient looks like a residue of rounding, whose wide tolerance must not excuse it.
    atol = np.minimum(tolerance.atol, tolerance.rtol * _largest(gradient))
    column = _first_difference(again, gradient, tolerance._replace(atol=atol), _precision(function))
    if column is None:
        return None
    reason = f"the backward pass gives another result when it runs again: {_UNREPEATABLE}"
    return Fault(reason, column)


def _upstream_layout_matters(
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


def _other_primal(function: FlatFunction, tolerance: Tolerance) -> Fault | None:
    """Fail a `custom_vjp` or `custom_jvp` rule that returns another value than the function."""
    if not function.problem.adapter.has_forward_rules:
        return None
    plain = function.raw(function.point)
    tolerance = tolerance._replace(atol=np.max(tolerance.atol))
    if _first_difference(function.raw_value, plain, tolerance, function.precision) is None:
        return None
    if _first_difference(function.raw(function.point), plain, tolerance, 0) is not None:
        return nondeterminism(function)
    # The two programs may round differently, which shows in an output that cancels to zero.
    tolerance = tolerance._replace(atol=tolerance.atol + 16 * measure_noise(function)[0])
    row = _first_difference(function.raw_value, plain, tolerance, function.precision)
    if row is None:
        return None
    reason = "f has another value when it is differentiated: a custom rule returns a wrong primal"
    return Fault(reason, None, row, float(function.raw_value[row]), float(plain[row]))


def _largest(values: Floats) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _precision(function: FlatFunction) -> float:
    return max(function.precision, function.input_precision)


def _first_difference(
    found: Floats, expected: Floats, tolerance: Tolerance, precision: float
) -> int | None:
    """Return the first position at which two results differ by more than a reordered sum would."""
    if np.array_equal(found, expected):
        return None
    allowed = tolerance.around(expected) + 8 * precision * _largest(expected)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    close = same | (np.isfinite(expected) & (np.abs(found - expected) <= allowed))
    return None if close.all() else int(close.argmin())
