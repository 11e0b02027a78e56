"""Sizes and limits of dtypes. 64-bit ones are described as they are, even while x64 is off."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def get_element_size(dtype: DTypeLike) -> int:
    """Return how many bytes one element of a dtype takes; 1 for `bool` and for `int4`.

    A 64-bit dtype has 8, even while x64 is off.

    Raises:
        TypeError: If `dtype` is not a dtype, a scalar type or the name of one.

    Examples:
        >>> import jax.numpy as jnp
        >>> get_element_size(jnp.bfloat16), get_element_size("float64")
        (2, 8)
    """
    return int(_checked(dtype).itemsize)


def info_value_of_dtype(dtype: DTypeLike) -> jnp.finfo | jnp.iinfo:
    """Return the `finfo` of a float or complex dtype, or the `iinfo` of an integer one.

    A 64-bit dtype is described as it is, even while x64 is off.

    Raises:
        TypeError: For `bool` and PRNG keys, which have neither, and for what is not a dtype.

    Examples:
        >>> import jax.numpy as jnp
        >>> info_value_of_dtype(jnp.int8).max, float(info_value_of_dtype(jnp.float16).eps)
        (127, 0.0009765625)
    """
    dtype = _checked(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return jnp.finfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype)  # type: ignore[no-untyped-call, unused-ignore]
    raise TypeError(f"expected a float, complex or integer dtype, found {dtype}")


def min_value_of_dtype(dtype: DTypeLike) -> int | float:
    """Return the lowest finite value of a dtype; of a complex one, that of its real part.

    It is a Python number, so it does not promote the arrays that it meets.

    Raises:
        TypeError: For `bool` and PRNG keys, and for what is not a dtype.

    Examples:
        >>> import jax.numpy as jnp
        >>> min_value_of_dtype(jnp.float16), min_value_of_dtype(jnp.int8)
        (-65504.0, -128)
    """
    lowest = info_value_of_dtype(dtype).min
    return int(lowest) if jnp.issubdtype(dtype, jnp.integer) else float(lowest)


def _checked(dtype: DTypeLike) -> Any:
    if dtype is None or isinstance(dtype, jax.Array):  # NumPy would make a dtype of either
        raise TypeError(f"expected a dtype such as jnp.float32, found {dtype!r}")
    return dtype if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.dtype(dtype)
