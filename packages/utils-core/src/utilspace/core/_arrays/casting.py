"""Converting a stored array to another dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .extra_dtypes import StoredArray, bits_dtype, ml_dtype
from .specs import ArraySpec

ToBits = Callable[[NDArray[Any], str], NDArray[Any]]
"""Rounds numbers to an extra dtype such as bfloat16, and returns the bits."""


def bits_by_ml_dtypes(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Round numbers to an extra dtype, and return the bits."""
    return values.astype(ml_dtype(name)).view(ArraySpec.named((), name).dtype)


def cast_spec(spec: ArraySpec, name: str | None) -> ArraySpec:
    """Return the spec that `cast` gives. Only numbers are converted, and PRNG keys are none."""
    if name is None or name == spec.dtype_name or spec.dtype.kind not in "biufc":
        return spec
    return spec if spec.is_prng_key else ArraySpec.named(spec.shape, name)


def cast(stored: StoredArray, name: str | None, to_bits: ToBits = bits_by_ml_dtypes) -> StoredArray:
    """Convert numbers to the dtype of that name, if there is one.

    Raises:
        ValueError: If more than precision would be lost: a number is out of an integer's range,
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
    with np.errstate(over="ignore"):  # floats round as they do in torch and JAX, up to inf
        if bits_dtype(name) is None:
            return StoredArray(values.astype(name))
        return StoredArray(to_bits(values, name), name)


def _check_range(values: NDArray[Any], name: str) -> None:
    if not values.size:
        return
    count = 2 ** int(name.partition("int")[2])
    lowest = -count // 2 if name.startswith("int") else 0
    for value in values.min().item(), values.max().item():
        if not lowest <= value < lowest + count:
            raise ValueError(f"expected values that fit {name}, found {value}")
