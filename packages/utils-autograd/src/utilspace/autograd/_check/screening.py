"""Clears whole groups of inputs at once, by derivatives along random directions."""

import math
from collections.abc import Iterator

import numpy as np

from .adapters import Floats
from .flat import NEARBY, FlatFunction
from .randomness import signed_sizes

_DIRECTIONS = 2  # in one direction alone, two errors could cancel
_SMALL_GROUP = 4  # from here down, each input is cheaper to look at than to halve
_LONGEST_STEP = 1e-3
_GAINS = (1, 30, 1000)  # how much noisier than its dtype a function may turn out to be


def suspects(
    function: FlatFunction, upstream: Floats, gradients: list[Floats], rtol: float, atol: float
) -> Iterator[int]:
    """Yield the inputs whose gradients random probes cannot confirm.

    A miss is no verdict, since noise and kinks cause misses too: it only halves the group.

    Args:
        function: What to probe.
        upstream: Gradients of the outputs, one a row.
        gradients: What the backward pass made of each row.
        rtol: The relative tolerance of an entry of the Jacobian.
        atol: Its absolute tolerance.
    """
    screen = _Screen(function, upstream, gradients, rtol, atol)
    everything = slice(0, len(function.point))
    misses = []
    for gain in _GAINS:
        misses.append(screen.miss(everything, gain))
        if misses[-1] <= 1:
            return
    # Longer steps shrink a miss that comes from noise, and no other kind.
    gain = next(g for g, miss in zip(_GAINS, misses, strict=True) if miss <= 8 * min(misses))
    yield from _bisect(screen, everything, gain)


def _bisect(screen: "_Screen", group: slice, gain: float) -> Iterator[int]:
    if group.stop - group.start <= _SMALL_GROUP:
        yield from range(group.start, group.stop)
        return
    middle = (group.start + group.stop) // 2
    for half in slice(group.start, middle), slice(middle, group.stop):
        if screen.miss(half, gain) > 1:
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
        rtol: float,
        atol: float,
    ) -> None:
        self._function, self._upstream, self._gradients = function, upstream, gradients
        self._directions = signed_sizes(_DIRECTIONS, len(function.point))
        rounding = function.precision * math.sqrt(function.value @ function.value)
        self._threshold = max(24 * rounding, 1e-8 * atol, 1e-300)

        # A gradient sums a column of the Jacobian under random signs, so it gives a typical entry.
        sizes = np.abs(gradients[0])
        tolerances = atol + sizes * (rtol / 2 / math.sqrt(len(function.value)))
        # A step that is lost in rounding would confirm nothing but a gradient of zero.
        shortest = np.abs(function.point) * 1e-14
        if sizes.min() == 0:
            shortest[sizes == 0] = 1e-6 + 1e6 * shortest[sizes == 0]
        self._steps = np.maximum(5 * self._threshold / tolerances, shortest)

    def miss(self, group: slice, gain: float) -> float:
        """Return how far the outputs stray from what the gradients predict; up to 1 is a hit."""
        steps, centre = gain * self._steps[group], self._function.point[group]
        if not (longest := steps.max()) <= _LONGEST_STEP:
            return math.inf
        f = self._function if longest <= NEARBY else self._function.attempt
        pairs = [(u, g[group]) for u, g in zip(self._upstream, self._gradients, strict=True)]
        for direction in self._directions:
            ahead = centre + steps * direction[group]
            move = ahead - centre  # as it was rounded
            change = f(self._with(group, ahead)) - f(self._with(group, centre - move))
            errors = [u.dot(change) - 2 * g.dot(move) for u, g in pairs]
            miss = math.hypot(*errors) / (gain * self._threshold)
            if not miss <= 1:
                return math.inf if math.isnan(miss) else miss
        return 0

    def _with(self, group: slice, values: Floats) -> Floats:
        point = self._function.point
        if len(values) == len(point):
            return values
        return np.concatenate([point[: group.start], values, point[group.stop :]])
