"""How far a gradient may be off, and how much of it rounding may hide. Both follow its size."""

import math
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._types import Floats
from ..flat_function import FlatFunction
from ..leaves import FLOAT32_EPSILON
from .faults import Tolerance
from .step_sizes import EPSILON

RTOL = 1e-4
ATOL = 1e-5
"""The absolute tolerance of a gradient of size 1 or more. It shrinks with a smaller one."""
DOUBT = 0.01
"""The share of a gradient that rounding may hide before a verdict is refused."""
SIZE_OF_ZERO = 0.01
"""Stands in for the size of a gradient that is zero throughout."""


class Margins(NamedTuple):
    """What the entries of the Jacobian are held to. The arrays have an element for each column.

    Attributes:
        rtol: The relative tolerance.
        atol: The absolute one.
        doubt: The largest error that may go unnoticed because `f` rounds.
        given: The caller's `atol`, if there is one.
    """

    rtol: float
    atol: Floats
    doubt: Floats
    given: float | None

    def of(self, column: int) -> Tolerance:
        """Return the tolerance of one column."""
        return Tolerance(self.rtol, float(self.atol[column]))

    def adds_up(
        self, whole: Floats, total: Floats, sizes: Floats, columns: NDArray[np.intp] | slice
    ) -> NDArray[np.bool_]:
        """Tell where a gradient is the `total` of its parts, whose magnitudes sum to `sizes`."""
        allowed = self.atol[columns] + max(self.rtol, RTOL) * sizes
        close: NDArray[np.bool_] = np.abs(whole - total) <= 2 * allowed
        return close


def fit_margins(
    function: FlatFunction,
    upstream: Floats,
    gradients: list[Floats],
    rtol: float,
    atol: float | None,
) -> Margins:
    """Fit margins to the gradient of each input array, from the products with `upstream`."""
    magnitudes = np.abs(gradients)
    magnitudes[~np.isfinite(magnitudes)] = 0
    parts = function.inputs.slices
    weight = size_of(np.abs(np.delete(upstream, function.constant_outputs, axis=1)).ravel()) or 1
    sizes = np.array([size_of(magnitudes[:, part].ravel()) / weight for part in parts])
    zeros = _zero_but_for_rounding(function, upstream[0], sizes)
    sizes[zeros] = 0

    atols, doubts = np.empty((2, len(function.point)))
    for part, size, zero in zip(parts, sizes, zeros, strict=True):
        own = magnitudes[:, part]
        atols[part] = 16 * own.max() if zero else _default_atol(own.min(axis=0), size)
        doubts[part] = max(DOUBT, rtol) * (size or sizes.max() or SIZE_OF_ZERO)
    if atol is None:
        return Margins(rtol, np.minimum(atols, ATOL), doubts, None)
    return Margins(rtol, np.full_like(atols, atol), np.maximum(doubts, atol), atol)


def size_of(magnitudes: Floats) -> float:
    """Return the root mean square of the magnitudes that are not zero."""
    largest = float(magnitudes.max(initial=0))
    if largest == 0:
        return 0
    scaled = magnitudes / largest  # the squares themselves could overflow
    return largest * math.sqrt(scaled @ scaled / np.count_nonzero(scaled))


def _default_atol(magnitudes: Floats, size: float) -> Floats:
    # No element may be off by more than its own size, or a small one could have the wrong sign.
    atols = np.minimum(magnitudes, ATOL * size)
    atols[magnitudes == 0] = ATOL * size
    return np.maximum(atols, 1e4 * EPSILON * size)  # what cancellation leaves in float64


def _zero_but_for_rounding(
    function: FlatFunction, upstream: Floats, sizes: Floats
) -> NDArray[np.bool_]:
    """Tell which arrays' gradients, of these sizes, stand for zero and are not merely small.

    A true zero, as for a bias before batch norm, leaves a residue that changes with the last bits
    of the inputs. Behind a saturated softmax, the gradient is lost in float64's rounding of the
    outputs, and changes many times faster than the inputs. A small weight in a loss does neither.
    """
    small = (sizes > 0) & (sizes < ATOL * max(1, sizes.max(initial=0)))
    if not small.any():
        return small
    parts = function.inputs.slices

    def unstable(nudge: float, count: int) -> NDArray[np.bool_]:
        # All nudges go one way, so that a kink at the point does not lie between them.
        gradients = [
            function.backward_at(function.point * (1 - k * nudge), upstream * (1 + k * 1e-5))
            for k in range(1, count + 1)
        ]
        spread = np.nan_to_num(np.ptp(gradients, axis=0), posinf=0)
        return np.array([size_of(spread[part]) for part in parts]) > sizes / 4

    epsilon = max(function.precision, function.input_precision, function.rounding.epsilon)
    fewest = min(part.stop - part.start for part in compress(parts, small))
    count = 4 if fewest >= 8 else 12  # the residues of a few elements often repeat by chance
    zeros = small & unstable(max(1e-13, 2 * min(epsilon, FLOAT32_EPSILON)), count)
    lost = small & ~zeros & (sizes < 8 * EPSILON * np.abs(function.value).max())
    if lost.any():
        with suppress(Exception):  # so far off, the inputs may have left the domain of `f`
            zeros |= lost & unstable(0.01, 2)
    return zeros
