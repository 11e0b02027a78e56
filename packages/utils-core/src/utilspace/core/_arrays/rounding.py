"""Rounding the size of an axis up."""


def ensure_multiple_of(x: int, of: int) -> int:
    """Round `x` up to a multiple of `of`, exactly, however large it is.

    Raises:
        ZeroDivisionError: If `of` is 0.

    Examples:
        >>> ensure_multiple_of(50_257, 128), ensure_multiple_of(256, 128)
        (50304, 256)
    """
    if of == 0:
        raise ZeroDivisionError(f"cannot round {x} to a multiple of 0")
    quotient, remainder = divmod(x, of)
    if remainder:
        return (int(quotient) + 1) * of
    return int(quotient) * of
