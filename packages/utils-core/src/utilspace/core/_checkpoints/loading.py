"""Loading a tree from any reader: check `like`, read the arrays, restore the live objects."""

from collections.abc import Hashable

from .._formats.reader import Reader
from .._frameworks.protocol import Framework
from .._trees.aliases import KeyPath, Tree
from .._trees.walk import format_path
from .landing import Landing
from .matching import Matcher, build
from .misfits import misfit_error
from .per_rank import resolve_per_rank
from .selection import select_path, select_subtree
from .stored import array_keys, stored_tree


class Load:
    """One load, in steps between which ranks can agree. Making it checks `like`.

    Only `finish` changes `like`, and by then every byte is verified.

    Raises:
        ValueError: If `like` does not fit, or there is nothing to select.
    """

    def __init__(
        self,
        reader: Reader,
        framework: Framework,
        *,
        like: Tree = None,
        select: Hashable = None,
        cast: bool = False,
        is_resume: bool = False,
    ) -> None:
        if cast and like is None:
            raise ValueError("expected `like` to give the dtypes for cast=True, found None")
        stored = select_subtree(stored_tree(reader), select, reader.name)
        stored = resolve_per_rank(stored, like, reader)
        if like is not None and reader.is_remote:
            reader.expect_specs(array_keys(stored))
        matcher = Matcher(framework, cast, is_resume)
        self._name = reader.name
        self._recipe = matcher.match(stored, like, select_path(select))
        self._check(matcher.faults)
        self._restorations = matcher.restorations
        self._landing = Landing(reader, matcher.requests)
        self._tree: Tree = None
        self._states: list[Tree] = []

    def read(self) -> None:
        """Verify all that is to be loaded, and build the tree and the states of live objects."""
        self._check(self._landing.read())
        self._tree = build(self._recipe)
        self._states = [build(each.recipe) for each in self._restorations]

    def finish(self) -> Tree:
        """Fill the existing arrays, give each live object its state, and return the tree."""
        try:
            self._landing.fill()
        except BaseException as error:
            error.add_note("The weights of the torch modules are now partly overwritten.")
            raise
        restored: list[KeyPath] = []
        for (path, restorer, _), state in zip(self._restorations, self._states, strict=True):
            try:
                restorer.restore(state)
            except BaseException as error:
                error.add_note(self._half_restored(path, restored))
                raise
            restored.append(path)
        return self._tree

    def _check(self, faults: list[str]) -> None:
        if faults:
            raise misfit_error(self._name, faults)

    def _half_restored(self, path: KeyPath, restored: list[KeyPath]) -> str:
        note = f"{format_path(path)} failed to take its state from {self._name}."
        if restored:
            note += f" Already restored: {', '.join(map(format_path, restored))}."
        if self._landing.fills_anything:
            note += " The weights of the torch modules have been read in."
        return note
