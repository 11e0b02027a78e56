"""Short sequences that wait to be measured together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .moments import Moments, measure

_MAX_ELEMENTS = 1 << 13  # of one sequence
_MAX_BYTES = 1 << 16  # of all that wait


def is_short(sequence: NDArray[Any]) -> bool:
    """Tell whether the fixed cost of `measure`, tens of microseconds, outweighs its work."""
    return 0 < sequence.size < _MAX_ELEMENTS


class FrameBuffer:
    """A copy of frames that have one shape and one dtype."""

    def __init__(self) -> None:
        self.rows = 0
        self._bytes = bytearray()
        self._dtype: np.dtype[Any] = np.dtype(np.float64)

    def has_room_for(self, sequence: NDArray[Any]) -> bool:
        """Tell whether `append` may be called without `drain` before it."""
        return sequence.dtype == self._dtype and len(self._bytes) <= _MAX_BYTES

    def append(self, sequence: NDArray[Any]) -> None:
        """Keep the frames of a sequence."""
        self._dtype = sequence.dtype
        self._bytes += sequence.tobytes()
        self.rows += len(sequence)

    def drain(self, frame_shape: tuple[int, ...]) -> Moments:
        """Empty the buffer, and return the moments of what it held."""
        if not self.rows:
            return Moments()
        frames = np.frombuffer(self._bytes, self._dtype).reshape(self.rows, *frame_shape)
        moments = measure(frames)
        self._bytes = bytearray()
        self.rows = 0
        return moments
