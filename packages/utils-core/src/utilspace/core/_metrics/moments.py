"""Mean, spread and range along the first axis, in a form that can be merged."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1 << 17  # elements widened to float64 at a time
_MIN_ROWS = 64  # per block, so that merging stays cheap beside measuring
_NARROW_ROW = 16  # elements
_WIDE_ROW = 2048  # elements; NumPy pays per row, so short rows are joined to about this length


class Moments(NamedTuple):
    """The count, mean, spread and range of some rows. The defaults stand for no rows.

    The figures broadcast to the shape of a row and are never changed in place. The averages are
    in float64. Infinities and overflow give `inf` or NaN without a warning.
    """

    rows: int = 0
    mean: Any = 0.0
    mean_sq: Any = 0.0
    var: Any = 0.0
    min: Any = None
    max: Any = None

    def merged(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows, by the pairwise formula of Chan et al."""
        if not other.rows:
            return self
        if not self.rows:
            return other
        rows = self.rows + other.rows
        ours, theirs = self.rows / rows, other.rows / rows
        with np.errstate(all="ignore"):
            gap = other.mean - self.mean
            step = gap * theirs
            mean = self.mean + step
            # That update is exact for equal means, but gives NaN for an infinite one.
            finite = np.isfinite(gap)
            if not finite.all():
                mean = np.where(finite, mean, self.mean * ours + other.mean * theirs)
            return Moments(
                rows,
                mean,
                self.mean_sq * ours + other.mean_sq * theirs,
                self.var * ours + other.var * theirs + gap * ours * step,
                _extreme(np.minimum, self.min, other.min),
                _extreme(np.maximum, self.max, other.max),
            )


def measure(data: NDArray[Any]) -> Moments:
    """Return the moments of an array of real numbers that has at least one row."""
    matrix = data.reshape(len(data), math.prod(data.shape[1:]))
    step = max(_MIN_ROWS, _BLOCK // max(1, matrix.shape[1]))
    moments = Moments()
    for start in range(0, len(matrix), step):
        moments = moments.merged(_measure_block(matrix[start : start + step]))
    if data.ndim == 2:
        return moments
    return Moments(len(data), *(figure.reshape(data.shape[1:]) for figure in moments[1:]))


def _extreme(pick: np.ufunc, a: NDArray[Any] | None, b: NDArray[Any] | None) -> NDArray[Any] | None:
    if a is None:
        return b
    return a if b is None else np.asarray(pick(a, b))


def _measure_block(block: NDArray[Any]) -> Moments:
    rows = len(block)
    ones = np.ones(rows)
    with np.errstate(all="ignore"):
        low, high = _reduce_rows(np.minimum, block), _reduce_rows(np.maximum, block)
        # Column order gives narrow rows long inner loops.
        values = block.astype(np.float64, order="F" if block.shape[1] < _NARROW_ROW else "C")
        mean = ones @ values / rows
        values -= mean
        # The corrected two-pass algorithm: the deviations sum to the mean's rounding error.
        error = ones @ values / rows
        var = ones @ np.square(values, out=values) / rows
        error[~np.isfinite(var)] = 0
        mean += error
        var = np.maximum(var - error * error, 0)
        # Infinities make the variance NaN, but not the mean square; only a NaN element does.
        mean_sq = np.where(np.isnan(var) & ~np.isnan(low), np.inf, mean * mean + var)
    return Moments(rows, mean, mean_sq, var, low, high)


def _reduce_rows(pick: np.ufunc, block: NDArray[Any]) -> NDArray[Any]:
    """Return `pick.reduce(block)`; for a minimum or maximum, the order of rows is immaterial."""
    rows, columns = block.shape
    if 1 < columns <= _WIDE_ROW // 2:
        group = _WIDE_ROW // columns  # rows that are joined into one
        if rows > 2 * group:
            grouped = rows - rows % group
            best = pick.reduce(block[:grouped].reshape(-1, group * columns))
            block = np.concatenate([best.reshape(group, columns), block[grouped:]])
    return np.asarray(pick.reduce(block))
