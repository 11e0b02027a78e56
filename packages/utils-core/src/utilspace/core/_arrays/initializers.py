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
    # Seeded weights must stay reproducible: the legacy generator and the SVD are the contract.
    generator = np.random if seed is None else np.random.RandomState(seed)
    left, _, right = np.linalg.svd(generator.standard_normal(size), full_matrices=False)
    factor: NDArray[np.float64] = left if left.shape == size else right
    return gain * factor.reshape(shape)
