"""The inputs of `check_gradients`: which leaves are checked, and how `f` is called with others."""

import operator
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from types import FunctionType, ModuleType

from utilspace.core.backend import array_kind, leaves_with_paths, map_leaves

from .._types import Array, Keys, Kind, Leaves, Tree
from .adapters.base import Adapter
from .adapters.torch_modules import ModuleState, is_module, named_parameters
from .handwritten_vjp import call_vjp, gradients_by_path
from .leaves import ParameterName, is_float, is_foreign_data, output_leaves, require_checkable
from .random_states import RandomStates


class InputTrees:
    """Sorts the leaves of the inputs into those that are checked and the constants.

    Attributes:
        trees: The inputs as they were passed.
        expanded: The same, with the dict of its parameters in place of each torch module.
        wrt: The positions of the inputs to check.
        kind: Their framework, or None for plain arrays.
        checked: The leaves to vary.
        slots: Which of them each path stands for. Tied parameters share one.
        constants: The other floats.
        unchecked: The paths of those floats that `wrt` does not exclude.
        opaque: The objects that may hold floats, but are no trees.
        foreign: The arrays of libraries without gradients, which reach `f` as they are.
    """

    def __init__(self, trees: tuple[Tree, ...], wrt: Iterable[int] | None) -> None:
        self.trees = trees
        self.modules: list[Tree] = []
        self.expanded = map_leaves(self._expand, trees, is_leaf=is_module)
        self.wrt = _positions(wrt, len(trees))
        self.opaque: Leaves = {}
        self.foreign: Leaves = {}
        floats = {}
        for path, leaf in leaves_with_paths(self.expanded):
            if is_float(leaf):
                floats[path] = leaf
            elif path[0] in self.wrt:
                self._sort_other(path, leaf)
        self.kind = _framework(floats, self.wrt)

        self.checked: Leaves = {}
        self.slots: dict[Keys, int] = {}
        self.constants: Leaves = {}
        parameters = {id(leaf) for path, leaf in floats.items() if _is_parameter(path)}
        slot_of: dict[object, int] = {}
        for path, leaf in floats.items():
            if path[0] not in self.wrt or not self._can_vary(path, leaf):
                self.constants[path] = leaf
                continue
            require_checkable(leaf, path)
            # Parameters and syna's tensors are varied in place, so a repeated one is one input.
            identity = id(leaf) if array_kind(leaf) == "syna" or id(leaf) in parameters else path
            if identity not in slot_of:
                slot_of[identity] = len(self.checked)
                self.checked[path] = leaf
            self.slots[path] = slot_of[identity]
        self.unchecked = [path for path in [*self.constants, *self.foreign] if path[0] in self.wrt]
        self._require_something_to_check(named=wrt is not None)

    def _expand(self, leaf: Tree) -> Tree:
        if not is_module(leaf):
            return leaf
        self.modules.append(leaf)
        return named_parameters(leaf)

    def _sort_other(self, path: Keys, leaf: object) -> None:
        if is_foreign_data(leaf):
            self.foreign[path] = leaf
            return
        require_checkable(leaf, path)
        if _is_opaque(leaf):
            self.opaque[path] = leaf

    def _can_vary(self, path: Keys, leaf: Array) -> bool:
        if _is_parameter(path):
            return bool(leaf.requires_grad)
        kind = array_kind(leaf)
        return self.kind in (None, kind) or (self.kind, kind) == ("jax", "numpy")

    def _require_something_to_check(self, named: bool) -> None:
        empty = set(self.wrt) - {path[0] for path in self.slots}
        for path, leaf in self.foreign.items():
            if not self.checked or (named and path[0] in empty):
                require_checkable(leaf, path)
        if named and empty:
            raise ValueError(
                f"expected floats of the framework in input {min(empty)}, which wrt names, found "
                "none; integers, frozen parameters and numbers beside tensors have no gradient"
            )
        if not self.checked:
            found = ", ".join(type(tree).__name__ for tree in self.trees)
            raise ValueError(
                f"expected floats among the inputs, found none in ({found}); "
                "integers and frozen parameters have no gradient"
            )


