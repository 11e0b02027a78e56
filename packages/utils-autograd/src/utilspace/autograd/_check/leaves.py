"""What kind of numbers a leaf holds, and whether the checks can take it."""

import sys
from collections.abc import Sized

import numpy as np

from utilspace.core.backend import array_kind, format_path, leaves_with_paths

from .._types import Array, Keys, Leaves, Tree
from .engine.step_sizes import EPSILON

# Machine epsilons, by a substring of the dtype's name. The first match counts.
_EPSILONS = {
    "float64": EPSILON,
    "bfloat16": 2.0**-7,
    "float16": 2.0**-10,
    "complex32": 2.0**-10,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "e4m3": 2.0**-3,
    "float8": 2.0**-2,
}
FLOAT32_EPSILON = _EPSILONS["float32"]


class ParameterName(str):
    """The last key of the path to a module's parameter. Reports write it as torch does."""


def dtype_name(leaf: Array) -> str:
    """Name the dtype of an array, a tensor or a Python number. Anything else gives ""."""
    kind = array_kind(leaf)
    if kind == "syna":
        dtype = leaf.data.dtype
    elif kind is not None:
        dtype = leaf.dtype
    elif isinstance(leaf, float | complex):
        dtype = np.dtype(type(leaf))
    else:
        return ""
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def is_float(leaf: Array) -> bool:
    """Tell whether a leaf holds floating-point numbers, real or complex."""
    name = dtype_name(leaf)
    return "float" in name or "complex" in name or "longdouble" in name


def is_complex(leaf: Array) -> bool:
    """Tell whether a leaf holds complex numbers."""
    name = dtype_name(leaf)
    return "complex" in name or name == "clongdouble"


def epsilon_of(dtype: str) -> float:
    """Return the machine epsilon of a dtype, by its name; at least that of float64."""
    return next((epsilon for part, epsilon in _EPSILONS.items() if part in dtype), EPSILON)


def float_leaves(tree: Tree) -> Leaves:
    """Return the leaves of a tree that can have a gradient."""
    if is_float(tree):
        return {(): tree}
    return {path: leaf for path, leaf in leaves_with_paths(tree) if is_float(leaf)}


def output_leaves(result: Tree) -> Leaves:
    """Return the floats in a function's result. Raise for a tensor of an unknown type."""
    if is_float(result):
        return {(): result}
    for _, leaf in leaves_with_paths(result):
        if is_unknown_tensor(leaf):
            raise TypeError(f"expected f to return {_KNOWN}, found {_type_name(leaf)}")
    return float_leaves(result)


def describe_path(path: Keys) -> str:
    """Write a path within one input, as a report shows it."""
    if not path or not isinstance(path[-1], ParameterName):
        return format_path(path)
    return str(path[0]) if len(path) == 1 else f"{format_path(path[:-1])}.{path[-1]}"


def describe_input(path: Keys) -> str:
    """Name a leaf of the inputs in a sentence."""
    if len(path) == 1:
        return f"input {path[0]}"
    return f"{describe_path(path[1:])} of input {path[0]}"


def require_checkable(leaf: object, path: Keys) -> None:
    """Refuse an input that would go unchecked, or be checked as something that it is not."""
    if is_unknown_tensor(leaf) or (is_float(leaf) and _redefines_operations(leaf)):
        raise TypeError(
            f"expected {_KNOWN} as {describe_input(path)}, found {_type_name(leaf)}; pass its "
            "values as a plain array and wrap them inside f, or leave it out of wrt"
        )
    if array_kind(leaf) == "torch" and is_float(leaf) and not is_dense(leaf):
        raise TypeError(
            f"expected a dense tensor as {describe_input(path)}, found a sparse, nested or opaque "
            "one; pass its values and build the tensor from them inside f, or leave it out of wrt"
        )


def is_foreign_data(leaf: object) -> bool:
    """Tell an array of a library without gradients, such as SciPy or pandas, from a tensor."""
    if not is_unknown_tensor(leaf):
        return False
    if any(hasattr(leaf, name) for name in ("grad", "backward", "requires_grad", "trainable")):
        return False
    return hasattr(leaf, "__array__") or hasattr(leaf, "toarray")


def is_dense(tensor: Array) -> bool:
    """Tell whether a torch tensor is an ordinary block of memory with strides."""
    return tensor.layout == sys.modules["torch"].strided and not tensor.is_nested


_KNOWN = "a NumPy, torch, JAX or syna-style array"


def is_unknown_tensor(leaf: object) -> bool:
    """Tell whether a leaf looks like an array of floats, but is of no kind that we know."""
    if array_kind(leaf) is not None or isinstance(leaf, type):
        return False
    if type(leaf).__name__ == "ShapeDtypeStruct":  # JAX's description of an array holds no values
        return False
    if hasattr(leaf, "backward") and hasattr(leaf, "grad"):
        return True
    if not (isinstance(getattr(leaf, "shape", None), Sized) and hasattr(leaf, "dtype")):
        return False
    dtype = str(leaf.dtype).lower()
    return "int" not in dtype and "bool" not in dtype


def _redefines_operations(leaf: Array) -> bool:
    """Tell whether a plain array in place of this subclass would make `f` run other code."""
    own = type(leaf)
    if isinstance(leaf, np.ndarray):
        return any(_overrides(own, hook, np.ndarray) for hook in ("__array_ufunc__", "__mul__"))
    if array_kind(leaf) == "torch":
        torch = sys.modules["torch"]
        hooks = "__torch_function__", "__torch_dispatch__"
        return any(_overrides(own, hook, torch.Tensor, torch.nn.Parameter) for hook in hooks)
    return False


def _overrides(subclass: type, method: str, *bases: type) -> bool:
    owner = next(cls for cls in subclass.__mro__ if method in vars(cls))
    return owner not in bases


def _type_name(leaf: object) -> str:
    return f"{type(leaf).__module__}.{type(leaf).__qualname__}"
