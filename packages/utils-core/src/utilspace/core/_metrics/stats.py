"""Running mean, variance and range of sequences of frames."""

from __future__ import annotations

import io
import numbers
import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray

from .._arrays.conversion import array_kind, as_numbers, as_numpy
from .._files.atomic import atomic_write
from .._trees.conversion import to_numpy
from .moments import Moments, measure
from .versioning import checked_state

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._files.paths import StrPath

_VERSION = 1
_SMALL = 1 << 13  # elements; smaller sequences wait in the buffer
_BUFFER = 1 << 16  # bytes that may wait
_AVERAGES = "mean", "mean_sq", "var"
_FIGURES = *_AVERAGES, "min", "max"
_WORKING_STATE = (
    "_frame_shape",
    "_moments",
    "_buffer",
    "_buffer_rows",
    "_buffer_dtype",
    "_small_shape",
)


def _figure(name: str, doc: str) -> Any:
    """Return a property for one of the moments, which takes the waiting sequences into account."""

    def read(self: Stats) -> Any:
        value = getattr(self._flush(), name)
        if value is None:
            return None
        return self._rounded(value) if name in _AVERAGES else value.copy()[()]

    def assign(self: Stats, value: Any) -> None:
        if value is not None or name in _AVERAGES:
            value = _real_array(value)
            value = value.astype(np.float64 if name in _AVERAGES else value.dtype)
            if value.ndim:
                self._adopt_shape(value.shape)
        self._moments = self._flush()._replace(**{name: value})

    return property(read, assign, doc=doc)


