"""The engine: finds an entry of the Jacobian on which backward pass and function disagree."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .adapters import Floats
from .flat import FlatFunction
from .randomness import signed_sizes
from .screening import suspects
from .slopes import Slopes

_BLOCK_ENTRIES = 2**20  # how much of the Jacobian is held at once
_Indices = NDArray[np.intp]


class Fault(NamedTuple):
    """What is wrong, and with which elements of the flat inputs and outputs."""

    reason: str
    column: int | None = None
    row: int | None = None
    analytic: float | None = None
    numerical: float | None = None


def upstream_gradients(size: int) -> Floats:
    """Return two gradients for the outputs, such that each output meets both signs."""
    first, second = signed_sizes(2, size)
    return np.array([first, np.copysign(second, -first)])


def find_fault(function: FlatFunction, rtol: float, atol: float, exhaustive: bool) -> Fault | None:
    """Return the first fault found, or None if the backward pass is right."""
    if function.overflows or np.isnan(function.value).any():
        return Fault("f is not finite", row=int(np.isnan(function.value).argmax()))
    upstream = upstream_gradients(len(function.value))
    gradients = [function.backward(u) for u in upstream]
    if not (function.point.size and function.value.size):
        return None
    columns = iter(range(len(function.point)))
    if not exhaustive:
        columns = suspects(function, upstream, gradients, rtol, atol)

    slopes = None
    for batch in _batches(columns, len(function.value), exhaustive):
        if slopes is None:
            if fault := _unsteady(function):
                return fault
            slopes = Slopes(function, atol)
        block = _Block(function, slopes, batch, rtol, atol)
        if exhaustive and (fault := block.check_every_row(upstream[0])):
            return fault
        for u, gradient in zip(upstream, gradients, strict=True):
            if fault := block.search(u, slice(0, len(u)), np.arange(len(batch)), gradient[batch]):
                return fault
    return None


def _batches(columns: Iterator[int], rows: int, exhaustive: bool) -> Iterator[_Indices]:
    """Columns share their backward passes. Starting with few finds a first fault sooner."""
    largest = max(1, _BLOCK_ENTRIES // rows)
    size = largest if exhaustive else 4
    while batch := list(islice(columns, min(size, largest))):
        yield np.array(batch)
        size *= 4


def _unsteady(function: FlatFunction) -> Fault | None:
    """A function that differs from call to call would look like noise, and so pass."""
    change = np.abs(function(function.point.copy()) - function.value)
    if change.max() <= 1000 * function.precision * np.abs(function.value).max():
        return None
    reason = "f gives different results for the same inputs; fix its seed or its state"
    return Fault(reason, row=int(change.argmax()))


class _Block:
    """Some columns of the Jacobian, from finite differences. `which` selects among them."""

    def __init__(
        self, function: FlatFunction, slopes: Slopes, columns: _Indices, rtol: float, atol: float
    ) -> None:
        self._function, self._slopes, self._columns = function, slopes, columns
        self._rtol, self._atol = rtol, atol
        self._guesses = np.array([slopes.guess(column) for column in columns.tolist()])
        self._bounds: dict[int, tuple[Floats, Floats]] = {}

    def check_every_row(self, upstream: Floats) -> Fault | None:
        """Judge each entry by itself."""
        which = np.arange(len(self._columns))
        for row, weight in enumerate(upstream):
            gradient = self._backward(upstream, slice(row, row + 1), which)
            if fault := self._judge(row, which, gradient / weight):
                return fault
        return None

    def search(
        self, upstream: Floats, rows: slice, which: _Indices, gradient: Floats
    ) -> Fault | None:
        """Halve the rows whose weighted sum, `gradient`, is off, down to single entries."""
        if rows.stop - rows.start == 1:
            return self._judge(rows.start, which, gradient / upstream[rows.start])
        guesses = self._guesses[which, rows]
        expected, tolerances = guesses @ upstream[rows], self._tolerance(guesses)
        off = ~(np.abs(gradient - expected) <= tolerances.min(axis=1) / 2)
        if not off.any():
            return None
        which, gradient, expected = which[off], gradient[off], expected[off]
        allowed = 2 * np.nan_to_num(tolerances[off], nan=np.inf).sum(axis=1)
        del guesses, tolerances

        middle = (rows.start + rows.stop) // 2
        total = np.zeros(len(which))
        for half in slice(rows.start, middle), slice(middle, rows.stop):
            part = self._backward(upstream, half, which)
            if fault := self.search(upstream, half, which, part):
                return fault
            total += part
        for i in np.flatnonzero(~(np.abs(gradient - total) <= allowed)):
            reason = "the backward pass is not linear in the upstream gradient"
            column = int(self._columns[which[i]])
            return Fault(reason, column, None, float(gradient[i]), float(expected[i]))
        return None

    def _judge(self, row: int, which: _Indices, analytic: Floats) -> Fault | None:
        guesses = self._guesses[which, row]
        close = np.isfinite(guesses) & (np.abs(analytic - guesses) <= self._tolerance(guesses))
        for column, value in zip(self._columns[which[~close]], analytic[~close], strict=True):
            if column not in self._bounds:
                self._bounds[column] = self._slopes.bounds(column)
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
