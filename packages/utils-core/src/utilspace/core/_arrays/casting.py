"""Converting a stored array to another dtype."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .extra_dtypes import PACKED_FLOAT4, StoredArray, bits_dtype, ml_dtype, small_float_values
from .sources import Source, Stream
from .specs import ArraySpec

ToBits = Callable[[NDArray[Any], str], NDArray[Any]]
"""Rounds numbers to an extra dtype such as bfloat16, and returns the bits."""


def bits_by_ml_dtypes(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Round numbers to an extra dtype, and return the bits. bfloat16 needs only NumPy."""
    if name == "bfloat16" and ml_dtype(name) is None:
        return _bits_of_bfloat16(values)
    return values.astype(ml_dtype(name)).view(ArraySpec.named((), name).dtype)


def is_float(name: str) -> bool:
    """Tell whether the dtype of that name is a real float of any size."""
    return name.startswith(("float", "bfloat"))


def cast_spec(spec: ArraySpec, name: str | None) -> ArraySpec:
    """Return the spec that `cast` gives. Only numbers are converted, and PRNG keys are none."""
    if name is None or name == spec.dtype_name or spec.dtype.kind not in "biufc":
        return spec
    is_packed = PACKED_FLOAT4 in (name, spec.extra_dtype)
    return spec if spec.is_prng_key or is_packed else ArraySpec.named(spec.shape, name)


def cast(stored: StoredArray, name: str | None, to_bits: ToBits = bits_by_ml_dtypes) -> StoredArray:
    """Convert numbers to the dtype of that name, if there is one.

    Raises:
        ValueError: If more than precision would be lost: a number is out of the dtype's range,
            or a complex one has an imaginary part.
    """
    spec = ArraySpec.of(stored)
    if name is None or cast_spec(spec, name) is spec:
        return stored
    values = stored.to_numpy(widen=True)
    if values.dtype.kind == "c" and not name.startswith("complex"):
        if values.imag.any():
            raise ValueError(f"expected values that fit {name}, found complex ones")
        values = values.real
    if name.startswith(("int", "uint")):
        _check_range(values, name)
    elif name != "bool" and (bits_dtype(name) is not None or not np.can_cast(values.dtype, name)):
        for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
            _check_floats(part, name, to_bits)
    return _convert(values, name, to_bits)


def cast_source(source: Source, name: str, label: str) -> Source:
    """Return a source that does as `cast` block by block, with `label` in its errors."""

    def blocks() -> Iterator[NDArray[Any]]:
        for block in source.blocks():
            try:
                converted = cast(StoredArray(block, source.spec.extra_dtype), name)
            except ValueError as error:
                raise ValueError(f"cannot cast {label}: {error}") from None
            yield converted.data

    return Stream(cast_spec(source.spec, name), blocks)


def _convert(values: NDArray[Any], name: str, to_bits: ToBits) -> StoredArray:
    with np.errstate(over="ignore", invalid="ignore"):
        if bits_dtype(name) is None:
            return StoredArray(values.astype(name))
        return StoredArray(to_bits(values, name), name)


def _check_floats(values: NDArray[Any], name: str, to_bits: ToBits) -> None:
    """Try the extremes. Past its range a float gives infinity or NaN, or stays at its largest."""
    extremes = _extremes(values)
    results = _convert(extremes, name, to_bits).to_numpy(widen=True).real
    lowest, highest = _unsaturated(name)
    for value, result in zip(extremes, results, strict=True):
        if np.isfinite(value):
            fits = np.isfinite(result) and lowest <= float(value) <= highest
        else:
            fits = np.array_equal(value, result, equal_nan=True)
        if not fits:
            raise ValueError(f"expected values that fit {name}, found {value}")


def _extremes(values: NDArray[Any]) -> NDArray[Any]:
    """Return the least and the greatest finite value, and one of each other kind that is there."""
    if not values.size:
        return values.reshape(0)
    ends = np.array([values.min(), values.max()])
    if np.isfinite(ends).all():
        return ends
    is_finite = np.isfinite(values)
    return np.concatenate([_extremes(values[is_finite]), np.unique(values[~is_finite])])


def _unsaturated(name: str) -> tuple[float, float]:
    """Return the range in which a dtype rounds: up to half a step beyond its largest value."""
    values = small_float_values(name)
    if values is None:
        return -np.inf, np.inf
    highest = float(values[-1]) + (float(values[-1]) - float(values[-2])) / 2
    return -highest if values[0] < 0 else 0.0, highest


def _bits_of_bfloat16(values: NDArray[Any]) -> NDArray[Any]:
    """Keep the upper half of each float32, rounded to the nearest and in a tie to the even."""
    floats = values.astype(np.float32).reshape(-1)
    bits = floats.view(np.uint32)
    rounded = np.where(np.isnan(floats), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).astype("<u2").reshape(values.shape)


def _check_range(values: NDArray[Any], name: str) -> None:
    if not values.size:
        return
    count = 2 ** int(name.partition("int")[2])
    lowest = -count // 2 if name.startswith("int") else 0
    for value in values.min().item(), values.max().item():
        if not lowest <= value < lowest + count:
            raise ValueError(f"expected values that fit {name}, found {value}")
