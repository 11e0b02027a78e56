"""Looking at the call stack, and releasing what a traceback holds."""

import contextlib
import sys
from types import FrameType, TracebackType


def try_get_stack_frame(depth: int = 1) -> FrameType | None:
    """Return a frame of the call stack, or None if there is none at that depth.

    Args:
        depth: 0 is the function that makes this call, 1 its caller, and so on.

    Examples:
        >>> def step():
        ...     return try_get_stack_frame(0).f_code.co_name
        >>> step()
        'step'
    """
    if depth < 0:
        return None
    try:
        return sys._getframe(depth + 1)
    except (ValueError, OverflowError):
        return None


def try_get_caller_name(depth: int = 1, fallback: str | None = None) -> str | None:
    """Return the qualified name of a function on the call stack, for use in messages.

    Args:
        depth: 0 is the function that makes this call, 1 its caller, and so on.
        fallback: The result if there is no frame at that depth.

    Examples:
        >>> class Trainer:
        ...     def step(self):
        ...         return try_get_caller_name(0), try_get_caller_name()
        >>> Trainer().step()
        ('Trainer.step', '<module>')
    """
    if depth < 0:
        return fallback
    frame = try_get_stack_frame(depth + 1)
    return fallback if frame is None else frame.f_code.co_qualname


def traceback_clear_frames(tb: TracebackType | None) -> None:
    """Free the local variables that a traceback keeps alive, as after running out of GPU memory.

    Frames that are still running are skipped. Before Python 3.13 this frees more than
    `traceback.clear_frames`, which misses whatever `locals()` or a debugger has looked at.
    """
    while tb is not None:
        with contextlib.suppress(RuntimeError):  # still running
            tb.tb_frame.clear()
            _ = tb.tb_frame.f_locals  # reading it updates the snapshot that `locals()` took
        tb = tb.tb_next
