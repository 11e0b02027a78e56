"""Measures the rounding error of a function's outputs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import FLOAT32_EPSILON
from .random_weights import random_weights

# At evenly spaced places, rounding errors would look regular.
_UNEVEN = np.arange(1, 17) + np.sqrt(np.arange(2, 18)) * 7 % 0.6


def true_precision(function: FlatFunction) -> float:
    """Return the outputs' epsilon: that of float32 if they were widened from it, as by `item()`."""
    if function.precision >= FLOAT32_EPSILON or not _fits(function.value, bits=24):
        return function.precision
    samples = []
    for direction in random_weights(4, len(function.point)):
        samples.append(
            function.attempt(function.point + (np.abs(function.point) + 1) * direction / 7)
        )
        if not _fits(samples[-1], bits=24):
            return function.precision
    # Round numbers, such as counts, fit into float32 too, but leave its last bits unused.
    return function.precision if _fits(np.array(samples), bits=20) else FLOAT32_EPSILON


def _fits(values: Floats, bits: int) -> bool:
    """Tell whether all finite values need at most this many significant bits."""
    mantissas = np.ldexp(np.frexp(values[np.isfinite(values)])[0], bits)
    return bool((mantissas == np.floor(mantissas)).all())


def measure_noise(
    function: FlatFunction, spacings: Sequence[float] = (1e-6, 1e-4, 1e-2)
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each output's rounding error, and which outputs stay put while others move.

    The error may exceed that of the output's dtype, through cancellation or float32 on the way.
    Over steps this short, fourth differences are pure noise. Their median ignores a kink.
    The `spacings`, relative to the inputs, are tried in turn on outputs too coarse to move.
    """
    point, value = function.point, function.value
    direction = random_weights(1, len(point))[0] * np.minimum(np.abs(point), 10)
    direction[point == 0] = 1e-2
    noise = np.full_like(value, np.nan)
    pending = np.ones(len(value), bool)
    pending[function.constant_outputs] = False
    for spacing in spacings:
        values = np.array([function.attempt(point + t * spacing * direction) for t in _UNEVEN])
        changes = np.diff(values, axis=0)
        flickers = np.minimum((changes > 0).sum(axis=0), (changes < 0).sum(axis=0)) > 2
        new = pending & (changes.all(axis=0) | flickers)
        noise[new] = 1.5 * np.median(np.abs(_fourth_differences(values[:, new])), axis=0)
        pending &= np.isnan(noise)
        if not pending.any():
            break
    plausible = 1e-4 * max(1, np.abs(value).max())  # more is steepness, not rounding
    noise = np.maximum(np.where(noise < plausible, noise, 0), function.precision * np.abs(value))
    still = (values == value).all(axis=0)
    return noise, still & ~still.all()


def _fourth_differences(values: Floats) -> Floats:
    """Return fourth differences of rows sampled at `_UNEVEN`, scaled to keep the noise level."""
    weights = np.eye(len(_UNEVEN))
    for order in range(1, 5):
        weights = np.diff(weights, axis=0) / (_UNEVEN[order:] - _UNEVEN[:-order])[:, None]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    differences: Floats = weights @ (values - values[0])
    return differences
