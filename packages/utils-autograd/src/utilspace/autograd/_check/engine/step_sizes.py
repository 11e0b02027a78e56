"""How far a central difference steps."""

import math

import numpy as np

from ..._types import Floats

EPSILON = 2.0**-52
_LONGEST_STEP = 0.1


def central_steps(sizes: Floats, epsilon: float, rounding: float) -> Floats:
    """Return steps that balance the rounding error of a central difference against curvature.

    Args:
        sizes: The absolute values of the inputs.
        epsilon: The machine epsilon of the narrowest dtype that inputs or outputs pass through.
        rounding: The absolute rounding error of the outputs.
    """
    steps: Floats
    if epsilon > EPSILON:
        shortest = min(3 * math.sqrt(rounding), _LONGEST_STEP)
        steps = np.maximum(shortest, 3 * math.sqrt(epsilon) * np.maximum(1, sizes))
    else:
        # Large inputs need long steps only where the outputs are large too: their square does,
        # their sine does not.
        scales = np.maximum(1, np.minimum(sizes, rounding / EPSILON) / 1000)
        steps = np.maximum(min(rounding ** (1 / 3), 1e-4) * scales, 1e-10 * sizes)
    return steps
