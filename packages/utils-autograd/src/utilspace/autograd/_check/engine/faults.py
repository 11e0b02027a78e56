"""What the engine finds, and the tolerance that it judges by."""

from typing import NamedTuple

import numpy as np

from ..._types import Floats

NOT_LINEAR = "the backward pass is not linear in the upstream gradient"


class Fault(NamedTuple):
    """What is wrong, and with which elements of the flat inputs and outputs."""

    reason: str
    column: int | None = None
    row: int | None = None
    analytic: float | None = None
    numerical: float | None = None


class TooCoarseError(TypeError):
    """A function rounds so much that finite differences cannot judge it."""


class SwampedError(TooCoarseError):
    """Rounding leaves more than 1 % of a gradient in doubt."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"f changes so little with {name} that rounding hides its slopes, and an error of 1 % "
            "would go unnoticed; compute f in float64, and without large constant terms"
        )


class Tolerance(NamedTuple):
    """How far a derivative may be off, as in `numpy.allclose`. `atol` may vary by element."""

    rtol: float
    atol: Floats | float

    def around(self, expected: Floats | float) -> Floats:
        """Return the largest error allowed at these values."""
        allowed: Floats = self.atol + self.rtol * np.abs(expected)
        return allowed
