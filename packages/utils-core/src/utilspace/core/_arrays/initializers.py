"""Random initial weights."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .products import prod


def random_orthogonal(
    shape: Sequence[int], gain: float = 1.0, seed: int | None = None
) -> NDArray[np.float64]:
    """Draw a matrix with orthonormal columns, or rows if it is wider than tall, times `gain`.

    Args:
        shape: Two or more sizes. All but the last count as rows.
        gain: Scales the result.
        seed: Seeds a private generator. Without it, NumPy's global one is used.

    Raises:
        ValueError: The shape has fewer than two axes.

    Examples:
        >>> import numpy as np
        >>> weights = random_orthogonal((5, 2), seed=0)
        >>> np.allclose(weights.T @ weights, np.eye(2))
        True
    """
    if len(shape) < 2:
        raise ValueError(f"expected a shape of at least two axes, found {tuple(shape)}")
    size = prod(shape[:-1]), shape[-1]
    # Another generator or decomposition would change the weights that a seed gives.
    if seed is None:
        normal = np.random.standard_normal(size)
    else:
        normal = np.random.RandomState(seed).standard_normal(size)
    left, _, right = np.linalg.svd(normal, full_matrices=False)
    factor: NDArray[np.float64] = right
    if left.shape == size:
        factor = left
    return gain * factor.reshape(shape)
