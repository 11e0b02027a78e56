"""Confirms the gradients of many inputs at once, by derivatives along random directions."""

import math
from collections.abc import Iterator

import numpy as np

from ..._types import Floats
from ..flat_function import NEARBY, FlatFunction
from .faults import Tolerance
from .random_weights import random_weights

_DIRECTIONS = 2  # in one direction alone, two errors could cancel
_SMALL_GROUP = 4  # so few inputs are cheaper to measure one by one than to bisect
_LONGEST_STEP = 1e-3
_GAINS = (1, 30, 1000)  # how much noisier than its dtype a function may turn out to be


def suspects(
    function: FlatFunction, upstream: Floats, gradients: list[Floats], tolerance: Tolerance
) -> Iterator[int]:
    """Yield the inputs whose gradients random probes cannot confirm.

    Rounding and kinks also cause a mismatch, so these are only suspects, found by bisection.

    Args:
        function: What to probe.
        upstream: Gradients of the outputs, one a row.
        gradients: The vector-Jacobian product of each row.
        tolerance: That of an entry of the Jacobian.
    """
    screen = _Screen(function, upstream, gradients, tolerance)
    everything = slice(0, len(function.point))
    mismatches = []
    for gain in _GAINS:
        mismatches.append(screen.mismatch(everything, gain))
        if mismatches[-1] <= 1:
            return
    # Only a mismatch due to rounding shrinks with longer steps. Take the shortest that help.
    gain = next(g for g, m in zip(_GAINS, mismatches, strict=True) if m <= 8 * min(mismatches))
    yield from _bisect(screen, everything, gain)


def _bisect(screen: "_Screen", group: slice, gain: float) -> Iterator[int]:
    if group.stop - group.start <= _SMALL_GROUP:
        yield from range(group.start, group.stop)
        return
    middle = (group.start + group.stop) // 2
    for half in slice(group.start, middle), slice(middle, group.stop):
        if screen.mismatch(half, gain) > 1:
            yield from _bisect(screen, half, gain)


class _Screen:
    """Moves each input by a step inverse to its tolerance.

    One gradient that is off by its tolerance then changes the outputs by ten times `_threshold`,
    however many inputs move with it. The threshold sits just above the rounding error, which
    keeps the steps as short, and as clear of kinks, as they can be.
    """

    def __init__(
        self,
        function: FlatFunction,
        upstream: Floats,
        gradients: list[Floats],
        tolerance: Tolerance,
    ) -> None:
        rtol, atol = tolerance
        self._function, self._upstream, self._gradients = function, upstream, gradients
        self._directions = random_weights(_DIRECTIONS, len(function.point))
        rounding = function.precision * math.sqrt(function.value @ function.value)
        self._threshold = max(24 * rounding, 1e-8 * atol, 1e-300)

        # A gradient is a column's sum with random signs, so it gives the size of a typical entry.
        sizes = np.abs(gradients[0])
        tolerances = atol + sizes * (rtol / 2 / math.sqrt(len(function.value)))
        # A step that is lost in rounding, to float32 too, would confirm a gradient of zero.
        shortest = np.abs(function.point) * 1e-14
        if sizes.min() == 0:
            shortest[sizes == 0] = 1e-6 + 1e7 * shortest[sizes == 0]
        self._steps = np.maximum(5 * self._threshold / tolerances, shortest)

    def mismatch(self, group: slice, gain: float) -> float:
        """Return how far the outputs are from the gradients' prediction; up to 1 is a match."""
        steps, centre = gain * self._steps[group], self._function.point[group]
        longest = steps.max()
        if not longest <= _LONGEST_STEP:
            return math.inf
        f = self._function.__call__ if longest <= NEARBY else self._function.attempt
        pairs = [(u, g[group]) for u, g in zip(self._upstream, self._gradients, strict=True)]
        for direction in self._directions:
            ahead = centre + steps * direction[group]
            move = ahead - centre  # as it was rounded
            change = f(self._with(group, ahead)) - f(self._with(group, centre - move))
            errors = [u.dot(change) - 2 * g.dot(move) for u, g in pairs]
            mismatch = math.hypot(*errors) / (gain * self._threshold)
            if math.isnan(mismatch):
                return math.inf
            if mismatch > 1:
                return mismatch
        return 0

    def _with(self, group: slice, values: Floats) -> Floats:
        point = self._function.point
        if len(values) == len(point):
            return values
        return np.concatenate([point[: group.start], values, point[group.stop :]])
