"""Rows of text, aligned in columns."""

from collections.abc import Collection, Sequence


def format_table(
    rows: Sequence[Sequence[str]], *, right: Collection[int] = (), max_width: int | None = None
) -> str:
    """Align rows of equal length, with two spaces between columns and none at the end of a line.

    Args:
        rows: The cells. A heading is the first row.
        right: The numbers of the columns that are aligned to the right.
        max_width: A longer cell does not widen its column; it shifts the rest of its own row.

    Examples:
        >>> print(format_table([("system", "BLEU"), ("a", "9.5")], right=[1]))
        system  BLEU
        a        9.5
    """
    widths = [_width(column, max_width) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for number, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cells.append(cell.rjust(width) if number in right else cell.ljust(width))
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _width(column: Sequence[str], max_width: int | None) -> int:
    lengths = [len(cell) for cell in column if max_width is None or len(cell) <= max_width]
    return max(lengths, default=0)
