"""Compares some columns of the Jacobian, from finite differences, with the derivatives of `f`."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import describe_input
from .faults import NOT_LINEAR, Fault, SwampedError
from .finite_differences import FiniteDifferences
from .margins import DOUBT, Margins

Indices = NDArray[np.intp]


class Columns:
    """Holds estimates of the columns at `indices`. In its methods, `which` selects among them.

    An entry that passes only because it lies on a kink or a jump is added to `loose`.
    """

    def __init__(
        self,
        function: FlatFunction,
        differences: FiniteDifferences,
        indices: Indices,
        margins: Margins,
        loose: set[tuple[int, int]],
    ) -> None:
        self._function, self._differences, self._indices = function, differences, indices
        self._margins, self._loose = margins, loose
        self._bounds = functools.cache(differences.bounds)
        self._careful = functools.cache(differences.careful)
        quick = [differences.quick(column) for column in indices.tolist()]
        self._estimates, errors = np.stack(quick, axis=1)
        # A column's gradient sums its entries, so the more of them there are, the smaller each is.
        entries = np.count_nonzero(self._estimates, axis=1).clip(min=1)
        self._doubt = margins.doubt[indices] / np.sqrt(entries)

        # The slack is how close a value must come to its quick estimate to need no other.
        sizes = np.abs(self._estimates)
        tolerances = margins.atol[indices, None] + margins.rtol * sizes
        doubts = np.maximum(self._doubt[:, None], max(DOUBT, margins.rtol) * sizes)
        self._slack = np.minimum(tolerances + differences.resolution, doubts - errors)
        self._slack[np.isinf(sizes)] = np.nan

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
        close = np.abs(analytic - self._estimates[0]) <= self._slack[0]
        for row in np.flatnonzero(~close).tolist():
            fault = self._judge_entry(row, 0, analytic[row], "forward mode")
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
        expected = self._estimates[which, rows] @ upstream[rows]
        off = ~(np.abs(gradient - expected) <= self._slack[which, rows].min(axis=1) / 2)
        if not off.any():
            return None
        which, gradient, expected = which[off], gradient[off], expected[off]

        middle = (rows.start + rows.stop) // 2
        parts = []
        for half in slice(rows.start, middle), slice(middle, rows.stop):
            part = self._backward(upstream, half, which)
            fault = self._bisect(upstream, half, which, part)
            if fault:
                return fault
            parts.append(part)
        # Both halves are right, so the whole is wrong only if it is not their sum.
        total, sizes = np.sum(parts, axis=0), np.abs(parts).sum(axis=0)
        adds_up = self._margins.adds_up(gradient, total, sizes, self._indices[which])
        if adds_up.all():
            return None
        first = adds_up.argmin()
        column = int(self._indices[which[first]])
        return Fault(NOT_LINEAR, column, None, float(gradient[first]), float(expected[first]))

    def _judge_row(self, row: int, which: Indices, analytic: Floats) -> Fault | None:
        off = ~(np.abs(analytic - self._estimates[which, row]) <= self._slack[which, row])
        for place, value in zip(which[off].tolist(), analytic[off], strict=True):
            fault = self._judge_entry(row, place, value, "the backward pass")
            if fault:
                return fault
        return None

    def _judge_entry(self, row: int, place: int, analytic: float, source: str) -> Fault | None:
        """Fail an entry if it lies outside its bounds. A central difference never fails one.

        Raises:
            SwampedError: If it lies within them, but rounding would hide an error of 1 %.
        """
        column = int(self._indices[place])
        low, high, rounding = (float(values[row]) for values in self._bounds(column))
        nearest = min(max(low, analytic), high)
        allowed = self._margins.of(column).around(nearest)
        if not (math.isfinite(analytic) and abs(analytic - nearest) <= allowed):
            reason = f"{source} disagrees with finite differences"
            return Fault(reason, column, row, float(analytic), (low + high) / 2)

        doubt = max(self._doubt[place], max(DOUBT, self._margins.rtol) * abs(analytic))
        if max(analytic - low, high - analytic) <= doubt:
            return None
        if 2 * rounding <= doubt:
            self._loose.add((row, column))
            return None
        # A central difference takes longer steps than the bounds, so it sees through more rounding.
        slope, error = (float(values[row]) for values in self._careful(column))
        if not abs(analytic - slope) <= min(allowed + 4 * error, doubt - error):
            raise SwampedError(describe_input(self._function.inputs.locate(column).path))
        return None

    def _backward(self, upstream: Floats, rows: slice, which: Indices) -> Floats:
        masked = np.zeros_like(upstream)
        masked[rows] = upstream[rows]
        return self._function.backward(masked)[self._indices[which]]
