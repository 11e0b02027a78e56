"""Holding a stored tree against `like`, before any array is read.

The result is a recipe for the loaded tree: a `Branch` for each container to build, a `Request`
for each array to read, and any other value as itself.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._arrays.conversion import Array, array_kind
from .._arrays.sharding import is_dtensor
from .._arrays.ties import tie_key
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import Branch, split_container, split_resizable
from .._trees.live import (
    SEED_SEQUENCE,
    is_generator,
    is_live,
    is_module,
    is_stateful_container,
)
from .._trees.pairs import ABSENT, pair_children, pair_leaves
from .._trees.plain import Window
from .._trees.walk import format_path
from . import misfits, optimizers, torch_objects
from .converters import NUMPY, TENSORS, Converter
from .handles import ArrayHandle
from .live_containers import as_live_object, live_objects_in
from .names import Name, enum_of, value_of, with_stored_keys
from .sparse import SparseParts, join_sparse

Recipe = Any

_SIMPLE = frozenset({type(None), bool, int, float, str})


@dataclass(eq=False)
class Request:
    """An array to read, and what to make of it.

    Attributes:
        handle: The stored array.
        path: Where it is in the tree.
        like: Its leaf in `like`, or None.
        converter: Makes the array.
        cast: Whether it gets the dtype of `like`.
        exact: Whether it gets the order in memory that it had, such as channels last.
        target: The parameter or buffer of a live module that it ends up in, if any.
        value: The array, once it is read.
    """

    handle: ArrayHandle
    path: KeyPath
    like: Any
    converter: Converter
    cast: bool
    exact: bool
    target: Array | None = None
    value: Any = None


@dataclass(frozen=True)
class _Rules:
    """How a part of the tree is matched.

    Attributes:
        converter: Makes its arrays.
        cast: Whether they get the dtypes of `like`.
        strict: Whether paths and shapes must agree. Otherwise `like` only lends what fits.
        live: Whether it is an object's state, whose arrays must stay the kind that it uses.
        resumes: Whether a run goes on with it although it is no such state.
    """

    converter: Converter
    cast: bool
    strict: bool
    live: bool = False
    resumes: bool = False

    @property
    def exact(self) -> bool:
        """Whether arrays keep their order and deques their bound; else they are plain data."""
        return self.live or self.resumes


class Matcher:
    """Makes a recipe, and notes on the way what has to be read and restored.

    Attributes:
        faults: What does not fit, each with its path.
        requests: The arrays to read.
        live_objects: The path of each live object, the object, and the recipe for its state.
    """

    def __init__(self, converter: Converter, cast: bool, is_resume: bool) -> None:
        self.faults: list[str] = []
        self.requests: list[Request] = []
        self.live_objects: list[tuple[KeyPath, Any, Recipe]] = []
        self._converter = converter
        self._cast = cast
        self._is_resume = is_resume
        self._like: Tree = None
        self._inner_optimizers = optimizers.InnerOptimizers()
        self._restored_last: list[tuple[KeyPath, Any, Recipe]] = []

    def match(self, stored: Tree, like: Tree, path: KeyPath) -> Recipe:
        """Return the recipe for the stored tree at `path`. `like` may be None."""
        self._like = like
        if like is None:
            return self._node(stored, ABSENT, path, _Rules(self._converter, False, strict=False))
        rules = _Rules(self._converter, self._cast, strict=True, resumes=self._is_resume)
        recipe = self._node(stored, like, path, rules)
        self.live_objects += self._restored_last
        return recipe

    def _node(self, stored: Tree, like: Tree, path: KeyPath, rules: _Rules) -> Recipe:
        if rules.strict and (stored is ABSENT or like is ABSENT):
            self._one_sided(stored, like, path)
            return None
        # The two commonest pairs come first, since a tree can hold many thousands of them.
        if type(stored) in _SIMPLE and (like is ABSENT or type(like) in _SIMPLE):
            return stored
        if isinstance(stored, ArrayHandle) and stored.kind == "array" and array_kind(like):
            if torch_objects.is_parameter(like) and id(like) in self._optimized_ids:
                return self._parameter(stored, like, path)
            if rules.strict:
                self._note(path, misfits.shape_fault(misfits.shape_as_like(stored, like), like))
            return self._array(stored, like, path, rules)
        live = self._live_object(stored, like, path)
        if live is not None:
            self.live_objects.append((path, live, self._state(stored, live, path)))
            return like
        inner = self._inner_optimizers.behind(like, stored)
        if inner is not None:
            return self._optimizer_state(stored, *inner, path)
        enum = enum_of(like)
        if enum is not None and isinstance(stored, set | frozenset):
            return _apply(lambda values: type(values)(map(enum, values)), stored, path)
        if isinstance(like, bytearray) and misfits.holds_bytes(stored):
            return _apply(bytearray, self._node(stored, b"", path, rules), path)
        if isinstance(like, Enum):
            value = self._node(stored, like.value, path, replace(rules, strict=False))
            return _apply(partial(_enum_member, like), value, path)
        if isinstance(stored, SparseParts):
            makes_tensors = rules.converter.framework == "torch"
            if array_kind(like) == "torch" or (like is ABSENT and makes_tensors):
                return self._sparse(stored, like, path, rules)
            if isinstance(like, dict) or not rules.strict:
                stored = dict(stored)

        stored_branch, like_branch = split_container(stored), split_container(like)
        if rules.strict and (stored_branch is None or like_branch is None):
            fault = misfits.leaf_fault(stored, like)
            if fault is not None:
                self._note(path, fault)
                return None
        if stored_branch is not None:
            return self._container(stored, stored_branch, like, like_branch, path, rules)
        if isinstance(stored, ArrayHandle):
            return self._array(stored, like, path, rules)
        if isinstance(stored, Name):
            return value_of(stored, like, rules.converter.framework)
        return stored

    def _live_object(self, stored: Tree, like: Tree, path: KeyPath) -> Any:
        """Return what takes the stored state if `like` is to be restored in place, else None."""
        if like is ABSENT:
            return None
        if is_stateful_container(like):
            return as_live_object(stored, like, path, bool(self._live_in_like))
        if optimizers.is_zero(like) and optimizers.ZeroShard.is_state(stored):
            return optimizers.ZeroShard(like)
        if is_live(like):
            return like
        return None

    @cached_property
    def _live_in_like(self) -> list[Any]:
        return list(live_objects_in(self._like))

    @cached_property
    def _optimized_ids(self) -> set[int]:
        found = filter(optimizers.is_optimizer, self._live_in_like)
        return {id(tensor) for each in found for tensor in optimizers.parameters_of(each)}

    def _parameter(self, handle: ArrayHandle, like: Array, path: KeyPath) -> Recipe:
        """Have a tensor filled in place, since a live optimizer would go on with the old one."""
        self._note(path, misfits.shape_fault(handle.spec.shape, like))
        rules = _Rules(self._tensor_converter(), cast=False, strict=True, live=True)
        request = self._array(handle, like, path, rules)
        request.target = like
        self.live_objects.append((path, torch_objects.BareParameter(like), request))
        return like

    def _container(
        self,
        stored: Tree,
        stored_branch: Branch,
        like: Tree,
        like_branch: Branch | None,
        path: KeyPath,
        rules: _Rules,
    ) -> Recipe:
        if optimizers.is_optimizer_state(stored):  # which the caller will pass on
            rules = replace(rules, resumes=True)
        if like_branch is None:
            like_branch = Branch((), (), list)
        if rules.strict:
            like_branch = with_stored_keys(like_branch)
            self._note(path, misfits.growth_fault(stored_branch, like_branch))
        result = like_branch
        if not rules.strict:
            result = _loose_container(stored, stored_branch, like, like_branch, rules.exact)
        recipes = {}
        for key, child, like_child in pair_children(stored_branch, like_branch):
            if rules.strict or child is not ABSENT:
                recipes[key] = self._node(child, like_child, (*path, key), rules)
        children = [recipes[key] for key in result.keys]
        return Branch(result.keys, children, partial(_rebuild, result, stored))

    def _array(self, handle: ArrayHandle, like: Any, path: KeyPath, rules: _Rules) -> Request:
        converter = rules.converter
        if rules.live:
            converter = self._converter_for_state(handle, like, converter)
            if is_dtensor(like) and converter is TENSORS:
                self._note(path, "is a DTensor in `like`, which needs utilspace.torch's functions")
        if not rules.strict:
            if like is ABSENT or not misfits.has_shape(like):
                like = None
            elif is_dtensor(like):
                self._note(path, misfits.shape_fault(handle.spec.shape, like))
            elif array_kind(like) != "torch" and misfits.shape_as_like(handle, like) != like.shape:
                like = None  # its sharding is for another shape
        request = Request(handle, path, like, converter, rules.cast, rules.exact)
        self.requests.append(request)
        return request

    def _converter_for_state(self, handle: ArrayHandle, like: Any, default: Converter) -> Converter:
        if array_kind(like) == "torch":
            return self._tensor_converter()
        if isinstance(like, np.ndarray) or (handle.kind == "ndarray" and not array_kind(like)):
            return NUMPY
        return default

    def _tensor_converter(self) -> Converter:
        if self._converter.framework == "torch":
            return self._converter
        return TENSORS

    def _sparse(self, parts: SparseParts, like: Any, path: KeyPath, rules: _Rules) -> Recipe:
        if rules.strict:
            self._note(path, misfits.shape_fault(parts["shape"], like))
        recipe = self._node(dict(parts), ABSENT, path, _Rules(TENSORS, cast=False, strict=False))
        return _apply(partial(join_sparse, like=like, cast=rules.cast), recipe, path)

    def _state(self, stored: Tree, live: Any, path: KeyPath) -> Recipe:
        """Return the recipe for what a live object is given."""
        # An object's state may grow as it runs, so only the object can judge what fits.
        rules = _Rules(self._converter, self._cast, strict=False, live=True)
        if optimizers.is_optimizer(live):
            rules = self._optimizer_rules()
            if optimizers.is_optimizer_state(stored):
                faults = optimizers.optimizer_faults(stored, live)
                for fault in faults:
                    self._note(path, fault)
                if faults:
                    return None
                template = optimizers.optimizer_template(stored, live, {})
                return self._optimizer_state(stored, live, template, path)
            if optimizers.has_standard_state(live):
                self._note(path, misfits.kind_fault(stored, live))
                return None
        state = self._inner_optimizers.state_of(live, stored)
        if is_module(live) and isinstance(state, Mapping):
            return self._module_state(stored, live, state, path)
        if is_generator(live):
            rules = replace(rules, cast=False, strict=True)
            self._note(path, misfits.algorithm_fault(stored, state))
            if isinstance(state, dict) and isinstance(stored, dict):  # only one may have spawned
                state.pop(SEED_SEQUENCE, None)
                if SEED_SEQUENCE in stored:
                    state[SEED_SEQUENCE] = stored[SEED_SEQUENCE]
        elif isinstance(state, Mapping) and not isinstance(stored, Mapping):
            self._note(path, misfits.kind_fault(stored, live))
            return None
        return self._node(stored, state, path, rules)

    def _optimizer_rules(self) -> _Rules:
        return _Rules(self._tensor_converter(), cast=False, strict=False, live=True)

    def _optimizer_state(self, stored: Tree, optimizer: Any, like: Tree, path: KeyPath) -> Recipe:
        recipe = self._node(stored, like, path, self._optimizer_rules())
        self._restored_last.append((path, optimizers.Corrections(stored, optimizer), recipe))
        return recipe

    def _module_state(
        self, stored: Tree, module: Any, state: Mapping[Any, Tree], path: KeyPath
    ) -> Recipe:
        if not isinstance(stored, Mapping):
            self._note(path, misfits.kind_fault(stored, module))
            return None
        stored = torch_objects.with_keys_of(state, stored)
        entries = torch_objects.with_tied_entries(stored, state)
        own_tensors = torch_objects.own_tensors(module)
        strict = _Rules(self._tensor_converter(), cast=False, strict=True, live=True)
        loose = replace(strict, strict=False)
        recipes = []
        for key in dict(state) | entries:
            entry, like, entry_path = entries.get(key, ABSENT), state.get(key, ABSENT), (*path, key)
            target = own_tensors.get(tie_key(like))
            if entry is ABSENT or like is ABSENT or target is not None:
                recipe = self._node(entry, like, entry_path, strict)
            elif torch_objects.is_uninitialised(like):
                recipe = self._node(entry, ABSENT, entry_path, loose)
            else:
                recipe = self._node(entry, like, entry_path, loose)
            if target is not None and isinstance(recipe, Request):
                recipe.target = target
            is_meta = array_kind(like) == "torch" and like.is_meta
            if is_meta and (target is None or is_dtensor(target)):
                self._note(entry_path, "is on the meta device; call `to_empty` on the model")
            recipes.append(recipe)
        return Branch(list(state), recipes, partial(_state_dict, list(state), stored))

    def _one_sided(self, stored: Tree, like: Tree, path: KeyPath) -> None:
        for inner_path, leaf, _ in pair_leaves(stored, like):
            if leaf is ABSENT:
                self._note((*path, *inner_path), "is missing from the file")
            else:
                self._note((*path, *inner_path), "is in the file but not in `like`")

    def _note(self, path: KeyPath, fault: str | None) -> None:
        """Record a fault, if there is one."""
        if fault is not None:
            self.faults.append(f"{format_path(path)} {fault}")


def build(recipe: Recipe) -> Tree:
    """Follow a recipe whose requests have their values."""
    if isinstance(recipe, Branch):
        return recipe.rebuild([build(child) for child in recipe.children])
    if isinstance(recipe, Request):
        return recipe.value
    return recipe


def _loose_container(
    stored: Tree, branch: Branch, like: Tree, like_branch: Branch, exact: bool
) -> Branch:
    """Return the container for the stored children: of the type of `like`, if that can be."""
    if isinstance(stored, Window):
        if exact and split_container(like) is None:
            return Branch(branch.keys, branch.children, partial(deque, maxlen=stored.maxlen))
        stored, branch = list(stored), Branch(branch.keys, branch.children, list)
    if like is ABSENT or type(like) in (dict, list, tuple) or split_container(like) is None:
        return branch
    resized = split_resizable(like, stored)
    if resized is not None:
        return resized
    if set(branch.keys) == set(like_branch.keys):
        return like_branch
    return branch


def _rebuild(branch: Branch, stored: Tree, children: list[Tree]) -> Tree:
    new = branch.rebuild(children)
    if isinstance(stored, dict) and hasattr(stored, "_metadata") and hasattr(new, "_metadata"):
        new._metadata = stored._metadata  # the versions of the modules that were saved
    return new


def _state_dict(keys: list[str], stored: Tree, values: list[Tree]) -> Tree:
    state = OrderedDict(zip(keys, values, strict=True))
    if hasattr(stored, "_metadata"):
        vars(state)["_metadata"] = stored._metadata
    return state


def _apply(function: Callable[[Any], Any], recipe: Recipe, path: KeyPath) -> Recipe:
    """Return the recipe for a function's result on that of another recipe."""

    def call(children: list[Any]) -> Any:
        try:
            return function(children[0])
        except ValueError as error:
            raise ValueError(f"cannot load {format_path(path)}: {error}") from None

    return Branch([None], [recipe], call)


def _enum_member(like: Enum, value: object) -> Enum | None:
    if value is None and all(member.value is not None for member in type(like)):
        return None  # an option that was unset
    return type(like)(value)
