"""Finds an entry of the Jacobian on which backward pass and function disagree."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from .finite_differences import FiniteDifferences
from .random_directions import suspects
from .random_weights import upstream_gradients

_BLOCK_ENTRIES = 2**20  # how much of the Jacobian is held at once
_Indices = NDArray[np.intp]


class Fault(NamedTuple):
    """What is wrong, and with which elements of the flat inputs and outputs."""

    reason: str
    column: int | None = None
    row: int | None = None
    analytic: float | None = None
    numerical: float | None = None


def find_fault(function: FlatFunction, rtol: float, atol: float, exhaustive: bool) -> Fault | None:
    """Return the first fault found, or None if the backward pass is right."""
    if function.overflows or np.isnan(function.value).any():
        return Fault("f is not finite", row=int(np.isnan(function.value).argmax()))
    upstream = upstream_gradients(len(function.value))
    gradients = [function.backward(u) for u in upstream]
    if not (function.point.size and function.value.size):
        return None
    if exhaustive:
        columns = iter(range(len(function.point)))
    else:
        columns = suspects(function, upstream, gradients, rtol, atol)

    differences = None
    for batch in _batches(columns, len(function.value), exhaustive):
        if differences is None:
            fault = _nondeterminism(function)
            if fault:
                return fault
            differences = FiniteDifferences(function)
        block = _Block(function, differences, batch, rtol, atol)
        if exhaustive:
            fault = block.check_every_row(upstream[0])
            if fault:
                return fault
        for u, gradient in zip(upstream, gradients, strict=True):
            fault = block.search(u, slice(0, len(u)), np.arange(len(batch)), gradient[batch])
            if fault:
                return fault
    return None


def _batches(columns: Iterator[int], rows: int, exhaustive: bool) -> Iterator[_Indices]:
    """Group columns, which share their backward passes. Small groups first find a fault sooner."""
    largest = max(1, _BLOCK_ENTRIES // rows)
    size = 4
    if exhaustive:
        size = largest
    while True:
        batch = list(islice(columns, min(size, largest)))
        if not batch:
            return
        yield np.array(batch)
        size *= 4


def _nondeterminism(function: FlatFunction) -> Fault | None:
    """A function that differs from call to call would look like rounding noise, and so pass."""
    change = np.abs(function(function.point.copy()) - function.value)
    if change.max() <= 1000 * function.precision * np.abs(function.value).max():
        return None
    reason = "f gives different results for the same inputs; fix its seed or its state"
    return Fault(reason, row=int(change.argmax()))


class _Block:
    """Some columns of the Jacobian, from finite differences. `which` selects among them."""

    def __init__(
        self,
        function: FlatFunction,
        differences: FiniteDifferences,
        columns: _Indices,
        rtol: float,
        atol: float,
    ) -> None:
        self._function, self._differences, self._columns = function, differences, columns
        self._rtol, self._atol = rtol, atol
        self._estimates = np.array([differences.central(column) for column in columns.tolist()])
        self._bounds: dict[int, tuple[Floats, Floats]] = {}

    def check_every_row(self, upstream: Floats) -> Fault | None:
        """Judge each entry by itself."""
        which = np.arange(len(self._columns))
        for row, weight in enumerate(upstream):
            gradient = self._backward(upstream, slice(row, row + 1), which)
            fault = self._judge(row, which, gradient / weight)
            if fault:
                return fault
        return None

    def search(
        self, upstream: Floats, rows: slice, which: _Indices, gradient: Floats
    ) -> Fault | None:
        """Bisect the rows whose weighted sum, `gradient`, is off, down to single entries."""
        if rows.stop - rows.start == 1:
            return self._judge(rows.start, which, gradient / upstream[rows.start])
        estimates = self._estimates[which, rows]
        expected, tolerances = estimates @ upstream[rows], self._tolerance(estimates)
        off = ~(np.abs(gradient - expected) <= tolerances.min(axis=1) / 2)
        if not off.any():
            return None
        which, gradient, expected = which[off], gradient[off], expected[off]
        allowed = 2 * np.nan_to_num(tolerances[off], nan=np.inf).sum(axis=1)
        del estimates, tolerances

        middle = (rows.start + rows.stop) // 2
        total = np.zeros(len(which))
        for half in slice(rows.start, middle), slice(middle, rows.stop):
            part = self._backward(upstream, half, which)
            fault = self.search(upstream, half, which, part)
            if fault:
                return fault
            total += part
        # Both halves are right, so the whole is wrong only if it is not their sum.
        adds_up = np.abs(gradient - total) <= allowed
        if adds_up.all():
            return None
        first = adds_up.argmin()
        reason = "the backward pass is not linear in the upstream gradient"
        column = int(self._columns[which[first]])
        return Fault(reason, column, None, float(gradient[first]), float(expected[first]))

    def _judge(self, row: int, which: _Indices, analytic: Floats) -> Fault | None:
        estimates = self._estimates[which, row]
        close = np.isfinite(estimates) & (
            np.abs(analytic - estimates) <= self._tolerance(estimates)
        )
        for column, value in zip(self._columns[which[~close]], analytic[~close], strict=True):
            if column not in self._bounds:
                self._bounds[column] = self._differences.bounds(column)
            low, high = (float(bound[row]) for bound in self._bounds[column])
            nearest = min(max(low, value), high)
            if not (math.isfinite(value) and abs(value - nearest) <= self._tolerance(nearest)):
                reason = "the backward pass disagrees with finite differences"
                return Fault(reason, int(column), row, float(value), (low + high) / 2)
        return None

    def _backward(self, upstream: Floats, rows: slice, which: _Indices) -> Floats:
        masked = np.zeros_like(upstream)
        masked[rows] = upstream[rows]
        return self._function.backward(masked)[self._columns[which]]

    def _tolerance(self, numerical: Floats | float) -> Floats:
        tolerance: Floats = self._atol + self._rtol * np.abs(numerical)
        return tolerance
