"""The progress of a command that goes through many bytes."""

import math
import sys
import time
from typing import Self

from .._system.progress import progress_bar
from .._text.units import human_bytes_size

_LONG_FROM_BYTES = 16 << 20
_SECONDS_BETWEEN_DRAWS = 0.1


class Progress:
    """A bar on standard error, if that is a terminal and the work is long. Leaving wipes it."""

    def __init__(self, verb: str, total_bytes: int) -> None:
        self._label = f"{verb} {human_bytes_size(total_bytes)}"
        self._total = total_bytes
        self._done = 0.0
        self._drawn_at = -math.inf
        self._is_shown = False

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.wipe()

    def advance(self, count: float) -> None:
        """Count bytes as done."""
        self._done += count
        if self._total < _LONG_FROM_BYTES or self._done >= self._total or sys.stderr is None:
            return
        now = time.monotonic()
        if now - self._drawn_at >= _SECONDS_BETWEEN_DRAWS:
            self._drawn_at, self._is_shown = now, True
            progress_bar(self._done / self._total, self._label, file=sys.stderr)

    def wipe(self) -> None:
        """Clear the line, so that something else can be printed."""
        if self._is_shown:
            self._is_shown = False
            progress_bar(1.0, file=sys.stderr)
