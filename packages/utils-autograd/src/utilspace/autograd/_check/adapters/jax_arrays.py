"""The adapter for JAX."""

import sys
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from numpy.typing import NDArray

from utilspace.core.backend import array_kind

from ..._types import Array, Keys, Leaves
from ..leaves import describe_input, epsilon_of, is_complex, is_float
from .base import Adapter, Forward, Linearization, Rounding, no_forward_mode, shape_errors, widened

# The keys are the names of dtypes in a printed jaxpr.
_NARROW_DTYPES = {
    "bf16": "bfloat16",
    "f16": "float16",
    "f8_e4m3": "e4m3",
    "f8_e5": "float8",
    "f32": "float32",
}
# Primitives that can round without a narrow dtype in the jaxpr.
_HIDING_CASTS = ("callback", "ffi_call", "custom_call", "reduce_precision", "bitcast_convert_type")


class JaxAdapter(Adapter):
    """JAX arrays, through `jax.vjp` and `jax.jvp`."""

    conjugates = True
    pure = True
    has_forward_rules = True

    def __init__(self, own_dtype: bool = False) -> None:
        super().__init__(own_dtype)
        self._jax = sys.modules["jax"]

    def session(self, leaves: Sequence[Array]) -> AbstractContextManager[object]:
        if self.own_dtype:
            return nullcontext()
        # The switch left `jax.experimental`, which `import jax` loads, in JAX 0.8.
        home = self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental
        switch: AbstractContextManager[object] = home.enable_x64(True)
        return switch

    def compiled(self, f: Forward, inputs: Leaves) -> Forward:
        """Return `f` under `jit`, or as it is if it cannot be traced."""
        jitted = self._jax.jit(_ordered(f))
        try:
            jitted([self.substitute(widened(leaf), leaf) for leaf in inputs.values()])
        except Exception:
            return f
        return lambda tensors: jitted(list(tensors))

    def new(self, values: NDArray[Any], like: Array) -> Array:
        if self.own_dtype:
            values = values.astype(self._jax.numpy.result_type(like, float))
        if getattr(like, "committed", False):
            return self._jax.device_put(values, like.sharding)
        return self._jax.device_put(values)

    def substitute(self, values: NDArray[Any], leaf: Array) -> Array:
        return self.new(values, leaf)

    def constant(self, leaf: Array) -> Array:
        if array_kind(leaf) != "jax":
            return super().constant(leaf)
        if self.own_dtype or not is_float(leaf):
            return leaf
        return leaf.astype("complex128" if is_complex(leaf) else "float64")

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> Linearization:
        detached: list[Keys] = []

        def traced(tracers: Sequence[Array]) -> Leaves:
            results = f(tracers)
            # What comes out of `stop_gradient` is no longer traced.
            detached.extend(
                path for path, y in results.items() if not isinstance(y, self._jax.core.Tracer)
            )
            return results

        results, backward = self._jax.vjp(_ordered(traced), list(tensors))
        if 0 < len(detached) < len(results) and not nested:
            with_tangents = self._with_tangents(f, tensors)
            detached = [path for path in detached if path not in with_tangents]

        def pullback(upstream: Sequence[Array]) -> list[Array]:
            jnp = self._jax.numpy
            seeds = map(jnp.asarray, upstream, map(jnp.result_type, results.values()))
            with self._shape_errors():
                (gradients,) = backward(OrderedDict(zip(results, seeds, strict=True)))
            return list(gradients)

        return Linearization(results, pullback, detached)

    def _with_tangents(self, f: Forward, tensors: Sequence[Array]) -> list[Keys]:
        """Return the paths of the outputs that have a tangent in forward mode.

        Reverse mode cannot tell `stop_gradient` from a `custom_jvp` rule that returns zeros.
        """
        paths: list[Keys] = []

        def traced(tracers: Sequence[Array]) -> None:
            paths.extend(path for path, y in f(tracers).items() if type(y) is type(tracers[0]))

        def forward_mode(primals: Sequence[Array]) -> object:
            return self._jax.jvp(traced, [primals], [primals])

        with suppress(Exception):  # a `custom_vjp` allows forward mode only on abstract values
            self._jax.eval_shape(forward_mode, list(tensors))
            return paths
        with suppress(Exception):  # f needs concrete values
            forward_mode(list(tensors))
        return paths

    def _shape_errors(self) -> AbstractContextManager[object]:
        if self.own_dtype:
            return shape_errors("Custom VJP bwd rule")
        # A wrong dtype gives the same message. It must propagate, to retry in f's own dtype.
        return nullcontext()

    def jvp(self, f: Forward, tensors: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        try:
            _, products = self._jax.jvp(_ordered(f), [list(tensors)], [list(tangents)])
        except (TypeError, NotImplementedError) as error:
            if "custom_vjp" not in str(error):
                raise
            raise no_forward_mode(error) from error
        return list(products.values())

    def rounding(self, f: Forward, tensors: Sequence[Array]) -> Rounding:
        try:
            program = str(self._jax.make_jaxpr(_ordered(f))(list(tensors)))
        except Exception:  # f needs concrete values
            return Rounding()
        dtypes = [name for short, name in _NARROW_DTYPES.items() if f":{short}" in program]
        epsilon = max(map(epsilon_of, ["float64", *dtypes]))
        return Rounding(epsilon, not any(name in program for name in _HIDING_CASTS))

    def refuse_ignored(self, f: Forward, inputs: Leaves, paths: Collection[Keys]) -> None:
        tensors = [self.substitute(widened(leaf), leaf) for leaf in inputs.values()]
        try:
            with self._jax.disable_jit():  # or the constants would hide in inner programs
                program = self._jax.make_jaxpr(_ordered(f))(tensors)
        except Exception:  # f needs concrete values
            return
        used = {id(variable) for equation in program.eqns for variable in equation.invars}
        for (path, leaf), variable in zip(inputs.items(), program.jaxpr.invars, strict=True):
            closed_over = any(constant is leaf for constant in program.consts)
            if path in paths and closed_over and id(variable) not in used:
                raise ValueError(
                    f"f ignores its argument for {describe_input(path)} and reads the original "
                    "array through a closure, so there is nothing to check; use the argument"
                )


def _ordered(f: Forward) -> Forward:
    """Make `f` return an `OrderedDict`, since JAX would sort the keys of a plain dict."""
    return lambda tensors: OrderedDict(f(tensors))
