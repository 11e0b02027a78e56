"""Letting `inspect.getsource` find a class that is defined in a private module."""

import linecache


def show_source(cls: type, defined_in: str, public_file: str) -> None:
    """Append the file that defines a class to the cached lines of its public module's file.

    An exported class gives the public module as its `__module__`, so that users' pickles name
    nothing that may move. `inspect` looks for a class in the file of that module, and nowhere else.
    """
    lines = linecache.getlines(public_file)
    source = linecache.getlines(defined_in)
    if not lines or not source:  # a frozen program
        return
    # With no mtime, the entry is never taken for stale.
    linecache.cache[public_file] = (0, None, lines + source, public_file)
    first_line = vars(cls).get("__firstlineno__")  # what Python 3.13 and later go by
    if first_line is not None:
        setattr(cls, "__firstlineno__", len(lines) + first_line)  # noqa: B010
