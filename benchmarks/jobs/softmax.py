"""softmax over wide and narrow rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from utilspace import core

from ..harness import Options, Race, job


@job
def softmax(options: Options) -> Iterator[Race]:
    """Normal scores over the last axis."""
    from returnn.util.basic import softmax as original
    from scipy.special import softmax as peer

    draw = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for shape in (4096, 1000), (100_000, 10):
        scores = draw(shape)
        yield Race(
            f"softmax, float32 {shape}",
            partial(core.softmax, scores, -1),
            {"RETURNN": partial(original, scores, -1), "scipy": partial(peer, scores, -1)},
            agree=partial(np.allclose, rtol=1e-5, atol=0),
        )
