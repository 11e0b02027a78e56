"""Finds the jumps of a function along a line, and measures the stairs that they belong to."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction


class Jump(NamedTuple):
    """A discontinuity: two almost equal places on a line, between which the outputs differ."""

    before: float
    after: float
    height: float


class _Sample(NamedTuple):
    t: float
    value: float
    slope: float


class Line:
    """The change of a weighted sum of the outputs from `start` to `start + t * move`."""

    def __init__(
        self, function: FlatFunction, weights: Floats, start: Floats, value: Floats, move: Floats
    ) -> None:
        self._function, self._weights, self._value = function, weights, value
        self.start, self.move = start, move
        self.noise = 100 * function.precision * float(np.linalg.norm(weights * value))

    def __call__(self, t: float) -> float:
        return float(self._weights @ finite(self._function.attempt(self.at(t)) - self._value))

    def at(self, t: float) -> Floats:
        """Return the inputs at a place on the line."""
        return self.start + t * self.move

    def slope(self) -> float:
        """Return the slope at the start, over a step that stays on its tread."""
        return self(1e-7) / 1e-7

    def find_jump(self, low: float, high: float, least: float = 0) -> Jump | None:
        """Find a discontinuity higher than `least` between two places, by bisection.

        Each round keeps the half in which the change differs more from what the slopes predict. At
        a jump that difference stays constant; on a smooth stretch it shrinks, and at a pole it
        grows.
        """
        left, right = self._sample(low, high - low), self._sample(high, high - low)
        rises = [_unexplained(left, right)]
        least = max(least, self.noise + 1e-11 * abs(left.value), 1e-6 * rises[0])
        for halvings in range(32):
            if not rises[-1] > least:
                return None
            t = (left.t + right.t) / 2
            if halvings < 8:
                middle = self._sample(t, right.t - left.t)
            else:  # curvature no longer matters
                middle = _Sample(t, self(t), (left.slope + right.slope) / 2)
            if _unexplained(left, middle) >= _unexplained(middle, right):
                right = middle
            else:
                left = middle
            rises.append(_unexplained(left, right))
        if rises[-1] > 4 * rises[-10] or rises[-1] < rises[-10] / 100:  # a pole, or a slope
            return None
        return Jump(left.t, right.t, abs(right.value - left.value))

    def _sample(self, t: float, width: float) -> _Sample:
        """Return the value and the gentler one-sided slope, since the other may cross a jump."""
        step, value = width / 4096, self(t)
        rise = min(self(t + step) - value, value - self(t - step), key=abs)
        return _Sample(t, value, rise / step)


def _unexplained(left: _Sample, right: _Sample) -> float:
    """Return how far the change between two samples is from what their slopes predict."""
    return abs(right.value - left.value - (right.t - left.t) * (left.slope + right.slope) / 2)


def finite(change: Floats) -> Floats:
    """Replace NaN and infinity by zero, to ignore outputs where `f` has left its domain."""
    return np.where(np.isfinite(change), change, 0)


class Stairs(NamedTuple):
    """One output as a function of one input, from just after a jump. `line` counts in treads."""

    line: Line
    row: int
    column: int
    tread: float
    height: float
    value: float


def stairs_at(function: FlatFunction, line: Line, jump: Jump) -> Stairs | None:
    """Measure the stairs that a jump belongs to; None if they cannot be due to rounding."""
    before, after = line.at(jump.before), line.at(jump.after)
    low, high = function.attempt(before), function.attempt(after)
    heights = np.nan_to_num(np.abs(high - low), posinf=0)
    row = int(heights.argmax())
    height = float(heights[row])
    if not height > 1000 * function.precision * abs(low[row]):
        return None  # the rounding of the output's own dtype, which finite differences allow for

    def has_jumped(last_moved: int) -> bool:
        point = np.concatenate([after[: last_moved + 1], before[last_moved + 1 :]])
        return bool(abs(function.attempt(point)[row] - low[row]) > height / 2)

    column = bisect_left(range(len(before) - 1), True, key=has_jumped)
    weights, move = np.zeros_like(high), np.zeros_like(after)
    weights[row] = 1
    move[column] = np.copysign(max(abs(after[column]), 1) / 16, line.move[column])
    onward = Line(function, weights, after, np.nan_to_num(high), move)
    next_jump = _next_jump(onward, height)
    if next_jump is None:
        return None
    if abs(onward(next_jump.after)) < height / 100:
        return None  # a sawtooth, such as a remainder, which climbs no further than it falls
    tread = move * next_jump.after
    in_treads = Line(function, weights, after, np.nan_to_num(high), tread)
    return Stairs(in_treads, row, column, abs(tread[column]), height, high[row])


def _next_jump(line: Line, height: float) -> Jump | None:
    """Double the reach until it takes in a jump of about this height."""
    for reach in 2.0 ** np.arange(-18, 1):
        jump = line.find_jump(reach / 2, reach, least=height / 200)
        if jump:
            return jump
    return None
