"""Notices a function that rounds to half precision inside, and returns a wider dtype.

Such a function is a staircase. Short steps stay on one tread, so they would confirm a gradient of
zero and reject the right one. `floor` and `round` are staircases too, and zero is their gradient.
A framework can tell which is meant. Failing that, their treads are all equally wide, while those
of floating-point numbers depend on the size of the number.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import FLOAT32_EPSILON
from .random_weights import random_weights

_SHORT = 1 / 64  # of each input: several treads of bfloat16, and little curvature
_LONG = 1 / 4
_NARROWEST_HALF_TREAD = 2.0**-14  # of the input; finite differences cope with narrower ones
# In treads. bfloat16 has up to 256 between a number and zero, and float16 up to 2048.
_DISTANCES = (200, 1500, -200, -201, -1500, -1501)


class HiddenRoundingError(Exception):
    """Finite differences cannot judge this function."""


def refuse_if_excused_by_rounding(
    function: FlatFunction, upstream: Floats, gradients: list[Floats]
) -> None:
    """After a pass: raise if the gradients are the slope of one tread, and not of the stairs."""
    moves = [_towards_zero(function, _SHORT)]
    if not gradients[0].all():
        moves.append(np.where(gradients[0] == 0, _towards_zero(function, _LONG), 0))
    for move in moves:
        change = _finite(function.attempt(function.point + move) - function.value)
        for weights, gradient in zip(upstream, gradients, strict=True):
            line = _Line(function, weights, function.point, function.value, move)
            predicted = float(gradient @ move)
            size = max(abs(predicted), float(np.linalg.norm(gradient * move)))
            followed = abs(weights @ change - predicted) <= size / 10 + line.noise
            if followed and function.rounding.epsilon <= FLOAT32_EPSILON:
                continue
            if abs(line.slope() - predicted) <= size / 100 + line.noise:
                _refuse_staircase(function, line, narrowest=0)
            break


def refuse_if_blamed_on_rounding(function: FlatFunction, upstream: Floats, column: int) -> None:
    """After a fault in a column: raise if the right gradient would have failed as well."""
    alone = np.zeros_like(function.point)
    alone[column] = _towards_zero(function, _LONG)[column]
    for move in alone, _towards_zero(function, _SHORT):
        line = _Line(function, upstream, function.point, function.value, move)
        _refuse_staircase(function, line, _NARROWEST_HALF_TREAD)


def _towards_zero(function: FlatFunction, fraction: float) -> Floats:
    """Shrinking keeps most inputs in their domain: positive, or a probability."""
    sizes = np.abs(random_weights(1, len(function.point))[0]) * fraction
    move: Floats = sizes * np.where(function.point == 0, 1, -function.point)
    return move


def _finite(change: Floats) -> Floats:
    """An output that has left its domain tells nothing."""
    return np.where(np.isfinite(change), change, 0)


class _Jump(NamedTuple):
    """Two places on a line, all but equal, between which the outputs differ."""

    before: float
    after: float


class _Line:
    """The change of a weighted sum of the outputs from `start` to `start + t * move`."""

    def __init__(
        self, function: FlatFunction, weights: Floats, start: Floats, value: Floats, move: Floats
    ) -> None:
        self._function, self._weights, self._value = function, weights, value
        self.start, self.move = start, move
        self.noise = 100 * function.precision * float(np.linalg.norm(weights * value))
        self._slope: float | None = None

    def __call__(self, t: float) -> float:
        return float(self._weights @ _finite(self._function.attempt(self.at(t)) - self._value))

    def at(self, t: float) -> Floats:
        return self.start + t * self.move

    def slope(self) -> float:
        """Return the slope at the start, over a step that stays on its tread."""
        if self._slope is None:
            self._slope = self(1e-7) / 1e-7
        return self._slope

    def rise(self, t: float) -> float:
        """Return the change that the slope at the start does not explain."""
        return self(t) - t * self.slope()

    def find_jump(self, low: float, high: float) -> _Jump | None:
        """Keep the half that rises more. Only at a jump does the rise neither shrink nor grow."""
        at_low, at_high = self.rise(low), self.rise(high)
        rises = [abs(at_high - at_low)]
        for _ in range(36):
            if not rises[-1] > max(self.noise, 1e-5 * rises[0]):
                return None
            middle = (low + high) / 2
            at_middle = self.rise(middle)
            if abs(at_middle - at_low) >= abs(at_high - at_middle):
                high, at_high = middle, at_middle
            else:
                low, at_low = middle, at_middle
            rises.append(abs(at_high - at_low))
        if rises[-1] > 4 * rises[-10]:  # a pole
            return None
        return _Jump(low, high)


def _refuse_staircase(function: FlatFunction, line: _Line, narrowest: float) -> None:
    jump = line.find_jump(0, 1)
    if jump is None:
        return
    if function.rounding.epsilon > FLOAT32_EPSILON:
        raise HiddenRoundingError
    if function.rounding.rules_out_half:
        return
    stairs = _stairs_at(function, line, jump)
    if stairs is not None and stairs.tread >= narrowest * stairs.input_size and _uneven(stairs):
        raise HiddenRoundingError


class _Stairs(NamedTuple):
    """One output as a function of one input, from just after a jump. `line` counts in treads."""

    line: _Line
    tread: float
    input_size: float


def _stairs_at(function: FlatFunction, line: _Line, jump: _Jump) -> _Stairs | None:
    """Return the stairs that a jump is a step of, if they are fine and could be rounding."""
    before, after = line.at(jump.before), line.at(jump.after)
    low, high = function.attempt(before), function.attempt(after)
    heights = np.nan_to_num(np.abs(high - low), posinf=0)
    row = int(heights.argmax())
    if not heights[row] > 1000 * function.precision * abs(low[row]):
        return None  # the rounding of the output's own dtype, which finite differences allow for
    if heights[row] == 1 and low[row].is_integer():
        return None  # a count or an index

    def has_jumped(last_moved: int) -> bool:
        point = np.concatenate([after[: last_moved + 1], before[last_moved + 1 :]])
        return bool(abs(function.attempt(point)[row] - low[row]) > heights[row] / 2)

    column = bisect_left(range(len(before) - 1), True, key=has_jumped)
    weights, move = np.zeros_like(high), np.zeros_like(after)
    weights[row] = 1
    move[column] = np.copysign(max(abs(after[column]), 1) / 16, line.move[column])
    onward = _Line(function, weights, after, np.nan_to_num(high), move)
    reaches = (t for t in 2.0 ** np.arange(-20, 1) if abs(onward.rise(t)) > heights[row] / 32)
    reach = next(reaches, None)
    if reach is None:
        return None
    next_jump = onward.find_jump(reach / 2, reach)
    if next_jump is None:
        return None
    if abs(onward(next_jump.after)) < heights[row] / 100:
        return None  # a sawtooth, such as a remainder, which climbs no further than it falls
    tread = move * next_jump.after
    stairs = _Line(function, weights, after, np.nan_to_num(high), tread)
    return _Stairs(stairs, abs(tread[column]), abs(after[column]))


def _uneven(stairs: _Stairs) -> bool:
    """Look far off for a jump where even stairs would have the middle of a tread."""
    return any(stairs.line.find_jump(count + 0.1, count + 0.9) for count in _DISTANCES)
