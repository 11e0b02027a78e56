"""Recipes: how a tree will be made once its arrays are read.

A recipe is a `Step`, a `Request` for an array, or else any value as itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path
from .requests import Request

Recipe = Any

Change = Callable[[], None]
"""Alters something in `like`."""


@dataclass(slots=True)
class Step:
    """Makes a node from the results of other recipes."""

    parts: Sequence[Recipe]
    make: Callable[[list[Any]], Any]


@dataclass(slots=True)
class InPlace(Step):
    """Gives an existing node. `make` alters it, and so must wait until nothing can be refused."""

    node: Tree


def build(recipe: Recipe, changes: list[Change]) -> Tree:
    """Follow a recipe whose requests have their values, and add to `changes` what is left to do."""
    if not isinstance(recipe, Step):
        return recipe.value if isinstance(recipe, Request) else recipe
    parts = [build(part, changes) for part in recipe.parts]
    if not isinstance(recipe, InPlace):
        return recipe.make(parts)
    changes.append(lambda: recipe.make(parts))
    return recipe.node


def applied(function: Callable[[Any], Any], recipe: Recipe, path: KeyPath) -> Recipe:
    """Return the recipe for a function's result on that of another recipe."""

    def make(parts: list[Any]) -> Any:
        try:
            return function(parts[0])
        except ValueError as error:
            raise ValueError(f"cannot load {format_path(path)}: {error}") from None

    return Step([recipe], make)
