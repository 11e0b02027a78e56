"""What the engine finds, and the tolerance that it judges by."""

from typing import NamedTuple

import numpy as np

from ..._types import Floats


class Fault(NamedTuple):
    """What is wrong, and with which elements of the flat inputs and outputs."""

    reason: str
    column: int | None = None
    row: int | None = None
    analytic: float | None = None
    numerical: float | None = None


class TooCoarseError(Exception):
    """A function rounds so much that finite differences cannot judge it."""


class Tolerance(NamedTuple):
    """How far a derivative may be off, as in `numpy.allclose`."""

    rtol: float
    atol: float

    def around(self, expected: Floats | float) -> Floats:
        """Return the largest error allowed at these values."""
        allowed: Floats = self.atol + self.rtol * np.abs(expected)
        return allowed
