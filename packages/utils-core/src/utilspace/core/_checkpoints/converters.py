"""How each backend makes its own arrays from stored ones."""

from collections.abc import Callable
from typing import Any

from .._arrays.conversion import Array
from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._arrays.tensors import to_tensor
from .._formats.reader import Region


class Converter:
    """Makes NumPy arrays. A backend overrides the methods to make its own.

    Attributes:
        framework: "numpy", "torch" or "jax". It says whose dtypes and devices come back as such;
            and in "torch", tied and sparse tensors do.

    Examples:
        >>> import numpy as np
        >>> from utilspace.core import backend, save_tree
        >>> class Lists(Converter):
        ...     def convert(self, stored, like):
        ...         return stored.to_numpy().tolist()
        >>> save_tree("state.npz", {"w": np.ones(2)})
        >>> backend.read_tree("state.npz", Lists())
        {'w': [1.0, 1.0]}
    """

    __module__ = "utilspace.core.backend"

    framework = "numpy"

    def convert(self, stored: StoredArray, like: Any) -> Array:
        """Make an array from all of its data. `like` is its leaf in `like`, or None."""
        return stored.to_numpy()

    def local_regions(self, spec: ArraySpec, like: Any) -> list[Region] | None:
        """Return the boxes of a stored array that this rank needs, or None for all of it."""
        return None

    def from_regions(self, spec: ArraySpec, pieces: list[StoredArray], like: Any) -> Array:
        """Make an array that is sharded as `like` is, from the boxes of `local_regions`."""
        raise NotImplementedError

    def weaken(self, array: Array) -> Array:
        """Give an array that this converter made the weak type that it had in JAX."""
        return array


class FunctionConverter(Converter):
    """Makes arrays with a function that takes what `convert` takes."""

    def __init__(self, function: Callable[[StoredArray, Any], Array], framework: str) -> None:
        self.function = function
        self.framework = framework

    def convert(self, stored: StoredArray, like: Any) -> Array:
        """Call the function."""
        return self.function(stored, like)


NUMPY = Converter()
TENSORS = FunctionConverter(to_tensor, "torch")  # without DTensors, which need utils-torch
