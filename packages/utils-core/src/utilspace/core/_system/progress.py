"""The progress line."""

import math
import sys
import time
import unicodedata
from typing import IO, Any

from .._text.units import hms
from .terminal import terminal_size


def redraw_line(text: str, file: IO[str] | None = None) -> None:
    """Write over the current line of `file` (by default stdout), terminal or not, and flush."""
    print("\r" + text, end="", file=file, flush=True)


def progress_bar(
    complete: float = 1.0, prefix: str = "", suffix: str = "", file: IO[str] | None = None
) -> None:
    """Draw a progress bar across the terminal, over the previous one.

    Nothing is written unless `file` is a terminal, so logs stay clean. A line that does not
    fit is cut off rather than wrapped.

    Args:
        complete: The share that is done, from 0 to 1. Exactly 1 wipes the line.
        prefix: Text to the left of the bar.
        suffix: Text to the right of the bar.
        file: By default the current `sys.stdout`.
    """
    if file is None:
        file = sys.stdout
    width = terminal_size(file)[0]
    if width <= 0:
        return
    if complete == 1.0:
        redraw_line(" " * width + "\r", file)
        return
    left = f"{prefix} [" if prefix else "["
    right = f"] {suffix}" if suffix else "]"
    label = f" {complete * 100:.2f}% "
    length = max(0, width - _cells(left + label + right))
    share = min(max(0.0, complete), 1.0)
    bar = ("|" * int(share * length)).ljust(length)
    line = left + bar[: length // 2] + label + bar[length // 2 :] + right
    if length == 0:
        line = _cut(line, width)
    redraw_line(line, file)


class _Estimate:
    """Extrapolates the time that is left, starting afresh whenever progress goes down."""

    def __init__(self) -> None:
        self.start = 0.0
        self.complete = math.inf

    def seconds_left(self, complete: float) -> float | None:
        now = time.monotonic()
        if not complete >= self.complete:
            self.start = now
        self.complete = complete
        if not complete > 0:
            return None
        return (now - self.start) * max(0.0, 1 - complete) / complete


_estimate = _Estimate()


def progress_bar_with_time(complete: float = 1.0, prefix: str = "", **kwargs: Any) -> None:
    """Draw a `progress_bar` whose prefix ends in an estimate of the time that is left.

    The process has one clock for this. It starts at the first call, and again whenever
    `complete` is lower than at the call before.

    Args:
        complete: The share that is done, from 0 to 1. Exactly 1 wipes the line.
        prefix: Text to the left of the time.
        **kwargs: `suffix` and `file`, as for `progress_bar`.
    """
    seconds = _estimate.seconds_left(complete)
    if seconds is not None:
        prefix = f"{prefix}, {hms(seconds)}" if prefix else hms(seconds)
    progress_bar(complete, prefix, **kwargs)


def _cells(text: str) -> int:
    """Count terminal cells: East Asian characters take two, combining marks none."""
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)


def _cut(line: str, width: int) -> str:
    used = 0
    for index, char in enumerate(line):
        if used + _cells(char) > width:
            return line[:index] + " " * (width - used)
        used += _cells(char)
    return line
