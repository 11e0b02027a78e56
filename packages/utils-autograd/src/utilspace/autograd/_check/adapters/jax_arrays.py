"""The adapter for JAX."""

import sys
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..._types import Array, Floats, Leaves
from .base import Adapter, Forward, Pullback, shape_errors


class JaxAdapter(Adapter):
    """JAX arrays, through `jax.vjp`."""

    reusable = True

    def __init__(self) -> None:
        self._jax = sys.modules["jax"]

    def session(self, leaves: Sequence[Array]) -> AbstractContextManager[object]:
        # The switch left `jax.experimental`, which `import jax` loads, in JAX 0.8.
        home = self._jax
        if not hasattr(home, "enable_x64"):
            home = self._jax.experimental
        switch: AbstractContextManager[object] = home.enable_x64(True)
        return switch

    def new(self, values: Floats, like: Array) -> Array:
        if getattr(like, "committed", False):
            return self._jax.device_put(values, like.sharding)
        return self._jax.device_put(values)

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> tuple[Leaves, Pullback]:
        # JAX would sort the keys of a plain dict.
        results, backward = self._jax.vjp(lambda xs: OrderedDict(f(xs)), list(tensors))

        def pullback(upstream: Sequence[Array]) -> list[Array]:
            jnp = self._jax.numpy
            seeds = map(jnp.asarray, upstream, map(jnp.result_type, results.values()))
            with shape_errors("Custom VJP bwd rule"):
                (gradients,) = backward(OrderedDict(zip(results, seeds, strict=True)))
            return list(gradients)

        return results, pullback
