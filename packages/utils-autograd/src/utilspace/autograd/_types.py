"""Names for the types that this package passes around."""

from collections.abc import Hashable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array or a tensor. The frameworks have no base class in common, and none is imported."""
Tree: TypeAlias = Any
"""Nested containers of arrays, or one array."""
Kind: TypeAlias = Literal["numpy", "torch", "jax", "syna"]
Floats: TypeAlias = NDArray[np.float64]
Keys: TypeAlias = tuple[Hashable, ...]
"""The path to a leaf. That of an input begins with the position of the argument."""
Leaves: TypeAlias = dict[Keys, Array]