class Stats:
    """The running mean, variance and range of sequences, taken over their first axis.

    Mean and variance are kept in float64, so long runs, narrow types and large offsets stay
    accurate. Means and spreads come out as float32 for floats of up to 32 bits and as float64
    for other data, while the extremes are not converted. Sequences of shape `(time,)` give
    scalars. What is handed out is a copy. The attributes may be assigned, for instance to restore
    saved statistics, and collecting goes on from there.

    Args:
        format_str: Formats each figure for `str` and `dump`; `str` by default.

    Attributes:
        num_seqs: How many non-empty sequences were collected.

    Examples:
        >>> stats = Stats()
        >>> stats.collect([[1, 10], [3, 10]])
        >>> stats.collect([[2, 40]])
        >>> stats.mean.tolist(), stats.max.tolist(), stats.num_seqs
        ([2.0, 20.0], [3, 40], 2)
    """

    __module__ = "utilspace.core"

    def __init__(self, *, format_str: Callable[[Any], str] | None = None) -> None:
        self.format_str: Callable[[Any], str] = format_str or str
        self.num_seqs = 0
        self._frame_shape: tuple[int, ...] | None = None
        self._moments = Moments()
        # Measuring has a fixed cost of many microseconds, so small sequences share it.
        self._buffer = bytearray()
        self._buffer_rows = 0
        self._small_shape: tuple[int, ...] | None = None  # the last to pass the checks and go there
        self._buffer_dtype: np.dtype[Any] = np.dtype(np.float64)

    def collect(self, data: Any) -> None:
        """Add a sequence of shape `(time, ...)`: a list, or a NumPy, torch or JAX array.

        An empty sequence is not counted. After an error, the statistics are as they were.

        Raises:
            TypeError: The data are not real numbers.
            ValueError: The data are a scalar or have masked values, or their frames differ in
                shape from earlier ones.
        """
        if type(data) is not ndarray or data.dtype != self._buffer_dtype:
            data = _real_array(data)
            if data.dtype != self._buffer_dtype:
                self._flush()
                self._buffer_dtype = data.dtype
        shape = data.shape
        if shape != self._small_shape:
            if not shape:
                raise ValueError(
                    f"expected a sequence of shape (time, ...), found the scalar {data}"
                )
            if not shape[0]:
                return
            if shape[1:] != self._frame_shape:
                self._adopt_shape(shape[1:])
            if not 0 < data.size < _SMALL:
                self._moments = self._moments.merged(measure(data))
                self.num_seqs += 1
                return
            self._small_shape = shape
        if len(self._buffer) > _BUFFER:
            self._flush()
        self._buffer += data.tobytes()
        self._buffer_rows += shape[0]
        self.num_seqs += 1

    def merge(self, other: Stats) -> Self:
        """Add all that `other` has collected, leaving it as it is, and return this object.

        Raises:
            TypeError: `other` is no Stats.
            ValueError: The two have frames of different shapes.

        Examples:
            >>> first, second = Stats(), Stats()
            >>> first.collect([1])
            >>> second.collect([3])
            >>> print(first.merge(second))
            Stats(mean=2.0, std_dev=1.0, min=1, max=3, num_seqs=2, avg_data_len=1)
        """
        if not isinstance(other, Stats):
            raise TypeError(f"expected a Stats to merge, found {type(other).__name__}")
        if other._frame_shape is not None:
            self._adopt_shape(other._frame_shape)
        moments = other._flush()
        self._moments = self._moments.merged(moments)
        self.num_seqs += other.num_seqs
        return self

    mean = _figure("mean", "The mean; 0.0 before any data.")
    mean_sq = _figure("mean_sq", "The mean of the squares; 0.0 before any data.")
    var = _figure("var", "The population variance; 0.0 before any data.")
    min = _figure("min", "The least value; None before any data.")
    max = _figure("max", "The greatest value; None before any data.")

    @property
    def total_data_len(self) -> int:
        """How many frames were collected, which is their weight against further ones."""
        return self._moments.rows + self._buffer_rows

    @total_data_len.setter
    def total_data_len(self, rows: int) -> None:
        self._moments = self._flush()._replace(rows=rows)

    def get_mean(self) -> Any:
        """Return the mean, or raise ValueError before any data."""
        self._require_data("a mean")
        return self.mean

    def get_std_dev(self) -> Any:
        """Return the population standard deviation, or raise ValueError before any data."""
        self._require_data("a standard deviation")
        return self._rounded(np.sqrt(self._flush().var))

    def dump(
        self,
        output_file_prefix: StrPath | None = None,
        stream: IO[str] | io.TextIOBase | None = None,
        stream_prefix: str = "",
    ) -> None:
        """Print the statistics, and optionally save them as text files.

        Args:
            output_file_prefix: With a prefix P, `P.mean.txt`, `P.std_dev.txt`, `P.min.txt` and
                `P.max.txt` are written as by `numpy.savetxt` (a row per last axis, if frames
                have several), and the counts go to `P.info.txt`. Each is replaced atomically.
            stream: Where to print; standard output by default.
            stream_prefix: Starts the first line.

        Raises:
            ValueError: Files are asked for before any data.
        """
        prefix = os.fspath(output_file_prefix or "")
        if prefix:
            self._require_data("files")
        lines = [f"{stream_prefix}Stats:", f"  {self.num_seqs} seqs"]
        if self.num_seqs not in (0, self.total_data_len):
            average = self.total_data_len / self.num_seqs
            lines[1] += f", {self.total_data_len} total frames, {average:f} average frames"
        if self.num_seqs:
            mean, std_dev, low, high = map(self.format_str, self._figures().values())
            lines += [f"  Mean: {mean}", f"  Std dev: {std_dev}", f"  Min/max: {low} / {high}"]
        else:
            lines.append("  (No data)")
        stream = sys.stdout if stream is None else stream
        print("\n".join(lines), file=stream)
        if prefix:
            self._save(prefix)
            print(f"  Saved as {prefix}.(mean|std_dev|min|max|info).txt", file=stream)

    def __repr__(self) -> str:
        if not self.num_seqs:
            return "Stats(num_seqs=0)"
        parts = [f"{name}={self.format_str(value)}" for name, value in self._figures().items()]
        parts.append(f"num_seqs={self.num_seqs}")
        if self.num_seqs == self.total_data_len:
            parts.append("avg_data_len=1")
        else:
            parts.append(f"total_data_len={self.total_data_len}")
            parts.append(f"avg_data_len={self.total_data_len / self.num_seqs:f}")
        return f"Stats({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        """Return the public attributes, the averages unrounded, and a subclass's own ones."""
        moments = self._flush()
        state = {**vars(self), "version": _VERSION, "total_data_len": moments.rows}
        for name in _WORKING_STATE:
            del state[name]
        for name in _FIGURES:
            value = getattr(moments, name)
            state[name] = None if value is None else np.array(value)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = checked_state(state, "Stats", _VERSION)
        Stats.__init__(self)
        for name in "total_data_len", *_FIGURES:
            setattr(self, name, fields.pop(name))
        if self.total_data_len and self._frame_shape is None:
            self._frame_shape = ()
        vars(self).update(fields)

    def _adopt_shape(self, frame_shape: tuple[int, ...]) -> None:
        if self._frame_shape not in (None, frame_shape):
            raise ValueError(
                f"expected frames of shape {self._frame_shape} like the earlier ones, "
                f"found {frame_shape}"
            )
        self._frame_shape = frame_shape

    def _flush(self) -> Moments:
        """Empty the buffer and return the moments of all data."""
        if self._buffer:
            shape = self._buffer_rows, *(self._frame_shape or ())
            waiting = np.frombuffer(self._buffer, self._buffer_dtype).reshape(shape)
            self._moments = self._moments.merged(measure(waiting))
            self._buffer, self._buffer_rows = bytearray(), 0
        return self._moments

    def _require_data(self, wanted: str) -> None:
        if not self.total_data_len:
            raise ValueError(f"cannot give {wanted} before any data; call collect() first")

    def _rounded(self, average: Any) -> Any:
        """Return a copy in the precision of the data, which the minimum shows."""
        single = np.asarray(self._moments.min).dtype.char in "ef"
        with np.errstate(over="ignore"):
            return np.array(average, np.float32 if single else np.float64)[()]

    def _figures(self) -> dict[str, Any]:
        return {"mean": self.mean, "std_dev": self.get_std_dev(), "min": self.min, "max": self.max}

    def _save(self, prefix: str) -> None:
        for name, value in self._figures().items():
            table = value.reshape(-1, value.shape[-1]) if value.ndim > 2 else value
            with atomic_write(f"{prefix}.{name}.txt") as file:
                np.savetxt(file, np.atleast_1d(table))
        with atomic_write(f"{prefix}.info.txt") as file:
            file.write(
                f'{{\n"num_seqs": {self.num_seqs},\n"total_data_len": {self.total_data_len},\n}}\n'
            )


def _real_array(data: Any) -> NDArray[Any]:
    """Convert any array, or nested lists of numbers or of arrays, to real numbers in NumPy."""
    if isinstance(data, list | tuple) and data and array_kind(data[0]) in ("torch", "syna"):
        data = to_numpy(data)  # NumPy would refuse those with gradients or on a GPU
    elif isinstance(data, ndarray) and np.any(getattr(data, "mask", False)):
        raise ValueError("expected no masked values, which would be counted; leave them out")
    array = as_numpy(data)
    if array.dtype == object and all(isinstance(value, numbers.Real) for value in array.flat):
        array = array.astype(np.float64)  # integers beyond 64 bits, fractions
    real = as_numbers(array)
    if real is None or real.dtype.kind == "c":
        raise TypeError(f"expected real numbers, found {type(data).__name__} of {array.dtype}")
    return real if real.dtype.isnative else real.astype(real.dtype.newbyteorder("="))
