"""Names from Python 2."""

long = int
"""Python 2's name for `int`, which new code should use."""

unicode = str
"""Python 2's name for `str`, which new code should use."""
