"""Keeps rounding and curvature out of numerical gradients: by other steps, or by a refusal."""

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import describe_input
from .faults import SwampedError, TooCoarseError
from .finite_differences import FiniteDifferences
from .hidden_rounding import refuse_false_slopes
from .margins import DOUBT, SIZE_OF_ZERO, size_of
from .noise import measure_noise, true_precision
from .sharp_bends import ACCURACY, settled_slope, unconfirmed
from .staircases import finite
from .step_sizes import EPSILON

_IN_DOUBT = (
    "rounding hides the slopes of f, or f jumps at x, so no step gives them to 1 %; "
    "compute f in float64, without large constant terms, and away from jumps"
)


def without_rounding(function: FlatFunction, gradient: Floats, steps: Floats) -> Floats:
    """Return the gradient of the sum of the outputs, given central differences over `steps`.

    Raises:
        TooCoarseError: If 1 % of it stays in doubt, whatever the step.
    """
    function.precision = true_precision(function)
    noise = function.precision * np.abs(function.value).max()
    followed = refuse_false_slopes(function, np.ones_like(function.value), finite(gradient))
    suspects = unconfirmed(function, gradient, steps, _least(gradient))
    if suspects or not followed or _spoilt(gradient, noise / steps).any():
        gradient = _measured_again(function, gradient, steps, suspects)
    if function.precision > EPSILON and function.value.any() and not gradient.any():
        raise SwampedError("x")  # a constant cannot be told from slopes that the dtype swallows
    return gradient


def refuse_rounding(
    function: FlatFunction, weights: Floats, gradient: Floats, steps: Floats
) -> None:
    """Raise if rounding leaves 1 % in doubt of differences that weigh the outputs by `weights`."""
    if not (gradient.size and weights.size):
        return
    refuse_false_slopes(function, weights, finite(gradient))
    noise, constant = measure_noise(function)
    errors = noise[~constant].max() / steps
    resolved = np.where(np.abs(gradient) > 4 * errors, gradient, 0)
    for path, part in zip(function.inputs.paths, function.inputs.slices, strict=True):
        size = _size(resolved[part] if resolved[part].any() else resolved)
        if (errors[part] > DOUBT * size).any():
            raise SwampedError(describe_input(path))


def _measured_again(
    function: FlatFunction, gradient: Floats, steps: Floats, suspects: list[int]
) -> Floats:
    """Shorten the steps of the suspects, and lengthen those that noise may have spoilt."""
    differences = FiniteDifferences(function, np.full_like(gradient, _size(gradient)))
    noise = np.where(differences.constant, 0, differences.noise)
    spoilt, least = _spoilt(gradient, noise.max() / steps) | ~gradient.any(), _least(gradient)
    spoilt[function.constant_inputs] = False
    gradient, errors = gradient.copy(), np.zeros_like(gradient)
    for column in suspects:
        slope = settled_slope(differences, column, function.point[column], steps[column], least)
        spoilt[column] = slope is None
        if slope is not None:
            gradient[column] = slope
    for column in np.flatnonzero(spoilt).tolist():
        slopes, bounds = differences.careful(column, steps[column])
        moved = slopes != 0
        # Long steps flatten waves and jumps, so they may change a slope only by its rounding.
        drift = abs(slopes.sum() - gradient[column]) - 4 * np.linalg.norm(noise) / steps[column]
        gradient[column] = slopes.sum()
        # Only outputs that moved add their rounding. If none did, any may hide a slope.
        hidden = bounds[noise > 0].max(initial=0)
        errors[column] = max(np.linalg.norm(bounds[moved]) if moved.any() else hidden, drift)

    # What does not stand out from its error becomes zero, if it is too small to matter.
    lost = np.abs(gradient) <= 4 * errors
    errors[lost], gradient[lost] = np.maximum(errors, np.abs(gradient))[lost], 0
    if (errors > DOUBT * _yardsticks(gradient)).any():
        raise TooCoarseError(_IN_DOUBT)
    return gradient


def _size(gradient: Floats) -> float:
    return size_of(np.abs(gradient[np.isfinite(gradient)])) or SIZE_OF_ZERO


def _yardsticks(gradient: Floats) -> Floats:
    """Return what each element's error is weighed against. Huge neighbours excuse no false zero."""
    size = _size(gradient)
    return np.where(gradient == 0, min(size, 1), np.maximum(size, np.abs(gradient)))


def _spoilt(gradient: Floats, errors: Floats) -> NDArray[np.bool_]:
    """Tell which elements are worth measuring again."""
    return errors > ACCURACY * np.where(gradient == 0, _least(gradient), np.abs(gradient))


def _least(gradient: Floats) -> float:
    """Return the slope that a zero may stand for."""
    return DOUBT * min(_size(gradient), 1)
