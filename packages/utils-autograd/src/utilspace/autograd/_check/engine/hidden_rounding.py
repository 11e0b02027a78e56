"""Notices a function that rounds to a narrow dtype inside, and returns a wider one.

Such a function is a staircase: flat stretches ("treads") between jumps. A short finite difference
stays on one tread, so it would confirm a gradient of zero and reject the right one. `floor` and
`round` are staircases too, but on purpose, and zero is their gradient. The framework can often tell
the two kinds apart. Otherwise their shape does: deliberate steps are all equally wide or equally
high, while those of floating-point numbers grow with the number.
"""

import math

import numpy as np

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import FLOAT32_EPSILON
from .faults import Tolerance, TooCoarseError
from .margins import Margins
from .random_weights import random_weights
from .staircases import Line, Stairs, finite, stairs_at
from .step_sizes import EPSILON

_SHORT = 1 / 64  # a fraction of each input: several treads of bfloat16, and little curvature
_LONG = 1 / 4
_NARROWEST_TREAD = 2.0**-14  # a fraction of the input; finite differences span narrower treads
# Distances, in treads, at which to look for a change of tread width. Between a number and zero
# lie up to 256 treads of its width in bfloat16, 2048 in float16, and 2**24 in float32.
_HALF_DISTANCES = (-9, -40, -41, 40, 200, -200, -201, 1500, -1500, -1501)
_FLOAT32_DISTANCES = (1.05e7, 1.2e7, -1.05e7, -1.2e7)
_MOST_EQUAL_HALF_STEPS = 2048
# What `round(x, decimals)` and integer quantisers divide by.
_DIVISORS = (*(10**decimals for decimals in range(1, 7)), *(2**bits - 1 for bits in range(2, 17)))
_REASON = (
    "f rounds inside, as a cast to float16 or bfloat16 does, or one of large numbers to float32, "
    "so finite differences would take zero for its gradient; compute f in float64"
)


def refuse_false_pass(
    function: FlatFunction, upstream: Floats, gradients: list[Floats], margins: Margins
) -> None:
    """Raise if the gradients passed only because `f` rounds: they give one tread's slope."""
    if _only_float64(function):
        return
    for move in _probes(function, gradients[0]):
        change = _change(function, move)
        for weights, gradient in zip(upstream, gradients, strict=True):
            line = Line(function, weights, function.point, function.value, move)
            predicted = float(gradient @ move)
            size = max(abs(predicted), float(np.linalg.norm(gradient * move)))
            followed = abs(weights @ change - predicted) <= size / 2000 + line.noise
            if followed and function.rounding.epsilon <= FLOAT32_EPSILON:
                continue
            if abs(line.slope() - predicted) <= size / 100 + line.noise:
                stairs = _find_stairs(function, line)
                if stairs and _ignores_jumps(function, stairs, margins.of(stairs.column)):
                    _refuse_unless_deliberate(function, stairs)
            break


def refuse_false_fault(function: FlatFunction, upstream: Floats, column: int) -> None:
    """Raise if a column failed only because `f` rounds: the right gradient would fail too."""
    if _only_float64(function):
        return
    alone = np.zeros_like(function.point)
    alone[column] = _towards_zero(function, _LONG)[column]
    for move in alone, _towards_zero(function, _SHORT):
        _refuse_wide_treads(function, upstream, move)


def refuse_false_slopes(function: FlatFunction, weights: Floats, gradient: Floats) -> bool:
    """Raise if short differences gave the slopes of treads. Return whether long ones agree."""
    followed = _follows(function, weights, gradient)
    moves = _probes(function, gradient)[1 if followed else 0 :]
    if moves and not _only_float64(function):
        for move in moves:
            _refuse_wide_treads(function, weights, move)
    return followed


def _follows(function: FlatFunction, weights: Floats, gradient: Floats) -> bool:
    """Tell whether `f` follows a gradient over long steps, as it would not follow noise."""
    for signs in np.sign(random_weights(2, len(gradient))):
        move = signs * _towards_zero(function, _SHORT)
        miss = abs(weights @ _change(function, move) - gradient @ move)
        if not miss <= np.linalg.norm(gradient * move) / 500:
            return False
    return True


def _refuse_wide_treads(function: FlatFunction, weights: Floats, move: Floats) -> None:
    stairs = _find_stairs(function, Line(function, weights, function.point, function.value, move))
    if stairs and stairs.tread >= _NARROWEST_TREAD * max(abs(function.point[stairs.column]), 0.1):
        _refuse_unless_deliberate(function, stairs)


