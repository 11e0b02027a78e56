"""Compares values and derivatives with those of a trusted function."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction
from ..layout import Layout
from ..leaves import FLOAT32_EPSILON
from .faults import Fault, Tolerance
from .noise import true_precision
from .random_weights import both_signs
from .refinement import refuse_rounding
from .step_sizes import EPSILON, central_steps


class Probes(NamedTuple):
    """The upstream gradients and tangents that both functions get, one in each row.

    The first `apart` upstream gradients each reach one output array alone.
    """

    upstream: Floats
    tangents: Floats
    apart: int


class Results(NamedTuple):
    """One function's values and derivatives, with a row for each probe."""

    values: Floats
    gradients: Floats
    tangents: Floats


def make_probes(function: FlatFunction, forward: bool, exhaustive: bool) -> Probes:
    """Return two random vectors for each mode, and if `exhaustive` every unit vector too."""
    # Round to 8 bits, or fewer for float8, so that every dtype holds the same numbers.
    unit = max(2.0**-7, function.precision, function.input_precision)

    def vectors(size: int, constants: Sequence[int]) -> Floats:
        rows = np.round(both_signs(size) / unit) * unit
        if exhaustive:
            rows = np.concatenate([np.eye(size), rows])
        rows[:, constants] = 0
        return rows

    tangents = np.zeros((0, len(function.point)))
    if forward:
        tangents = vectors(len(function.point), function.constant_inputs.tolist())
    upstream = vectors(len(function.value), function.constant_outputs.tolist())
    # A large output would hide a wrong gradient of a small one.
    parts = [function.outputs.slices[output] for output in function.varying_outputs()]
    apart = np.zeros((len(parts) if len(parts) > 1 else 0, len(function.value)))
    for row, part in zip(apart, parts, strict=False):
        row[part] = upstream[-1, part]
    return Probes(np.concatenate([apart, upstream]), tangents, len(apart))


def differentiate(function: FlatFunction, probes: Probes) -> Results:
    """Return the value of a function, and its products with the probes."""
    gradients = [function.backward(upstream) for upstream in probes.upstream]
    tangents = [function.forward(tangent) for tangent in probes.tangents]
    shape = len(tangents), len(function.value)
    return Results(function.raw_value[None], np.array(gradients), np.reshape(tangents, shape))


def differentiate_numerically(function: FlatFunction, probes: Probes) -> list[Results]:
    """Do the same for a function with no backward pass: from the left, and from the right."""
    function.precision = true_precision(function)
    rounding = function.precision * np.abs(function.value).max(initial=1)
    steps = central_steps(np.abs(function.point), function.precision, rounding)
    sides = []
    for sign in -1, 1:
        gradients = np.zeros((len(probes.upstream), len(function.point)))
        tangents = np.zeros((len(probes.tangents), len(function.value)))
        for column, step in enumerate(sign * steps):
            point = function.point.copy()
            point[column] += step
            slopes = (function.attempt(point) - function.value) / step
            gradients[:, column] = probes.upstream @ slopes
            tangents += np.outer(probes.tangents[:, column], slopes)
        sides.append(Results(function.raw_value[None], gradients, tangents))
    central = (sides[0].gradients[-1] + sides[1].gradients[-1]) / 2
    refuse_rounding(function, probes.upstream[-1], central, steps)
    return sides


def default_rtol(epsilon: float) -> float:
    """Return the relative tolerance for a function whose narrowest dtype has this epsilon."""
    if epsilon > 2.0**-7:  # float8, with which only the last step of a kernel is rounded
        return epsilon
    if epsilon > FLOAT32_EPSILON:
        return 4 * epsilon
    if epsilon > EPSILON:
        return 1e-4
    return 1e-7


def compare(
    function: FlatFunction,
    ours: Results,
    trusted: Sequence[Results],
    apart: int,
    rtol: float,
    atol: float | None,
) -> Fault | None:
    """Return the first value or derivative that lies outside what the trusted results span.

    Args:
        function: What gave `ours`.
        ours: Its results.
        trusted: Those of the reference, once or twice: in two dtypes, or from two sides.
        apart: How many of the first gradients each belong to one output array.
        rtol: The relative tolerance.
        atol: The absolute one. With None each array gets its own, from its size.
    """
    subjects = [
        ("the value of f", function.outputs, ours.values, [r.values for r in trusted]),
        ("the backward pass", function.inputs, ours.gradients, [r.gradients for r in trusted]),
        ("forward mode", function.outputs, ours.tangents, [r.tangents for r in trusted]),
    ]
    for subject, layout, results, expected in subjects:
        largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        split = apart if layout is function.inputs else 0
        for rows in slice(split, None), *(slice(row, row + 1) for row in range(split)):
            found, theirs = results[rows], np.array([e[rows] for e in expected])
            miss = _worst_miss(found, theirs, layout, largest, rtol, atol)
            if miss:
                break
        if miss is None:
            continue
        probe, position, nearest = miss
        reason = f"{subject} disagrees with the reference, beyond rtol={rtol:.2g}"
        fault = Fault(reason, analytic=float(found[probe, position]), numerical=nearest)
        unit_vector = probe if probe < len(found) - 2 else None
        if layout is function.inputs:
            return fault._replace(column=position, row=unit_vector)
        return fault._replace(column=unit_vector, row=position)
    return None


def _worst_miss(
    found: Floats, trusted: Floats, layout: Layout, largest: float, rtol: float, atol: float | None
) -> tuple[int, int, float] | None:
    """Return the row and the position of an element that is off, and the nearest trusted value."""
    same_infinity = (np.isinf(found) & (found == trusted)).any(axis=0)
    finite = np.where(np.isfinite(trusted), trusted, np.nan)
    low, high = np.fmin.reduce(finite), np.fmax.reduce(finite)
    nearest = np.where(same_infinity, 0, np.clip(np.nan_to_num(found), low, high))
    errors = np.where(same_infinity, 0, found - nearest)
    sizes, spread = np.nan_to_num(np.abs(nearest)), np.nan_to_num(high - low)

    for part in layout.slices:
        if not errors[:, part].size:
            continue
        margin = atol
        if margin is None:
            margin = _margin(sizes[:, part], spread[:, part], largest, rtol)
        excess = np.abs(errors[:, part]) - Tolerance(rtol, margin).around(sizes[:, part])
        # Also look for a bias. Rounding errors have random signs, so a small one stands out.
        length = np.linalg.norm(sizes[:, part])
        shared = abs(np.vdot(errors[:, part], nearest[:, part]))
        biased = atol is None and shared > length * (length * rtol / 2 + margin)
        if biased or not (excess <= 0).all():
            probe = (excess <= 0).all(axis=1).argmin()
            position = part.start + int(excess[probe].argmax())  # NaN comes first
            expected = nearest[probe, position]
            if np.isnan(expected):
                expected = trusted[-1, probe, position]
            return int(probe), position, float(expected)
    return None


def _margin(sizes: Floats, spread: Floats, largest: float, rtol: float) -> float:
    """Return the absolute error that cancellation may leave in an array of these sizes."""
    typical = 0.0
    if sizes.any():
        # A few huge elements, such as masked logits, must not widen the margin of the rest.
        typical = min(np.sqrt(np.mean(sizes**2)), 8 * np.median(sizes[sizes > 0]))
    # What the reference itself loses in the narrow dtype, up to what rounding can explain.
    lost = min((spread - rtol * sizes).max(initial=0), rtol * largest)
    return float(rtol * typical + 2 * lost + 1000 * EPSILON * largest)
