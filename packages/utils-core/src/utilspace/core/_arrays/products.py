"""Products of sequences."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np


def prod(ls: Iterable[Any]) -> Any:
    """Multiply the elements with each other, from left to right; without any, return 1.

    Unlike `math.prod`, this does not start from 1, so the elements may be symbols that know
    only `*`. NumPy's integers count as Python's, so they cannot overflow. The rows of a matrix
    are multiplied element-wise, in 64 bits if they are integers.

    Examples:
        >>> import numpy as np
        >>> prod(np.array([100_000, 100_000], "int32"))
        10000000000
    """
    if isinstance(ls, np.ndarray) and ls.ndim > 1 and ls.dtype.kind in "iu":
        ls = ls.astype(f"{ls.dtype.kind}8")
    factors = [_unbounded(x) for x in ls]
    if not factors:
        return 1
    return functools.reduce(operator.mul, factors)


def _unbounded(factor: object) -> object:
    if isinstance(factor, np.integer):
        return int(factor)
    return factor
