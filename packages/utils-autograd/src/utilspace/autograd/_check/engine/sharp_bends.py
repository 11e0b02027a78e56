"""Finds the slopes that a pole, a kink or a fast wave within one step spoils, and mends them."""

import math

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from .finite_differences import RATIO, FiniteDifferences
from .random_weights import random_weights

ACCURACY = 1e-3
"""An element that may be off by more is measured again."""
_SHORTENINGS = 16


def unconfirmed(function: FlatFunction, gradient: Floats, steps: Floats, least: float) -> list[int]:
    """Return the columns whose slope a shorter step does not confirm, or that lie within it of 0.

    All columns move at once, and a mismatch is bisected, so a smooth `f` costs two calls.
    A slope below `least` is held to the accuracy of that.
    """
    point = function.point
    moves = steps * random_weights(1, len(point))[0] / 8
    allowed = ACCURACY * np.maximum(np.abs(gradient), least) * np.abs(moves)

    def search(columns: NDArray[np.intp]) -> list[int]:
        if not columns.size:
            return []
        move = np.zeros_like(point)
        shrink = math.sqrt(columns.size)  # or together they would reach kinks that none does alone
        move[columns] = moves[columns] / shrink
        ahead, behind = point + move, point - move
        change = (function.attempt(ahead) - function.attempt(behind)).sum()
        miss = abs(change - gradient[columns] @ (ahead - behind)[columns])
        if miss < 2 * allowed[columns].min() / shrink:
            return []
        if columns.size == 1:
            return [int(columns[0])]
        return [column for half in np.array_split(columns, 2) for column in search(half)]

    tiny = (np.abs(point) < steps) & (point != 0)
    others = ~tiny
    others[function.constant_inputs] = False
    return [*np.flatnonzero(tiny).tolist(), *search(np.flatnonzero(others))]


def settled_slope(
    differences: FiniteDifferences, column: int, x: float, step: float, least: float
) -> float | None:
    """Return the slope on which ever shorter steps settle, or None if rounding comes first."""
    firsts, bends = differences.central(column, step), differences.bend(column, step)
    first, bend, moved = float(firsts.sum()), abs(bends.sum()), (firsts != 0) | (bends != 0)
    noise = differences.noise[moved if moved.any() else ~differences.constant].max()
    for start in (abs(x) / 2, step) if 0 < abs(x) < step else (step,):
        slopes = [float(differences.central(column, start).sum())]
        for short in start / RATIO ** np.arange(1, _SHORTENINGS):
            slope = float(differences.central(column, short).sum())
            slopes.append(slope)
            gaps, allowed = np.abs(np.diff(slopes[-4:])), ACCURACY * (abs(slope) or least)
            if gaps[-1] + noise / short < allowed:
                if abs(slope - first) < allowed:
                    return first
                # On a tread of hidden rounding they settle too, but then no bend explains it.
                if not bend < abs(slope - first):
                    return slope
            # A fast wave passes for noise. But only curvature shrinks with the square of the step.
            is_curvature = len(gaps) == 3 and np.allclose(gaps[:-1] / gaps[1:], RATIO**2, rtol=0.5)
            if is_curvature and gaps[-1] / RATIO**2 < ACCURACY * max(abs(slope), least):
                return slope
    return None
