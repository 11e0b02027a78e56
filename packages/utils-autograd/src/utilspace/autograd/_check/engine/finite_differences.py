"""Finite differences along one input: quick and careful central ones, and one-sided bounds."""

from typing import NamedTuple

import numpy as np

from ..._types import Floats
from ..flat_function import NEARBY, FlatFunction
from ..leaves import FLOAT32_EPSILON
from .noise import measure_noise
from .step_sizes import EPSILON, central_steps

_COARSE = 1e-9  # above this relative error, a function is treated like one in float32
_LONGEST = 1.1  # the longest step that bounds are taken from, for inputs of ordinary size
RATIO = 3.7  # of one step to the next; with powers of two, rounding errors would look regular


class Estimate(NamedTuple):
    """The slope of each output, and how far it may be off."""

    slopes: Floats
    errors: Floats


class Bounds(NamedTuple):
    """The least and the greatest slope of each output, and how much rounding has widened them."""

    low: Floats
    high: Floats
    rounding: Floats


class FiniteDifferences:
    """Estimates columns of the Jacobian.

    Attributes:
        noise: The rounding error of each output.
        constant: The outputs that ignore the inputs while others move, as masked logits do.
        resolution: The least that rounding widens the bounds of each output's slopes.
    """

    def __init__(self, function: FlatFunction, sizes: Floats) -> None:
        """Measure the rounding of a function whose columns have about these `sizes`."""
        self._function = function
        self.noise, self.constant = measure_noise(function)
        self.resolution = 8 * self.noise * RATIO**3 / _LONGEST
        self._sizes, unit = sizes, min(sizes.max(), 1)
        largest = max(float(self.noise[~self.constant].max()) / unit, EPSILON)
        measured = largest / max(np.abs(function.value[~self.constant]).max() / unit, 1)
        self._coarse = max(function.precision, function.input_precision, measured) > _COARSE
        epsilon = FLOAT32_EPSILON if self._coarse else EPSILON
        self._steps = central_steps(np.abs(function.point), epsilon, largest)

    def quick(self, column: int) -> Estimate:
        """Return a central difference. Enough to confirm a gradient, not to reject one."""
        step = self._steps[column]
        if self._coarse:
            # Only long steps rise above float32's rounding. Extrapolation removes their curvature.
            step = min(16 * step, max(_LONGEST / 8, abs(self._function.point[column]) / 100))
            slopes = (4 * self.central(column, step) - self.central(column, 2 * step)) / 3
        else:
            slopes = self.central(column, step)
        return Estimate(slopes, np.where(self.constant, 0, self.noise / step))

    def careful(self, column: int, step: float | None = None) -> Estimate:
        """Lengthen a central difference until its curvature outweighs the gain in rounding."""
        x = abs(self._function.point[column])
        useful = 100 * self.noise[~self.constant].max() / self._sizes[column]
        step = step or min(self._steps[column], max(useful, 1e-10 * max(x, 1)))
        longest = max(_LONGEST, x / 10)
        current = self.central(column, step)
        slopes, errors = current.copy(), np.full_like(current, np.inf)
        improving = np.ones(len(current), bool)
        while improving.any():
            longer = self.central(column, RATIO * step)
            error = self.noise / step + np.abs(longer - current) / (RATIO - 1)
            improving &= error < errors
            slopes[improving], errors[improving] = current[improving], error[improving]
            current, step = longer, RATIO * step
            improving &= step <= longest
        return Estimate(slopes, errors)

    def bounds(self, column: int) -> Bounds:
        """Return the least and the greatest value that each derivative may have.

        Each side is measured apart. A kink nearby then spoils one at most, and on a kink the
        bounds take in every subgradient. Where neither side has a value they are NaN.
        """
        x = self._function.point[column]
        longest = max(_LONGEST, abs(x) / 1000)
        shortest = max(abs(x) * 1e-14, min(1e-13, abs(x) * 1e-8), 1e-300) if x else 1e-13
        steps = np.exp(np.arange(np.log(longest), np.log(shortest), -np.log(RATIO)))
        sides = self._one_sided(column, x - steps), self._one_sided(column, x + steps)
        slopes, errors, rounding = np.stack(sides, axis=1)
        # Drop a side that crosses a jump: its huge error would let any value pass.
        jumps = (errors > np.abs(slopes)) & (errors > 1000 * errors[::-1])
        slopes[jumps] = np.nan
        rounding[np.isnan(slopes)] = 0
        low, high = np.fmin(*(slopes - errors)), np.fmax(*(slopes + errors))
        return Bounds(low, high, rounding.max(axis=0))

    def central(self, column: int, step: float) -> Floats:
        """Return the central difference over a given step."""
        x = self._function.point[column]
        ahead, behind = x + step, x - step
        slopes: Floats = (self._at(column, ahead) - self._at(column, behind)) / (ahead - behind)
        return slopes

    def bend(self, column: int, step: float) -> Floats:
        """Return the forward difference minus the backward one."""
        x, value = self._function.point[column], self._function.value
        return (self._at(column, x + step) + self._at(column, x - step) - 2 * value) / step

    def _one_sided(self, column: int, places: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each output's slope at its best step, the error, and rounding's part of that."""
        steps = (places - self._function.point[column])[:, None]
        changes = np.array([self._at(column, place) for place in places]) - self._function.value
        moved = changes.any(axis=0)
        slopes = changes[:, moved] / steps
        for factor in RATIO, RATIO**2:  # Richardson extrapolation
            slopes = (factor * slopes[1:] - slopes[:-1]) / (factor - 1)
        drift = np.abs(np.diff(slopes, axis=0))
        noise = 8 * self.noise[moved] / np.abs(steps[3:-1])
        slopes, errors = slopes[1:-1], 2 * np.maximum(drift[1:], drift[:-1]) + noise
        # Go by relative errors: absolute ones favour long steps, where `f` looks flat.
        relative = errors / (np.abs(slopes) + min(self._sizes[column], 1) / 1000)
        best = np.nan_to_num(relative, nan=np.inf).argmin(axis=0), np.arange(slopes.shape[1])
        slope, error = np.zeros_like(self.noise), 8 * self.noise / abs(steps[3, 0])
        rounding = error.copy()
        slope[moved], error[moved] = slopes[best], errors[best]
        rounding[moved] = np.minimum(errors[best], 100 * noise[best])
        return slope, error, rounding

    def _at(self, column: int, place: float) -> Floats:
        point = self._function.point.copy()
        distance = abs(place - point[column])
        point[column] = place
        if distance <= NEARBY * abs(place):
            return self._function(point)
        return self._function.attempt(point)
