"""Containers that a tree had in several places, of which `like` shows only some."""

from operator import itemgetter

from .._frameworks.restorer import Restorer
from .._trees.aliases import KeyPath
from .._trees.walk import format_path
from .notes import Notes
from .recipes import InPlace, Recipe, Step
from .rules import Rules


class Ties:
    """Gives each new container the object that it was one with, such as a buffer's last episode.

    Attributes:
        borrowers: The objects whose states now hold a container that is filled in place.
    """

    def __init__(self, notes: Notes) -> None:
        aliases = {at: note.get("alias") for at, note in notes.items() if isinstance(note, dict)}
        self._firsts = {at: first for at, first in aliases.items() if isinstance(first, str)}
        self._firsts |= {first: first for first in self._firsts.values()}
        self._filled: dict[str, InPlace] = {}
        self._new: list[tuple[str, Step, Restorer | None]] = []
        self.borrowers: set[Restorer] = set()

    def noted(self, recipe: Recipe, path: KeyPath, rules: Rules) -> Recipe:
        """Return what stands for a recipe until `join`."""
        first = self._firsts.get(format_path(path)) if self._firsts else None
        if first is None or not isinstance(recipe, Step):
            return recipe
        if isinstance(recipe, InPlace):
            self._filled.setdefault(first, recipe)
        elif rules.strictness != "all":
            recipe = Step([recipe], itemgetter(0))
            self._new.append((first, recipe, rules.restorer))
        return recipe

    def join(self) -> None:
        """Point each new one to the one that is filled or, outside objects, to the first."""
        made: dict[str, Recipe] = {}
        for first, step, restorer in self._new:
            if first in self._filled:
                step.parts = [self._filled[first]]
                self.borrowers |= {restorer} if restorer else set()
            elif restorer is None:
                step.parts = [made.setdefault(first, step.parts[0])]