def _only_float64(function: FlatFunction) -> bool:
    return function.rounding.rules_out_half and function.rounding.epsilon == EPSILON


def _probes(function: FlatFunction, gradient: Floats) -> list[Floats]:
    """Return a move of all inputs over a few treads, and a longer one of those without a slope."""
    moves = [_towards_zero(function, _SHORT)]
    if not gradient.all():
        moves.append(np.where(gradient == 0, _towards_zero(function, _LONG), 0))
    return moves


def _change(function: FlatFunction, move: Floats) -> Floats:
    ahead, behind = (function.attempt(function.point + step) for step in (move, -move))
    return finite(ahead - behind) / 2


def _towards_zero(function: FlatFunction, fraction: float) -> Floats:
    """Return a random move towards zero, which keeps positive inputs and probabilities valid."""
    sizes = np.abs(random_weights(1, len(function.point))[0]) * fraction
    move: Floats = sizes * np.where(function.point == 0, 1, -function.point)
    return move


def _find_stairs(function: FlatFunction, line: Line) -> Stairs | None:
    """Return the stairs along a line. Raise at any jump if the framework saw a narrow cast."""
    jump = line.find_jump(0, 1)
    if jump is None:
        return None
    if function.rounding.epsilon > FLOAT32_EPSILON:
        raise TooCoarseError(_REASON)
    return stairs_at(function, line, jump)


def _ignores_jumps(function: FlatFunction, stairs: Stairs, tolerance: Tolerance) -> bool:
    """Tell whether the backward pass leaves out the jumps, and that exceeds the tolerance."""
    weights, move = np.zeros_like(function.value), np.zeros_like(function.point)
    weights[stairs.row] = 1
    move[stairs.column] = stairs.tread * 1000
    analytic = function.backward(weights)[stairs.column]
    on_tread = Line(function, weights, function.point, function.value, move).slope()
    climb = stairs.height / stairs.tread
    if climb <= tolerance.around(analytic):
        return False
    return bool(abs(analytic - on_tread / move[stairs.column]) < climb / 2)


def _refuse_unless_deliberate(function: FlatFunction, stairs: Stairs) -> None:
    if _has_even_treads(stairs):
        deliberate = not _has_finer_steps_far_off(stairs)
    else:
        deliberate = function.rounding.rules_out_half or _has_even_heights(stairs)
    if not deliberate:
        raise TooCoarseError(_REASON)


def _has_even_treads(stairs: Stairs) -> bool:
    """Tell whether all treads are equally wide, as in `round(x, 3)`: none has a jump inside."""
    least = stairs.height / 1e4
    return not any(stairs.line.find_jump(n + 0.1, n + 0.9, least) for n in _HALF_DISTANCES)


def _has_finer_steps_far_off(stairs: Stairs) -> bool:
    """Tell whether the steps get finer millions of treads away, as those of a large float32 do."""
    least = stairs.height / 1e3
    for n in _FLOAT32_DISTANCES:
        first = stairs.line.find_jump(n, n + 0.45, least)
        if first and stairs.line.find_jump(n + 0.5, n + 0.95, least):
            return first.height < 0.6 * stairs.height
    return False


def _has_even_heights(stairs: Stairs) -> bool:
    """Tell whether all jumps are equally high, as in `round(exp(x), 3)`.

    A float's jumps are too, but only between two powers of two.
    """
    values = [stairs.value]
    for n in (-40, 40, -200, 200, -1500, 1500):
        jump = stairs.line.find_jump(n, n + 20, stairs.height / 1e4)
        if jump is None:
            continue
        if not math.isclose(jump.height, stairs.height, rel_tol=1e-3):
            return False
        values.append(stairs.value + stairs.line(jump.after))
    sizes = np.abs(values)
    exponent = math.log2(stairs.height)
    if abs(exponent) < 1e-5:  # jumps of 1: integers, unless half precision has such steps here
        return not any(low <= sizes.min() and sizes.max() <= 2 * low for low in (128, 1024))
    if abs(exponent - round(exponent)) < 1e-5:
        return False
    if any(math.isclose(stairs.height * n, 1, rel_tol=1e-5) for n in _DIVISORS):
        return True
    level = abs(stairs.line(0.5)) < stairs.height / 100  # on a slope, the range proves nothing
    return level and max(values) - min(values) > _MOST_EQUAL_HALF_STEPS * stairs.height
