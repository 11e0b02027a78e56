"""Durations, sizes and counts as text."""

import math
from datetime import timedelta


def hms(s: float) -> str:
    """Format seconds as `H:MM:SS`, dropping any fraction.

    Raises:
        ValueError: If `s` is infinite or NaN.

    Examples:
        >>> hms(5025.9), hms(90061), hms(-5)
        ('1:23:45', '25:01:01', '-0:00:05')
    """
    _require_finite(s)
    seconds = int(s)
    return "-" + _clock(-seconds) if seconds < 0 else _clock(seconds)


def hms_fraction(s: float, decimals: int = 4) -> str:
    """Format seconds as `H:MM:SS.FFFF`, rounded to `decimals` places.

    Raises:
        ValueError: If `s` is infinite or NaN, or `decimals` is negative.

    Examples:
        >>> hms_fraction(3723.25), hms_fraction(59.996, 2), hms_fraction(-1.7, 0)
        ('1:02:03.2500', '0:01:00.00', '-0:00:02')
    """
    _require_finite(s)
    if decimals < 0:
        raise ValueError(f"expected 0 or more decimals, found {decimals}")
    # Rounding comes first, so that it can carry into the minutes. "z" avoids "-0.0".
    whole, dot, fraction = f"{float(s):z.{decimals}f}".partition(".")
    text = _clock(abs(int(whole))) + dot + fraction
    return "-" + text if whole.startswith("-") else text


def _require_finite(seconds: float) -> None:
    if not math.isfinite(seconds):
        raise ValueError(f"expected a finite number of seconds, found {seconds}")


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def format_timedelta(td: timedelta) -> str:
    """Format a duration in days, hours, minutes and whole seconds, leaving out the zeros.

    Raises:
        TypeError: If `td` is not a `datetime.timedelta`. For plain seconds, see `hms`.

    Examples:
        >>> from datetime import timedelta
        >>> [format_timedelta(timedelta(seconds=s)) for s in (90005, 0.5, -61)]
        ['1d, 1h, 5s', '0s', '-1m, 1s']
    """
    if not isinstance(td, timedelta):
        raise TypeError(f"expected a datetime.timedelta, found {type(td).__name__}")
    days, seconds = abs(td).days, abs(td).seconds
    amounts = {"d": days, "h": seconds // 3600, "m": seconds // 60 % 60, "s": seconds % 60}
    text = ", ".join(f"{amount}{unit}" for unit, amount in amounts.items() if amount)
    if not text:
        return "0s"
    return "-" + text if td.days < 0 else text


def human_size(n: float, factor: int = 1000, frac: float = 0.8, prec: int = 1) -> str:
    """Format a number with the largest fitting unit of K, M, G and T.

    A number too small for K, or negative, is given as `str(n)`.

    Args:
        n: The number.
        factor: The step from one unit to the next.
        frac: A unit is used once `n` exceeds this fraction of it.
        prec: The number of decimals.

    Examples:
        >>> human_size(800), human_size(801), human_size(2.5e9)
        ('800', '0.8K', '2.5G')
    """
    size = float(n)  # a narrow NumPy scalar would overflow in the comparison
    for power, unit in (4, "T"), (3, "G"), (2, "M"), (1, "K"):
        if size > frac * factor**power:
            return f"{size / factor**power:.{prec}f}{unit}"
    return str(n)


def human_bytes_size(n: float, factor: int = 1024, frac: float = 0.8, prec: int = 1) -> str:
    """Format a number of bytes as `human_size` does, in steps of 1024 and ending in B.

    Examples:
        >>> human_bytes_size(512), human_bytes_size(3 * 2**29)
        ('512B', '1.5GB')
    """
    return human_size(n, factor, frac, prec) + "B"


def format_int(count: int) -> str:
    """Format a count of tokens or parameters with K, M, B or T and at most one decimal.

    Examples:
        >>> [format_int(n) for n in (999, 1000, -1500, 999_999, 7_260_000_000)]
        ['999', '1K', '-1.5K', '1M', '7.3B']
    """
    size = abs(float(count))
    if size < 1000:
        return str(count)
    power = 1
    while power < 4 and not round(size / 1000**power, 1) < 1000:
        power += 1
    return f"{float(count) / 1000**power:.1f}".removesuffix(".0") + "KMBT"[power - 1]


def format_float(value: float) -> str:
    """Format a metric for a log line, with fewer decimals the larger it is.

    Below 0.0001 the notation is scientific. From 1000 the fraction is dropped, and from a
    billion the units B, T, P and E are used.

    Examples:
        >>> [format_float(x) for x in (0, 3e-5, 0.25, 12.3456, 1234567.8, 2.5e12)]
        ['0.0', '3.00E-05', '0.2500', '12.35', '1,234,567', '2.500T']
    """
    value = float(value)
    size = abs(value)
    if size == 0 or not math.isfinite(size):
        return f"{value:z}"
    if size < 1e-4:
        return f"{value:.2E}"
    for scale, unit in (1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "B"):
        if size >= scale:
            return f"{value / scale:,.{_decimals(size / scale)}f}{unit}"
    return f"{int(value):,}" if size >= 1000 else f"{value:.{_decimals(size)}f}"


def _decimals(size: float) -> int:
    if size > 100:
        return 1
    if size > 10:
        return 2
    if size > 1:
        return 3
    return 4
