"""The progress of a command, on standard error."""

import math
import sys
import time
from typing import Self

from .._system.progress import progress_bar, redraw_line
from .._system.terminal import is_tty
from .._text.units import human_bytes_size

_LONG_FROM_BYTES = 16 << 20
_SECONDS_BETWEEN_DRAWS = 0.1


class ProgressLine:
    """A line that is drawn only on a terminal, and only after `delay` seconds."""

    def __init__(self, delay: float) -> None:
        self._next_draw = time.monotonic() + delay
        self._is_shown = False

    def show(self, activity: str, share: float | None) -> None:
        """Redraw the line if that is due: a bar, or without a `share` just the activity."""
        now = time.monotonic()
        if now < self._next_draw or not is_tty(sys.stderr):
            return
        self._next_draw, self._is_shown = now + _SECONDS_BETWEEN_DRAWS, True
        if share is None:
            redraw_line(activity, sys.stderr)
        else:
            progress_bar(min(share, 0.9999), activity, file=sys.stderr)  # 1 would wipe it

    def wipe(self) -> None:
        """Clear the line, so that something else can be printed."""
        if self._is_shown:
            self._is_shown = False
            progress_bar(1.0, file=sys.stderr)


class Progress(ProgressLine):
    """A bar that counts bytes, if there are many. Leaving the `with` block wipes it."""

    def __init__(self, verb: str, total_bytes: int) -> None:
        super().__init__(delay=0 if total_bytes >= _LONG_FROM_BYTES else math.inf)
        self._label = f"{verb} {human_bytes_size(total_bytes)}"
        self._total = total_bytes
        self._done = 0.0

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.wipe()

    def advance(self, count: float) -> None:
        """Count bytes as done."""
        self._done += count
        if self._done < self._total:
            self.show(self._label, self._done / self._total)
