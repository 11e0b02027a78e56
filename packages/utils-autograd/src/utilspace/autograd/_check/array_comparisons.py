"""Equality and closeness of arrays of any kind."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from utilspace.core.backend import as_numpy, map_leaves

from .._types import Array


def array_equal(a: Array, b: Array) -> bool:
    """Tell whether two arrays or tensors have the same shape and the same values.

    Framework, device, dtype and `requires_grad` do not matter. NaN equals nothing.

    Examples:
        >>> import numpy as np
        >>> array_equal(np.array([1, 2]), [1.0, 2.0]), array_equal([1, 1], 1)
        (True, False)
    """
    try:
        a, b = _comparable(a), _comparable(b)
    except ValueError:  # ragged lists, which NumPy also takes to equal nothing
        return False
    return bool(np.array_equal(a, b))


def array_allclose(a: Array, b: Array, rtol: float = 0.0001, atol: float = 1e-05) -> bool:
    """Tell whether `|a - b| <= atol + rtol * |b|` everywhere, for arrays or tensors of any kind.

    The two are broadcast against each other. NaN is close to nothing.

    Raises:
        ValueError: If the shapes do not broadcast.

    Examples:
        >>> array_allclose([1.0, 1.0], 1.0001), array_allclose([1.0], [1.0002])
        (True, False)
    """
    return bool(np.allclose(_comparable(a), _comparable(b), rtol=rtol, atol=atol))


def _comparable(x: Array) -> NDArray[Any]:
    if isinstance(x, list | tuple):
        x = map_leaves(as_numpy, x)
    array = as_numpy(x)
    # NumPy would round the tolerance, or find no common type, in bfloat16 and its kin.
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.astype(np.float32)
    return array