class TreeCaller:
    """Calls a function with other tensors in place of the checked leaves.

    Each call finds the same random numbers, constants and state of modules. Leaving the `with`
    block gives the modules their own tensors back.
    """

    def __init__(
        self, f: Callable[..., Tree], inputs: InputTrees, adapter: Adapter, states: RandomStates
    ) -> None:
        self._f, self._inputs, self._adapter, self._states = f, inputs, adapter, states
        self._modules = [ModuleState(module) for module in inputs.modules]
        self._paths = [path for path, _ in leaves_with_paths(inputs.expanded)]
        self._result: Tree = None
        self._constants = {path: adapter.constant(x) for path, x in inputs.constants.items()}

    def __enter__(self) -> "TreeCaller":
        return self

    def __exit__(self, *exception: object) -> None:
        for module in self._modules:
            module.reset()

    def call(self, tensors: Sequence[Array]) -> Leaves:
        """Return the floats in the function's result."""
        arguments = self._arguments(tensors)
        self._states.rewind()
        self._result = self._f(*arguments)
        outputs = output_leaves(self._result)
        if not outputs:
            raise ValueError(f"expected floats in the result of f, found {self._result!r:.80}")
        return outputs

    def backward(
        self, vjp: Callable[..., Tree], tensors: Sequence[Array], upstream: Sequence[Array]
    ) -> list[Array]:
        """Return the gradient that a hand-written backward pass gives each checked leaf.

        The generators are not rewound, so that a `vjp` that draws its dropout mask again fails.
        """
        seeds = iter(upstream)

        def seed_for(output: Array) -> Array:
            return next(seeds) if is_float(output) else None

        inputs = self._inputs
        arguments = self._arguments(tensors, reset_modules=False)
        gradients = call_vjp(vjp, arguments, map_leaves(seed_for, self._result))
        found = gradients_by_path(gradients, inputs.expanded, inputs.wrt, inputs.slots)
        return [found.get(path) for path in inputs.checked]

    def _arguments(self, tensors: Sequence[Array], reset_modules: bool = True) -> Tree:
        stand_ins = [self._adapter.argument(tensor) for tensor in tensors]
        if reset_modules:
            self._fill_modules(stand_ins)
        paths = (path for path in self._paths if not _is_parameter(path))

        def replace(leaf: Array) -> Array:
            if is_module(leaf):
                return leaf
            path = next(paths)
            if path in self._inputs.slots:
                return stand_ins[self._inputs.slots[path]]
            if path in self._constants:
                return self._adapter.constant(self._constants[path])  # a copy: f may overwrite it
            return leaf

        return map_leaves(replace, self._inputs.trees, is_leaf=is_module)

    def _fill_modules(self, stand_ins: Sequence[Array]) -> None:
        replacements = dict(zip(map(id, self._inputs.checked.values()), stand_ins, strict=True))

        def replace(tensor: Array) -> Array:
            if id(tensor) not in replacements:  # a buffer or a frozen parameter, perhaps shared
                replacements[id(tensor)] = self._adapter.constant(tensor)
            return replacements[id(tensor)]

        for module in self._modules:
            module.reset(replace)


def _is_opaque(leaf: object) -> bool:
    if array_kind(leaf) or isinstance(leaf, type | ModuleType | FunctionType | Enum):
        return False
    return hasattr(leaf, "__dict__") and not hasattr(leaf, "__wrapped__")


def _is_parameter(path: Keys) -> bool:
    return isinstance(path[-1], ParameterName)


def _positions(wrt: Iterable[int] | None, count: int) -> list[int]:
    if wrt is None:
        return list(range(count))
    if not isinstance(wrt, Iterable):
        raise TypeError(f"expected a list of positions as wrt, such as [0], found {wrt!r}")
    given = list(wrt)
    if not all(hasattr(i, "__index__") and not isinstance(i, bool) for i in given):
        raise TypeError(f"expected a list of positions as wrt, such as [0], found {given!r}")
    positions = [operator.index(i) for i in given]
    if not positions or not all(-count <= i < count for i in positions):
        raise ValueError(f"expected positions of the {count} inputs as wrt, found {positions}")
    return list(dict.fromkeys(i % count for i in positions))


def _framework(floats: Leaves, wrt: Sequence[int]) -> Kind | None:
    kinds = {array_kind(leaf) for path, leaf in floats.items() if path[0] in wrt}
    frameworks = sorted(kind for kind in kinds if kind and kind != "numpy")
    if len(frameworks) > 1:
        raise TypeError(f"expected inputs of one framework, found {' and '.join(frameworks)}")
    if frameworks:
        return frameworks[0]
    if "numpy" in kinds and "jax" in map(array_kind, floats.values()):
        return "jax"  # JAX functions take NumPy arrays
    return None
