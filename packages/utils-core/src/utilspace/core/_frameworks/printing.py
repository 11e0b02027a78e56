"""Arrays printed under a heading that gives their name and shape."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pp(name: str, x: object) -> None:
    """Print a name and a shape, then an array of any backend the way NumPy prints it.

    Takes lists and numbers too, and follows NumPy's current print options. Under JAX's `jit`,
    `grad` and `vmap` it prints the values each time that they are computed.

    Examples:
        >>> pp("w", [[1, 2, 3], [4, 5, 6]])
        w (2x3)
        [[1 2 3]
         [4 5 6]]
    """
    if type(x) is np.ndarray:  # the adapters take longer to import than a first print may
        pp_numpy(name, x)
        return
    from .lookup import adapters

    show = partial(_print_values, name)
    if not any(framework.when_computed(x, show) for framework in adapters()):
        show(x)


def pp_numpy(name: str, arr: NDArray[Any]) -> None:
    """Print a name and a shape, then a NumPy array; `pp` takes any kind of array.

    The shape reads `(3)` for a vector and `(2x3)` for a matrix, and is a tuple otherwise.

    Examples:
        >>> import numpy as np
        >>> pp_numpy("b", np.arange(3))
        b (3)
        [0 1 2]
    """
    shape = f"({'x'.join(map(str, arr.shape))})" if arr.ndim <= 2 else arr.shape
    print(f"{name} {shape}\n{arr!s}")


def _print_values(name: str, x: object) -> None:
    from .conversion import as_numpy
    from .protocol import ShardedArrayError

    try:
        array = as_numpy(x)
    except ShardedArrayError as error:
        raise error.at(name) from None
    pp_numpy(name, array)
