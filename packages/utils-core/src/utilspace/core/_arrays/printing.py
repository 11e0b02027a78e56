"""Arrays printed under a heading that gives their name and shape."""

from typing import Any

from numpy.typing import NDArray

from .conversion import Array, as_numpy


def pp(name: str, x: Array) -> None:
    """Print a name and a shape, then an array of any backend the way NumPy prints it.

    Takes lists and numbers too, and follows NumPy's current print options.

    Examples:
        >>> pp("w", [[1, 2, 3], [4, 5, 6]])
        w (2x3)
        [[1 2 3]
         [4 5 6]]
    """
    pp_numpy(name, as_numpy(x))


def pp_numpy(name: str, arr: NDArray[Any]) -> None:
    """Print a name and a shape, then a NumPy array; `pp` takes any kind of array.

    The shape reads `(3)` for a vector and `(2x3)` for a matrix, and is a tuple otherwise.

    Examples:
        >>> import numpy as np
        >>> pp_numpy("b", np.arange(3))
        b (3)
        [0 1 2]
    """
    if arr.ndim <= 2:
        shape = f"({'x'.join(map(str, arr.shape))})"
    else:
        shape = str(arr.shape)
    print(f"{name} {shape}\n{arr!s}")
