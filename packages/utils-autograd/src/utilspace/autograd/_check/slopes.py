"""Finite differences along one input: a quick guess, and careful bounds."""

import numpy as np

from .adapters import Floats
from .flat import NEARBY, FlatFunction
from .randomness import signed_sizes

_RATIO = 3.7  # of one step to the next; with powers of two, rounding errors would look regular
_UNEVEN = np.arange(1, 17) + np.sqrt(np.arange(2, 18)) * 7 % 0.6  # for the same reason


class Slopes:
    """Estimates columns of the Jacobian."""

    def __init__(self, function: FlatFunction, atol: float) -> None:
        self._function = function
        rounding = function.precision * np.abs(function.value)
        self._noise = np.maximum(rounding, self._measure_noise())
        self._step = float(np.clip(10 * self._noise.max() / max(atol, 1e-300), 1e-6, 5e-3))

    def guess(self, column: int) -> Floats:
        """Return one central difference. Enough to confirm a gradient, not to reject one."""
        x = self._function.point[column]
        step = max(self._step, 1e-12 * abs(x))
        ahead, behind = x + step, x - step
        slopes: Floats = (self._at(column, ahead) - self._at(column, behind)) / (ahead - behind)
        return slopes

    def bounds(self, column: int) -> tuple[Floats, Floats]:
        """Return the least and the greatest value that each derivative may have.

        Each side is measured apart. A kink nearby then spoils one at most, and on a kink the
        bounds take in every subgradient. Where neither side has a value they are NaN.
        """
        x = self._function.point[column]
        longest = max(1.1, abs(x) / 1000)
        shortest = max(abs(x) * 1e-14, min(1e-13, abs(x) * 1e-8) or 1e-13, 1e-300)
        steps = np.exp(np.arange(np.log(longest), np.log(shortest), -np.log(_RATIO)))
        left, left_error = self._one_sided(column, x - steps)
        right, right_error = self._one_sided(column, x + steps)
        # Across a jump there is no slope, and its huge error must not excuse every value.
        left_doubt, right_doubt = _doubt(left, left_error), _doubt(right, right_error)
        left[(left_doubt > 1) & (right_doubt < 1e-3)] = np.nan
        right[(right_doubt > 1) & (left_doubt < 1e-3)] = np.nan
        return (
            np.fmin(left - left_error, right - right_error),
            np.fmax(left + left_error, right + right_error),
        )

    def _one_sided(self, column: int, places: Floats) -> tuple[Floats, Floats]:
        """Return the slopes and their errors at the step where each is steadiest."""
        steps = (places - self._function.point[column])[:, None]
        changes = np.array([self._at(column, place) for place in places]) - self._function.value
        moved = changes.any(axis=0)
        slopes = changes[:, moved] / steps
        for factor in _RATIO, _RATIO**2:  # Richardson extrapolation
            slopes = (factor * slopes[1:] - slopes[:-1]) / (factor - 1)
        drift = np.abs(np.diff(slopes, axis=0))
        noise = self._noise[moved] / np.abs(steps[3:-1])
        slopes, errors = slopes[1:-1], 2 * np.maximum(drift[1:], drift[:-1]) + 8 * noise
        best = _doubt(slopes, errors).argmin(axis=0), np.arange(slopes.shape[1])
        slope, error = np.zeros_like(self._noise), 8 * self._noise / abs(steps[3, 0])
        slope[moved], error[moved] = slopes[best], errors[best]
        return slope, error

    def _measure_noise(self) -> Floats:
        """Find rounding that the output dtype hides: cancellation, or float32 on the way.

        Over steps this short, fourth differences hold nothing else. Their median ignores a kink.
        """
        point, value = self._function.point, self._function.value
        direction = signed_sizes(1, len(point))[0] * np.minimum(np.abs(point), 10)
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
        distance, point[column] = abs(place - point[column]), place
        nearby = distance <= NEARBY * abs(place)
        return self._function(point) if nearby else self._function.attempt(point)


def _doubt(slopes: Floats, errors: Floats) -> Floats:
    """Relative, since over a long step a steep but bounded function looks steadily flat."""
    return np.nan_to_num(errors / (np.abs(slopes) + 1e-3), nan=np.inf)


def _fourth_differences(values: Floats) -> Floats:
    """Of rows taken at `_UNEVEN` places, scaled so that independent noise keeps its size."""
    weights = np.eye(len(_UNEVEN))
    for order in range(1, 5):
        weights = np.diff(weights, axis=0) / (_UNEVEN[order:] - _UNEVEN[:-order])[:, None]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    differences: Floats = weights @ (values - values[0])
    return differences
