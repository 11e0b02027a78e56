"""Finite differences along one input: a quick central difference, and careful bounds."""

import numpy as np

from ..._types import Floats
from ..flat_function import NEARBY, FlatFunction
from ..leaves import FLOAT32_EPSILON
from .random_weights import random_weights
from .step_sizes import EPSILON, central_steps

_COARSE = 1e-9  # above this relative error, a function is treated like one in float32
_LONGEST = 1.1  # the longest step that bounds are taken from, for inputs of ordinary size
_RATIO = 3.7  # of one step to the next; with powers of two, rounding errors would look regular
_UNEVEN = np.arange(1, 17) + np.sqrt(np.arange(2, 18)) * 7 % 0.6  # for the same reason


class FiniteDifferences:
    """Estimates columns of the Jacobian."""

    def __init__(self, function: FlatFunction) -> None:
        self._function = function
        rounding = function.precision * np.abs(function.value)
        self._noise = np.maximum(rounding, self._measure_noise())
        largest = max(float(self._noise.max()), EPSILON)
        measured = largest / max(np.abs(function.value).max(), 1)
        self._coarse = max(function.precision, function.input_precision, measured) > _COARSE
        epsilon = FLOAT32_EPSILON if self._coarse else EPSILON
        self._steps = central_steps(np.abs(function.point), epsilon, largest)

    def central(self, column: int) -> Floats:
        """Return a central difference. Enough to confirm a gradient, not to reject one."""
        step = self._steps[column]
        if not self._coarse:
            slopes = self._central(column, step)
            swallowed = (slopes == 0) & (self._noise > step / 100)
            if swallowed.any():  # these zeros may be due to rounding: retry with a long step
                slopes[swallowed] = self._central(column, max(step, _LONGEST / 4))[swallowed]
            return slopes
        # Only long steps rise above float32's rounding. Extrapolation takes their curvature out.
        return (4 * self._central(column, 16 * step) - self._central(column, 32 * step)) / 3

    def rounding_width(self, row: int) -> float:
        """Return the width that rounding alone gives the bounds of an output's slopes."""
        return float(8 * self._noise[row] * _RATIO**3 / _LONGEST)

    def above_noise(self, row: int, column: int, error: float) -> float:
        """Return the slope over a step that keeps rounding below `error`; NaN if too long."""
        step = self._noise[row] / error
        if step > max(_LONGEST, abs(self._function.point[column]) / 10):
            return np.nan
        return float(self._central(column, step)[row])

    def _central(self, column: int, step: float) -> Floats:
        x = self._function.point[column]
        ahead, behind = x + step, x - step
        slopes: Floats = (self._at(column, ahead) - self._at(column, behind)) / (ahead - behind)
        return slopes

    def bounds(self, column: int) -> tuple[Floats, Floats]:
        """Return the least and the greatest value that each derivative may have.

        Each side is measured apart. A kink nearby then spoils one at most, and on a kink the
        bounds take in every subgradient. Where neither side has a value they are NaN.
        """
        x = self._function.point[column]
        longest = max(_LONGEST, abs(x) / 1000)
        shortest = max(abs(x) * 1e-14, min(1e-13, abs(x) * 1e-8), 1e-300) if x else 1e-13
        steps = np.exp(np.arange(np.log(longest), np.log(shortest), -np.log(_RATIO)))
        left, left_error = self._one_sided(column, x - steps)
        right, right_error = self._one_sided(column, x + steps)
        # Drop a side that crosses a jump: its huge error would let any value pass.
        left_relative = _relative_error(left, left_error)
        right_relative = _relative_error(right, right_error)
        left[(left_relative > 1) & (right_relative < 1e-3)] = np.nan
        right[(right_relative > 1) & (left_relative < 1e-3)] = np.nan
        return (
            np.fmin(left - left_error, right - right_error),
            np.fmax(left + left_error, right + right_error),
        )

    def _one_sided(self, column: int, places: Floats) -> tuple[Floats, Floats]:
        """Return each output's slope and its error, from the step with the least error."""
        steps = (places - self._function.point[column])[:, None]
        changes = np.array([self._at(column, place) for place in places]) - self._function.value
        moved = changes.any(axis=0)
        slopes = changes[:, moved] / steps
        for factor in _RATIO, _RATIO**2:  # Richardson extrapolation
            slopes = (factor * slopes[1:] - slopes[:-1]) / (factor - 1)
        drift = np.abs(np.diff(slopes, axis=0))
        noise = self._noise[moved] / np.abs(steps[3:-1])
        slopes, errors = slopes[1:-1], 2 * np.maximum(drift[1:], drift[:-1]) + 8 * noise
        best = _relative_error(slopes, errors).argmin(axis=0), np.arange(slopes.shape[1])
        slope, error = np.zeros_like(self._noise), 8 * self._noise / abs(steps[3, 0])
        slope[moved], error[moved] = slopes[best], errors[best]
        return slope, error

    def _measure_noise(self) -> Floats:
        """Measure rounding that the output dtype hides: cancellation, or float32 on the way.

        Over steps this short, fourth differences are pure noise. Their median ignores a kink.
        """
        point, value = self._function.point, self._function.value
        direction = random_weights(1, len(point))[0] * np.minimum(np.abs(point), 10)
        direction[point == 0] = 1e-2
        noise = np.full_like(value, np.nan)
        for spacing in 1e-6, 1e-4, 1e-2:  # the longer ones are for outputs too coarse to move
            values = np.array(
                [self._function.attempt(point + t * spacing * direction) for t in _UNEVEN]
            )
            new = np.isnan(noise) & np.diff(values, axis=0).all(axis=0)
            noise[new] = 1.5 * np.median(np.abs(_fourth_differences(values[:, new])), axis=0)
            if not np.isnan(noise).any():
                break
        plausible = 1e-4 * max(1, np.abs(value).max())  # more is steepness, not rounding
        return np.where(noise < plausible, noise, 0)

    def _at(self, column: int, place: float) -> Floats:
        point = self._function.point.copy()
        distance = abs(place - point[column])
        point[column] = place
        if distance <= NEARBY * abs(place):
            return self._function(point)
        return self._function.attempt(point)


def _relative_error(slopes: Floats, errors: Floats) -> Floats:
    """Scale errors by the slopes. Absolute ones favour long steps, where `f` looks flat."""
    return np.nan_to_num(errors / (np.abs(slopes) + 1e-3), nan=np.inf)


def _fourth_differences(values: Floats) -> Floats:
    """Return fourth differences of rows sampled at `_UNEVEN`, scaled to keep the noise level."""
    weights = np.eye(len(_UNEVEN))
    for order in range(1, 5):
        weights = np.diff(weights, axis=0) / (_UNEVEN[order:] - _UNEVEN[:-order])[:, None]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    differences: Floats = weights @ (values - values[0])
    return differences
