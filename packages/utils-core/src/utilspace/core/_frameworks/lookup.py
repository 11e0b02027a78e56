"""Which framework a value belongs to. An adapter is imported only once its framework is."""

import functools
import sys
from importlib import import_module
from typing import Literal

import numpy as np

from .protocol import Framework
from .restorer import Restorer

_OPTIONAL = ("torch", "jax")


def array_kind(x: object) -> Literal["numpy", "torch", "jax", "syna"] | None:
    """Tell which kind of array something is; None if it is no array.

    NumPy scalars count as "numpy". "syna" is any other object with a NumPy array as `data`,
    a `grad` and a `backward` method, as in syna and DeZero.

    Examples:
        >>> import numpy as np
        >>> array_kind(np.zeros(2)), array_kind([0.0, 0.0])
        ('numpy', None)
    """
    # torch.compile traces this function, and can trace neither `|` nor an import.
    if isinstance(x, (np.ndarray, np.generic)):
        return "numpy"
    if isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "torch"
    if isinstance(x, getattr(sys.modules.get("jax"), "Array", ())):
        return "jax"
    if hasattr(x, "backward") and hasattr(x, "grad"):
        data = getattr(x, "data", None)
        if isinstance(data, (np.ndarray, np.generic)):
            return "syna"
    return None


@functools.cache
def adapter(name: str) -> Framework:
    """Return the adapter of "numpy", "torch" or "jax", which imports that framework.

    Examples:
        >>> adapter("numpy").to_numpy([1, 2])
        array([1, 2])
    """
    framework: Framework = import_module(f"{__package__}.{name}.adapter").ADAPTER
    return framework


def adapter_of(x: object) -> Framework:
    """Return the adapter of an array. NumPy's takes whatever belongs to no other."""
    kind = array_kind(x)
    return adapter(kind if kind in _OPTIONAL else "numpy")


def adapters() -> list[Framework]:
    """Return the adapter of each framework that the program has imported, NumPy's last."""
    return [*(adapter(name) for name in _OPTIONAL if is_in_use(name)), adapter("numpy")]


def is_in_use(name: str) -> bool:
    """Tell whether the program has imported a framework."""
    return bool(sys.modules.get(name))


def restorer_of(node: object) -> Restorer | None:
    """Return the restorer of an object that a framework knows, such as a module."""
    for framework in adapters():
        if restorer := framework.restorer(node):
            return restorer
    return None
