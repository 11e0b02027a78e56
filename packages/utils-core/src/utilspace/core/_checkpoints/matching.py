"""Holding a stored tree against `like`, before any array is read.

The result is a recipe for the loaded tree: a `Branch` for each container to build, a `Request`
for each array to read, and any other value as itself.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any, NamedTuple

from .._frameworks.lookup import adapter, adapter_of, array_kind
from .._frameworks.protocol import Composite, Framework, MisfitError, Restorer
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import Branch, split_container, split_resizable
from .._trees.live import is_live, is_stateful_container, restorer_for
from .._trees.omegaconf import Interpolation
from .._trees.pairs import ABSENT, pair_children, pair_leaves
from .._trees.plain import Window
from .._trees.walk import format_path, leaves_with_paths
from . import misfits
from .handles import ArrayHandle
from .landing import Request
from .live_containers import container_restorer, live_objects_in
from .names import Name, enum_of, value_of, with_stored_keys

Recipe = Any

_SIMPLE = frozenset({type(None), bool, int, float, str})


class Restoration(NamedTuple):
    """A live object, and the recipe for the state that it gets."""

    path: KeyPath
    restorer: Restorer
    recipe: Recipe


@dataclass(frozen=True)
class _Rules:
    """How a part of the tree is matched.

    Attributes:
        framework: Makes its arrays.
        cast: Whether they get the dtypes of `like`.
        strict: Whether paths and shapes must agree. Otherwise `like` is used where it fits.
        exact: Whether arrays keep their order in memory, and deques their bound.
        restorer: That of the live object whose state this is, if any.
    """

    framework: Framework
    cast: bool
    strict: bool
    exact: bool = False
    restorer: Restorer | None = None


class Matcher:
    """Makes a recipe, and notes on the way what has to be read and restored.

    Attributes:
        faults: What does not fit, each with its path.
        requests: The arrays to read.
        restorations: The live objects, in the order in which they are restored.
    """

    def __init__(self, framework: Framework, cast: bool, is_resume: bool) -> None:
        self.faults: list[str] = []
        self.requests: list[Request] = []
        self.restorations: list[Restoration] = []
        self._rules = _Rules(framework, cast, strict=True, exact=is_resume)
        self._like: Tree = None
        self._restored_last: list[Restoration] = []

    def match(self, stored: Tree, like: Tree, path: KeyPath) -> Recipe:
        """Return the recipe for the stored tree at `path`. `like` may be None."""
        self._like = like
        if like is None:
            return self._node(stored, ABSENT, path, _Rules(self._rules.framework, False, False))
        recipe = self._node(stored, like, path, self._rules)
        self.restorations += self._restored_last
        return recipe

    def _node(self, stored: Tree, like: Tree, path: KeyPath, rules: _Rules) -> Recipe:
        if rules.strict and (stored is ABSENT or like is ABSENT):
            self._one_sided(stored, like, path)
            return None
        if isinstance(like, Interpolation):
            like, rules = ABSENT, replace(rules, strict=False)
        # The two commonest pairs come first, since a tree can hold many thousands of them.
        if type(stored) in _SIMPLE and type(like) in _SIMPLE:
            return stored
        if isinstance(stored, ArrayHandle) and stored.kind == "array" and array_kind(like):
            return self._array(stored, like, path, rules)
        if restorer := self._restorer(stored, like, path):
            self.restorations.append(self._state(stored, restorer, path))
            return like
        if rules.restorer and isinstance(like, dict):
            try:
                inner = rules.restorer.inner(stored, like)
            except MisfitError as error:
                self._note(path, str(error))
                return None
            if inner:
                self._restored_last.append(self._state(stored, inner, path))
                return self._restored_last[-1].recipe
        if rules.restorer and rules.restorer.target(like) is not None:
            rules = replace(rules, strict=True)
        enum = enum_of(like)
        if enum is not None and isinstance(stored, set | frozenset):
            return _apply(lambda values: type(values)(map(enum, values)), stored, path)
        if isinstance(like, bytearray) and misfits.holds_bytes(stored):
            return _apply(bytearray, self._node(stored, b"", path, rules), path)
        if isinstance(like, Enum):
            value = self._node(stored, like.value, path, replace(rules, strict=False))
            return _apply(partial(_enum_member, like), value, path)
        if isinstance(stored, Composite):
            if array_kind(like) == "torch" or (like is ABSENT and rules.framework.name == "torch"):
                return self._composite(stored, like, path, rules)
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
        return value_of(stored, like, rules.framework.name) if isinstance(stored, Name) else stored

    def _restorer(self, stored: Tree, like: Tree, path: KeyPath) -> Restorer | None:
        """Return what takes the stored state if `like` is to be restored in place, else None."""
        if is_stateful_container(like):
            return container_restorer(stored, like, path, bool(self._live_in_like))
        return restorer_for(like) if is_live(like) else None

    @cached_property
    def _live_in_like(self) -> list[Any]:
        return list(live_objects_in(self._like))

    @cached_property
    def _held_ids(self) -> set[int]:
        """The arrays that live objects go on using, as an optimizer does its parameters."""
        return {id(array) for live in self._live_in_like for array in restorer_for(live).held()}

    def _container(
        self,
        stored: Tree,
        stored_branch: Branch,
        like: Tree,
        like_branch: Branch | None,
        path: KeyPath,
        rules: _Rules,
    ) -> Recipe:
        if isinstance(stored, dict) and {"state", "param_groups"} <= stored.keys():
            rules = replace(rules, exact=True)  # an optimizer's, which the caller will pass on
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
        target = rules.restorer.target(like) if rules.restorer else None
        if array_kind(like) and id(like) in self._held_ids:
            target = like
        framework, shape = rules.framework, misfits.shape_as_like(handle, like)
        if target is not None or (rules.restorer and array_kind(like) in ("numpy", "torch")):
            framework = adapter_of(like)  # an object needs the kind of array that it has
        elif rules.restorer and handle.kind == "ndarray" and not array_kind(like):
            framework = adapter("numpy")
        if handle.kind == "blob":
            like = None
        elif rules.strict or target is not None:
            self._note(path, misfits.shape_fault(shape, like))
        elif not misfits.has_shape(like):
            like = None
        elif shape != like.shape and array_kind(like) != "torch":
            like = None  # its sharding is for another shape
        elif shape != like.shape and framework.boxes(handle.spec, like):
            self._note(path, misfits.shape_fault(shape, like))
        cast = rules.cast and target is None
        self.requests.append(Request(handle, path, like, framework, cast, rules.exact, target))
        return self.requests[-1]

    def _composite(self, parts: Composite, like: Any, path: KeyPath, rules: _Rules) -> Recipe:
        if rules.strict:
            self._note(path, misfits.shape_fault(parts["shape"], like))
        framework = adapter("torch")
        recipe = self._node(dict(parts), ABSENT, path, _Rules(framework, cast=False, strict=False))
        return _apply(partial(framework.join, like=like, cast=rules.cast), recipe, path)

    def _state(self, stored: Tree, restorer: Restorer, path: KeyPath) -> Restoration:
        """Match a stored state with the template of a live object."""
        try:
            stored, template = restorer.fit(stored, _leaves)
        except MisfitError as error:
            self._note(path, str(error) or misfits.kind_fault(stored, restorer.live))
            return Restoration(path, restorer, None)
        if restorer.strictness == "keys" and isinstance(template, Mapping):
            for key in {**template, **stored}:
                if key not in stored or key not in template:
                    sides = stored.get(key, ABSENT), template.get(key, ABSENT)
                    self._one_sided(*sides, (*path, key))
        framework = adapter(restorer.framework) if restorer.framework else self._rules.framework
        cast = self._rules.cast and restorer.takes_cast
        rules = _Rules(framework, cast, restorer.strictness == "all", True, restorer)
        return Restoration(path, restorer, self._node(stored, template, path, rules))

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
    return recipe.value if isinstance(recipe, Request) else recipe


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
    return like_branch if set(branch.keys) == set(like_branch.keys) else branch


def _rebuild(branch: Branch, stored: Tree, children: list[Tree]) -> Tree:
    new = branch.rebuild(children)
    if isinstance(stored, dict) and hasattr(stored, "_metadata") and hasattr(new, "_metadata"):
        new._metadata = stored._metadata  # the versions of the modules that were saved
    return new


def _leaves(tree: Tree) -> list[Any]:
    return [leaf for _, leaf in leaves_with_paths(tree)]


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
