"""The size of a terminal, and asking its user."""

import os
import sys
from typing import IO

from .environment import count_in_env


def terminal_size(file: IO[str] | IO[bytes] | None = None) -> tuple[int, int]:
    """Return the columns and lines of the terminal behind a file, or (-1, -1) if it is none.

    Where the terminal does not know its size, `COLUMNS` and `LINES` stand in, else 80 and 25.

    Args:
        file: By default the current `sys.stdout`.

    Examples:
        >>> import io
        >>> terminal_size(io.StringIO())
        (-1, -1)
    """
    if file is None:
        file = sys.stdout
    try:
        descriptor = file.fileno()
        if not os.isatty(descriptor):
            return -1, -1
    except (AttributeError, OSError, TypeError, ValueError):
        return -1, -1
    try:
        columns, lines = os.get_terminal_size(descriptor)
    except OSError:
        columns = lines = 0
    columns = columns or count_in_env("COLUMNS") or 80
    lines = lines or count_in_env("LINES") or 25
    return columns, lines


def is_tty(file: IO[str] | IO[bytes] | None = None) -> bool:
    """Tell whether a file, by default the current `sys.stdout`, is a terminal.

    Closed files and objects without a descriptor are not.

    Examples:
        >>> import io
        >>> is_tty(io.StringIO())
        False
    """
    return terminal_size(file)[0] > 0


def confirm(txt: str, exit_on_false: bool = False) -> bool:
    """Ask a yes-or-no question on the terminal until it is answered.

    Args:
        txt: The question, such as "Overwrite the checkpoint?".
        exit_on_false: End the program with exit code 1 on a no.

    Raises:
        EOFError: Standard input ended before an answer came.
    """
    while True:
        answer = input(f"{txt} Confirm? [yes/no]").strip()
        if answer.lower() in ("y", "yes"):
            return True
        if answer.lower() in ("n", "no"):
            if exit_on_false:
                sys.exit(1)
            return False
        if answer:
            print(f"Please answer yes or no, not {answer!r}.")
