"""Compares some columns of the Jacobian, from finite differences, with the derivatives of `f`."""

import math

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from .faults import Fault, Tolerance, TooCoarseError
from .finite_differences import FiniteDifferences

Indices = NDArray[np.intp]


class Columns:
    """Holds estimates of the columns at `indices`. In its methods, `which` selects among them.

    An entry that passes only because its bounds are more than 1 % wide is added to `loose`.
    `steepest` is the size of the largest gradient, against which rounding is weighed.
    """

    def __init__(
        self,
        function: FlatFunction,
        differences: FiniteDifferences,
        indices: Indices,
        tolerance: Tolerance,
        loose: set[tuple[int, int]],
        steepest: float,
    ) -> None:
        self._function, self._differences, self._indices = function, differences, indices
        self._tolerance, self._loose, self._steepest = tolerance, loose, steepest
        self._estimates = np.array([differences.central(column) for column in indices.tolist()])
        self._bounds: dict[int, tuple[Floats, Floats]] = {}

    def check_every_row(self, upstream: Floats) -> Fault | None:
        """Judge each entry by itself, with a backward pass for each row."""
        which = np.arange(len(self._indices))
        for row, weight in enumerate(upstream):
            gradient = self._backward(upstream, slice(row, row + 1), which)
            fault = self._judge_row(row, which, gradient / weight)
            if fault:
                return fault
        return None

    def check_tangent(self, analytic: Floats) -> Fault | None:
        """Judge the first column as forward mode gave it."""
        for row in np.flatnonzero(~self._close(analytic, self._estimates[0])).tolist():
            fault = self._judge_entry(row, int(self._indices[0]), analytic[row], "forward mode")
            if fault:
                return fault
        return None

    def search(self, upstream: Floats, gradient: Floats) -> Fault | None:
        """Find a wrong entry in these columns, given their part of one backward pass."""
        rows, which = slice(0, len(upstream)), np.arange(len(self._indices))
        return self._bisect(upstream, rows, which, gradient)

    def _bisect(
        self, upstream: Floats, rows: slice, which: Indices, gradient: Floats
    ) -> Fault | None:
        """Bisect the rows down to single entries, wherever their weighted sum `gradient` is off."""
        if rows.stop - rows.start == 1:
            return self._judge_row(rows.start, which, gradient / upstream[rows.start])
        estimates = self._estimates[which, rows]
        expected, tolerances = estimates @ upstream[rows], self._tolerance.around(estimates)
        off = ~(np.abs(gradient - expected) <= tolerances.min(axis=1) / 2)
        if not off.any():
            return None
        which, gradient, expected = which[off], gradient[off], expected[off]
        allowed = 2 * np.nan_to_num(tolerances[off], nan=np.inf).sum(axis=1)
        del estimates, tolerances  # they would stay alive at every level of the recursion

        middle = (rows.start + rows.stop) // 2
        total = np.zeros(len(which))
        for half in slice(rows.start, middle), slice(middle, rows.stop):
            part = self._backward(upstream, half, which)
            fault = self._bisect(upstream, half, which, part)
            if fault:
                return fault
            total += part
        # Both halves are right, so the whole is wrong only if it is not their sum.
        adds_up = np.abs(gradient - total) <= allowed
        if adds_up.all():
            return None
        first = adds_up.argmin()
        reason = "the backward pass is not linear in the upstream gradient"
        column = int(self._indices[which[first]])
        return Fault(reason, column, None, float(gradient[first]), float(expected[first]))

    def _judge_row(self, row: int, which: Indices, analytic: Floats) -> Fault | None:
        off = ~self._close(analytic, self._estimates[which, row])
        for column, value in zip(self._indices[which[off]].tolist(), analytic[off], strict=True):
            fault = self._judge_entry(row, column, value, "the backward pass")
            if fault:
                return fault
        return None

    def _judge_entry(self, row: int, column: int, analytic: float, source: str) -> Fault | None:
        """Fail an entry if it lies outside the careful bounds. A quick estimate never fails one."""
        if column not in self._bounds:
            self._bounds[column] = self._differences.bounds(column)
        low, high = (float(bound[row]) for bound in self._bounds[column])
        nearest = min(max(low, analytic), high)
        allowed = self._tolerance.around(nearest)
        if not (math.isfinite(analytic) and abs(analytic - nearest) <= allowed):
            reason = f"{source} disagrees with finite differences"
            return Fault(reason, column, row, float(analytic), (low + high) / 2)
        if (high - low) / 2 > 0.01 * abs(analytic) + 100 * self._tolerance.atol:
            self._refuse_if_too_noisy(row, column, analytic, (high - low) / 2)
            self._loose.add((row, column))
        return None

    def _refuse_if_too_noisy(self, row: int, column: int, analytic: float, doubt: float) -> None:
        """Raise if rounding makes the bounds too wide to judge, unless a long step agrees."""
        margin = max(self._steepest, 1000 * self._tolerance.atol) / 10
        if min(doubt, self._differences.rounding_width(row)) <= margin:
            return
        if not abs(analytic - self._differences.above_noise(row, column, margin / 4)) <= margin:
            raise TooCoarseError(
                "the outputs of f are so large that rounding hides its slopes, and any gradient "
                "would pass"
            )

    def _close(self, analytic: Floats, estimates: Floats) -> NDArray[np.bool_]:
        within = np.abs(analytic - estimates) <= self._tolerance.around(estimates)
        return np.isfinite(estimates) & within

    def _backward(self, upstream: Floats, rows: slice, which: Indices) -> Floats:
        masked = np.zeros_like(upstream)
        masked[rows] = upstream[rows]
        return self._function.backward(masked)[self._indices[which]]
