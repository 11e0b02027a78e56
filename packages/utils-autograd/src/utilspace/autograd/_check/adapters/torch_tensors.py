"""The adapter for torch."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from numpy.typing import NDArray

from utilspace.core.backend import array_kind

from ..._types import Array, Leaves
from ..leaves import describe_input, dtype_name, epsilon_of, is_dense, is_float
from .base import (
    Adapter,
    BackwardPassError,
    Forward,
    Linearization,
    Rounding,
    no_forward_mode,
    shape_errors,
    widened,
)
from .strides import torch_like
from .torch_closures import CLOSURE_REMEDY, graph_edges, read_through_closure, restored

_ROUNDING_OPERATIONS = {"round", "floor", "ceil", "trunc"}
_LEAVING_TORCH = {"numpy", "__array__", "tolist", "item", "data_ptr"}


class TorchAdapter(Adapter):
    """torch tensors, through `torch.autograd.grad`, which writes to no `.grad`."""

    def __init__(self, own_dtype: bool = False) -> None:
        super().__init__(own_dtype)
        self._torch = sys.modules["torch"]
        self._cleanup = ExitStack()
        self._varied_in_place: dict[int, Array] = {}

    @contextmanager
    def session(self, leaves: Sequence[Array]) -> Iterator[None]:
        with self._torch.inference_mode(False), self._torch.enable_grad(), self._cleanup:
            yield

    def prepare(self, f: Forward, inputs: Leaves) -> None:
        """Vary in place, as `gradcheck` does, the inputs that `f` reads through a closure."""
        values = [(widened(leaf), leaf) for leaf in inputs.values()]
        found = read_through_closure(f, inputs, [self.substitute(*pair) for pair in values])
        for path, leaf in found.items():
            subject = f"f reads {describe_input(path)} through a closure"
            if leaf.dtype != self._dtype(leaf):  # the check then starts anew, in its own precision
                raise TypeError(f"{subject}, as {dtype_name(leaf)}")
            if sum(other is leaf for other in inputs.values()) > 1:
                raise ValueError(f"{subject}, so it must be passed once; {CLOSURE_REMEDY}")
            self._varied_in_place[id(leaf)] = leaf.detach()
            self._cleanup.enter_context(restored(leaf))

    def new(self, values: NDArray[Any], like: Array) -> Array:
        tensor = self._torch.as_tensor(values)
        return tensor.to(like.device, self._dtype(like)) if array_kind(like) == "torch" else tensor

    def substitute(self, values: NDArray[Any], leaf: Array) -> Array:
        original = self._varied_in_place.get(id(leaf))
        if original is not None:
            leaf.data = torch_like(self.new(values, original), original)
            return leaf.requires_grad_()
        tensor = self.new(values, leaf)
        if array_kind(leaf) == "torch" and is_dense(leaf):  # an upstream gradient need not be
            tensor = torch_like(tensor, leaf)
        return tensor.requires_grad_()

    def argument(self, tensor: Array) -> Array:
        copy = tensor.clone()  # a leaf refuses in-place changes
        if copy.stride() != tensor.stride() or tensor.storage_offset() or tensor.is_conj():
            copy.data = torch_like(copy.data, tensor)  # `clone` keeps none of these
        return copy

    def constant(self, leaf: Array) -> Array:
        if array_kind(leaf) != "torch":
            return leaf
        dtype = self._dtype(leaf) if is_float(leaf) else leaf.dtype
        copy = leaf.detach().to(dtype, copy=True)
        if type(copy) is self._torch.Tensor and is_dense(leaf) and is_float(leaf):
            return torch_like(copy, leaf)
        return copy

    def with_gaps(self, tensor: Array) -> Array:
        return self._torch.stack([tensor, self._torch.zeros_like(tensor)], -1)[..., 0]

    def linearize(
        self, f: Forward, tensors: Sequence[Array], *, nested: bool = False
    ) -> Linearization:
        results = f(tensors)
        detached = [path for path, y in results.items() if not getattr(y, "requires_grad", False)]

        def pullback(upstream: Sequence[Array]) -> list[Array]:
            seeds = dict(zip(results, upstream, strict=True))
            for path in detached:
                del seeds[path]
            if not seeds:
                return [None] * len(tensors)
            before = [seed.detach().clone() for seed in seeds.values()]
            with shape_errors("returned an invalid gradient"):
                gradients = self._torch.autograd.grad(
                    [results[path] for path in seeds],
                    tensors,
                    list(seeds.values()),
                    retain_graph=True,  # part of it may be the caller's
                    create_graph=nested,
                    allow_unused=True,
                )
            if not all(map(self._torch.equal, before, seeds.values())):
                raise BackwardPassError(
                    "the backward pass overwrites its upstream gradient, "
                    "which torch shares with other operations"
                )
            return list(gradients)

        return Linearization(results, pullback, detached)

    def jvp(self, f: Forward, tensors: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        if self._varied_in_place:
            raise ValueError(f"forward=True cannot reach an input in a closure; {CLOSURE_REMEDY}")
        forward_ad = self._torch.autograd.forward_ad
        with forward_ad.dual_level():
            duals = []
            for tensor, tangent in zip(tensors, tangents, strict=True):
                # torch gives a tangent its primal's strides, which fails if elements overlap.
                if torch_like(tangent, tensor).stride() != tensor.stride():
                    tensor = tensor.contiguous()
                # torch warns of its own use of `jit.script`, in a category that varies by release.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "`torch.jit.script`")
                    duals.append(forward_ad.make_dual(tensor, tangent))
            try:
                results = f(duals)
            except NotImplementedError as error:
                raise no_forward_mode(error) from error
            return [
                forward_ad.unpack_dual(y).tangent if array_kind(y) == "torch" else None
                for y in results.values()
            ]

    def rounding(self, f: Forward, tensors: Sequence[Array]) -> Rounding:
        dtypes, operations = {"float64"}, set()

        class Watcher(self._torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(
                self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = func(*args, **(kwargs or {}))
                operations.add(getattr(func, "__name__", ""))
                dtypes.add(dtype_name(result))
                return result

        try:
            with self._uncompiled(), Watcher():
                results = f(tensors)
        except Exception:  # compiled code may not run under it
            return Rounding()
        custom = self._torch.autograd.function.BackwardCFunction
        hides_code = bool(operations & _LEAVING_TORCH) or any(
            isinstance(node, custom) for node, _ in graph_edges(results.values())
        )
        rounds = bool(operations & _ROUNDING_OPERATIONS)
        return Rounding(max(map(epsilon_of, dtypes)), rounds or not hides_code)

    def _uncompiled(self) -> AbstractContextManager[object]:
        """Keep `torch.compile` from compiling anew for a watcher. torch 2.6 added the switch."""
        if "torch._dynamo" in sys.modules and hasattr(self._torch.compiler, "set_stance"):
            switch: AbstractContextManager[object] = self._torch.compiler.set_stance("force_eager")
            return switch
        return nullcontext()

    def _dtype(self, like: Array) -> Any:
        if self.own_dtype and is_float(like):
            return like.dtype
        return self._torch.complex128 if like.is_complex() else self._torch.float64
