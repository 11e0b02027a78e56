"""The helpers of utils-autograd against syna's, and against torch and JAX."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from utilspace import autograd

from ..harness import Growth, Options, Race, job


def _normal(*shape: int, dtype: Any = np.float32) -> Any:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def _close(ours: Any, theirs: Any) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, np.asarray(theirs), 1e-3, 1e-3)


@job
def sum_to(options: Options) -> Iterator[Race]:
    """Bias gradients of dense and convolutional layers, and row sums."""
    import torch
    from syna.utils import util

    for source, shape in [
        ((4096, 512), (512,)),
        ((256, 64, 32, 32), (1, 64, 1, 1)),
        ((100_000, 8), (100_000, 1)),
    ]:
        x = _normal(*source)
        yield Race(
            f"sum_to, {source} to {shape}",
            partial(autograd.sum_to, x, shape),
            {
                "syna": partial(util.sum_to, x, shape),
                "torch": partial(torch.from_numpy(x).sum_to_size, shape),
            },
            agree=_close,
        )


@job
def logsumexp(options: Options) -> Iterator[Race]:
    """Logits of many classes, and of few."""
    import torch
    from syna.utils import util

    for shape in [(4096, 1000), (100_000, 10)]:
        x = _normal(*shape)
        yield Race(
            f"logsumexp, {shape}",
            partial(autograd.logsumexp, x),
            {
                "syna": partial(util.logsumexp, x),
                "torch": partial(torch.logsumexp, torch.from_numpy(x), 1, keepdim=True),
            },
            agree=_close,
        )


def _layer(batch: int, width: int) -> tuple[Any, Any, Any]:
    """Return the input, weights and bias of a layer of ten units."""
    x, w, b = (_normal(*s, dtype=np.float64) for s in [(batch, width), (width, 10), (10,)])
    return x, w / width**0.5, b


def _on_syna(function: Any, x: Any, w: Any, b: Any) -> Any:
    import syna
    from syna import functions

    w, b = syna.Tensor(w), syna.Tensor(b)
    # A new tensor each time, since syna fails on one that still has a gradient.
    return lambda: function(lambda v: functions.tanh(functions.linear(v, w, b)), syna.Tensor(x))


def _torch_check(x: Any, w: Any, b: Any) -> Any:
    import torch

    x, w, b = torch.tensor(x, requires_grad=True), torch.tensor(w), torch.tensor(b)
    return partial(torch.autograd.gradcheck, lambda v: torch.tanh(v @ w + b), x, fast_mode=True)


def _jax_check(x: Any, w: Any, b: Any) -> Any:
    import jax
    from jax.test_util import check_grads

    def layer(v: Any) -> Any:
        return jax.numpy.tanh(jax.numpy.matmul(v, w) + b)

    def check() -> bool:
        with jax.enable_x64(True):
            check_grads(layer, (x,), order=1, modes=["rev"])  # raises on a mismatch
        return True

    return check


@job
def gradients(options: Options) -> Iterator[Race | Growth]:
    """A tanh layer with 100 and with 10,000 inputs."""
    from syna.utils import util

    for side in (10, 100):
        layer = _layer(side, side)
        yield Race(
            f"numerical_grad, {side**2:,} inputs",
            _on_syna(autograd.numerical_grad, *layer),
            {"syna": _on_syna(util.numerical_grad, *layer)},
            agree=_close,
        )
        yield Race(
            f"gradient_check, {side**2:,} inputs",
            _on_syna(autograd.gradient_check, *layer),
            {
                "syna": _on_syna(util.gradient_check, *layer),
                "torch, fast mode": _torch_check(*layer),
                "jax": _jax_check(*layer),
            },
        )
    yield Growth(
        "gradient_check", lambda n: _on_syna(autograd.gradient_check, *_layer(100 * n, 100))
    )
