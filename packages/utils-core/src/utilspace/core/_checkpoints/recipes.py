"""Recipes: how a tree will be made once its arrays are read.

A recipe is a `Step`, a `Request` for an array, or else any value as itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path
from .requests import Request

Recipe = Any


@dataclass(slots=True)
class Step:
    """Makes a node from the results of other recipes."""

    parts: Sequence[Recipe]
    make: Callable[[list[Any]], Any]


@dataclass(slots=True)
class InPlace(Step):
    """Gives an existing node. `make` alters it, and so must wait until nothing can be refused."""

    node: Tree


@dataclass
class Builder:
    """Follows recipes whose requests have their values. A step that is met twice gives one node.

    Attributes:
        changes: What is left to do to `like`.
    """

    changes: list[Callable[[], None]] = field(default_factory=list)
    _built: dict[int, Tree] = field(default_factory=dict)

    def build(self, recipe: Recipe) -> Tree:
        """Return what a recipe gives."""
        if not isinstance(recipe, Step):
            return recipe.value if isinstance(recipe, Request) else recipe
        if id(recipe) not in self._built:
            parts = list(map(self.build, recipe.parts))
            if isinstance(recipe, InPlace):
                self.changes.append(partial(recipe.make, parts))
            self._built[id(recipe)] = (
                recipe.node if isinstance(recipe, InPlace) else recipe.make(parts)
            )
        return self._built[id(recipe)]


def applied(function: Callable[[Any], Any], recipe: Recipe, path: KeyPath) -> Recipe:
    """Return the recipe for a function's result on that of another recipe."""

    def make(parts: list[Any]) -> Any:
        try:
            return function(parts[0])
        except ValueError as error:
            raise ValueError(f"cannot load {format_path(path)}: {error}") from None

    return Step([recipe], make)
