"""Running mean, variance and range of sequences of frames."""

from __future__ import annotations

import io
import numbers
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays.extra_dtypes import as_numbers
from .._files.atomic import atomic_write
from .._files.paths import StrPath
from .._frameworks.conversion import as_numpy
from .._frameworks.lookup import array_kind
from .._trees.conversion import to_numpy
from .frame_buffer import FrameBuffer, is_short
from .moments import Moments, measure
from .replicas import mesh_of
from .versioning import checked_state

# An array with the shape of a frame, or a scalar where frames are scalars.
Average: TypeAlias = NDArray[np.floating[Any]] | np.floating[Any]
Extreme: TypeAlias = NDArray[Any] | np.number[Any]

_VERSION = 1
_FIGURES = "mean", "mean_sq", "var", "min", "max"
_STORED = "num_seqs", "total_data_len", *_FIGURES
_WORKING_STATE = "_frame_shape", "_moments", "_buffer", "_meshes"


class Stats:
    """The running mean, variance and range of sequences, taken over their first axis.

    Mean and variance are kept in float64, so long runs, narrow types and large offsets stay
    accurate. Means and spreads come out as float32 for floats of up to 32 bits and as float64
    for other data, while the extremes are not converted. Sequences of shape `(time,)` give
    scalars. What is handed out is a copy. The attributes may be assigned, for instance to restore
    saved statistics, and collecting goes on from there.

    Short sequences wait in a buffer of up to about 128 kB, and reading or saving merges them. So
    threads that share a Stats need a lock, and reading it midway can change the last bits of a
    float64 figure. An infinite mean stays infinite.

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
        self._buffer = FrameBuffer()
        self._meshes: set[int | None] = set()  # whose data these are, for `all_reduce`

    def collect(self, data: ArrayLike) -> None:
        """Add a sequence of shape `(time, ...)`: a list, or a NumPy, torch or JAX array.

        A scalar is a sequence of one. An empty sequence is not counted. After an error, the
        statistics are as they were.

        Raises:
            TypeError: The data are not real numbers.
            ValueError: The data have masked values, are sharded so that this rank lacks some, or
                have frames of another shape than earlier ones.
        """
        sequence = _real_array(data)
        if not sequence.ndim:
            sequence = sequence.reshape(1)
        if not len(sequence):
            return
        self._adopt_shape(sequence.shape[1:])
        if is_short(sequence):
            if not self._buffer.has_room_for(sequence):
                self._flush()
            self._buffer.append(sequence)
        else:
            self._moments = self._moments.merged(measure(sequence))
        self.num_seqs += 1
        self._meshes.add(None if data is sequence else _mesh_of_data(data))

    def update(self, data: ArrayLike, /) -> None:
        """Do as `collect`, under the name that all accumulators share."""
        self.collect(data)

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
        self._meshes |= other._meshes
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the counts, the unrounded figures and a format version, for `load_state_dict`.

        It also has any attributes that a subclass adds, and notes for `all_reduce` if the data
        were global arrays. It lacks `format_str`.

        Examples:
            >>> stats, restored = Stats(), Stats()
            >>> stats.update([1, 3])
            >>> restored.load_state_dict(stats.state_dict())
            >>> float(restored.var)
            1.0
        """
        state = self.__getstate__()
        del state["format_str"]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace all that was collected by a `state_dict`. After an error, nothing has changed.

        Raises:
            ValueError: The state is not that of a Stats, or is of a newer release.
        """
        checked_state(state, "Stats", _VERSION, required=_STORED)
        restored = object.__new__(type(self))
        restored.__setstate__({**state, "format_str": self.format_str})
        vars(self).update(vars(restored))

    @property
    def mean(self) -> Average:
        """The mean; 0.0 before any data."""
        return self._rounded(self._flush().mean)

    @mean.setter
    def mean(self, value: ArrayLike) -> None:
        self._moments = self._flush()._replace(mean=self._assigned_average(value))

    @property
    def mean_sq(self) -> Average:
        """The mean of the squares; 0.0 before any data."""
        return self._rounded(self._flush().mean_sq)

    @mean_sq.setter
    def mean_sq(self, value: ArrayLike) -> None:
        self._moments = self._flush()._replace(mean_sq=self._assigned_average(value))

    @property
    def var(self) -> Average:
        """The population variance; 0.0 before any data."""
        return self._rounded(self._flush().var)

    @var.setter
    def var(self, value: ArrayLike) -> None:
        self._moments = self._flush()._replace(var=self._assigned_average(value))

    @property
    def min(self) -> Extreme | None:
        """The least value; None before any data."""
        return _copy(self._flush().min)

    @min.setter
    def min(self, value: ArrayLike | None) -> None:
        self._moments = self._flush()._replace(min=self._assigned_extreme(value))

    @property
    def max(self) -> Extreme | None:
        """The greatest value; None before any data."""
        return _copy(self._flush().max)

    @max.setter
    def max(self, value: ArrayLike | None) -> None:
        self._moments = self._flush()._replace(max=self._assigned_extreme(value))

    @property
    def total_data_len(self) -> int:
        """How many frames were collected, which is their weight against further ones."""
        return self._moments.rows + self._buffer.rows

    @total_data_len.setter
    def total_data_len(self, rows: int) -> None:
        self._moments = self._flush()._replace(rows=rows)

    def get_mean(self) -> Average:
        """Return the mean, or raise ValueError before any data."""
        self._require_data("a mean")
        return self.mean

    def get_std_dev(self) -> Average:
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
        if self._meshes - {None}:
            state["_meshes"] = sorted(self._meshes, key=str)
        for name in _FIGURES:
            value = getattr(moments, name)
            state[name] = None if value is None else np.array(value)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"version": 1, **state}  # RETURNN's pickles have the same fields, but no version
        fields = checked_state(state, "Stats", _VERSION, required=_STORED)
        Stats.__init__(self)
        for name in "total_data_len", *_FIGURES:
            setattr(self, name, fields.pop(name))
        if self.total_data_len and self._frame_shape is None:
            self._frame_shape = ()
        self._meshes = set(fields.pop("_meshes", ()))
        vars(self).update(fields)

    def _adopt_shape(self, frame_shape: tuple[int, ...]) -> None:
        if self._frame_shape not in (None, frame_shape):
            raise ValueError(
                f"expected frames of shape {self._frame_shape} like the earlier ones, "
                f"found {frame_shape}"
            )
        self._frame_shape = frame_shape

    def _assigned_average(self, value: ArrayLike) -> NDArray[np.float64]:
        average = _real_array(value).astype(np.float64)
        if average.ndim:
            self._adopt_shape(average.shape)
        return average

    def _assigned_extreme(self, value: ArrayLike | None) -> NDArray[Any] | None:
        if value is None:
            return None
        extreme = np.array(_real_array(value))
        if extreme.ndim:
            self._adopt_shape(extreme.shape)
        return extreme

    def _flush(self) -> Moments:
        """Empty the buffer and return the moments of all data."""
        self._moments = self._moments.merged(self._buffer.drain(self._frame_shape or ()))
        return self._moments

    def _require_data(self, wanted: str) -> None:
        if not self.total_data_len:
            raise ValueError(f"cannot give {wanted} before any data; call collect() first")

    def _rounded(self, average: ArrayLike) -> Average:
        """Return a copy in the precision of the data. The minimum has kept their dtype."""
        if np.asarray(self._moments.min).dtype not in (np.float16, np.float32):
            return np.array(average, np.float64)[()]
        with np.errstate(over="ignore"):
            return np.array(average, np.float32)[()]

    def _figures(self) -> dict[str, Any]:
        return {"mean": self.mean, "std_dev": self.get_std_dev(), "min": self.min, "max": self.max}

    def _save(self, prefix: str) -> None:
        for name, value in self._figures().items():
            table = np.atleast_1d(value)
            if table.ndim > 2:
                table = table.reshape(-1, table.shape[-1])
            with atomic_write(f"{prefix}.{name}.txt") as file:
                np.savetxt(file, table)
        with atomic_write(f"{prefix}.info.txt") as file:
            file.write(
                f'{{\n"num_seqs": {self.num_seqs},\n"total_data_len": {self.total_data_len},\n}}\n'
            )


def _copy(extreme: NDArray[Any] | None) -> Extreme | None:
    return None if extreme is None else extreme.copy()[()]


def _mesh_of_data(data: object) -> int | None:
    return mesh_of(data[0] if isinstance(data, list | tuple) else data)


def _real_array(data: object) -> NDArray[Any]:
    """Convert any array, or nested lists of numbers or of arrays, to real numbers in NumPy."""
    if type(data) is np.ndarray and data.dtype.kind in "iuf" and data.dtype.isbuiltin == 1:
        return data  # the checks below cost more than buffering a short sequence does
    if isinstance(data, list | tuple) and data and array_kind(data[0]) not in (None, "numpy"):
        data = to_numpy(data)  # NumPy would refuse those with gradients, on a GPU or sharded
    elif isinstance(data, np.ndarray) and np.any(getattr(data, "mask", False)):
        raise ValueError("expected no masked values, which would be counted; leave them out")
    array = as_numpy(data)
    if array.dtype == object and all(isinstance(value, numbers.Real) for value in array.flat):
        array = array.astype(np.float64)  # integers beyond 64 bits, fractions
    real = as_numbers(array)
    if real is None or real.dtype.kind == "c":
        raise TypeError(f"expected real numbers, found {type(data).__name__} of {array.dtype}")
    return real.astype(real.dtype.newbyteorder("="), copy=False)
