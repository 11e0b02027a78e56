"""Holding a stored state against a live object."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from .._arrays.traits import ACCELERATOR
from .._formats.reader import Reader
from .._frameworks.lookup import adapter
from .._frameworks.restorer import MisfitError, Restorer, Surroundings, Variant
from .._trees.aliases import KeyPath, Tree
from .._trees.live import is_live, is_stateful_container, restorer_for
from .._trees.walk import format_path, leaves_with_paths
from . import misfits
from .array_matching import ArrayMatcher
from .keys import Rekeyed
from .live_containers import another, container_restorer, live_objects_in
from .notes import Notes
from .per_rank import ByRank, Ranks
from .recipes import Recipe, Step
from .requests import Request
from .rules import LoadOptions, Rules

Match = Callable[[Tree, Tree, KeyPath, Rules], Recipe]


@dataclass(eq=False)
class Restoration:
    """A live object that is to be restored.

    Attributes:
        path: Where it is.
        restorer: What gives it its state.
        recipe: One item, the recipe for that state, once it is matched.
        requests: The arrays in that state.
    """

    path: KeyPath
    restorer: Restorer
    recipe: list[Recipe] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)


class LiveMatcher:
    """Matches the states of live objects. A method that matches returns the recipe in a tuple."""

    def __init__(
        self,
        reader: Reader,
        options: LoadOptions,
        notes: Notes,
        ranks: Ranks,
        arrays: ArrayMatcher,
        match_node: Match,
    ) -> None:
        self._options = options
        self._notes = notes
        self._ranks = ranks
        self._arrays = arrays
        self._match_node = match_node
        self._paths: dict[int, KeyPath] = {}
        self._outer: list[Restoration] = []
        self._inner: list[Restoration] = []
        self._waiting: list[tuple[Restoration, Variant, Rules]] = []
        had_accelerator = any(each.place == ACCELERATOR for each in reader.traits.values())
        self._around = Surroundings(
            _leaves, options.is_resume, options.strict, had_accelerator, arrays.matched
        )

    @property
    def restorations(self) -> list[Restoration]:
        """Those that fit, in order. An optimizer that its owner loads is mended after all that."""
        return [each for each in self._outer + self._inner if each.recipe]

    def is_restored(self, like: Tree) -> bool:
        """Tell whether a node is a live object that has got its state at some path."""
        return id(like) in self._paths

    def match(self, stored: Tree, like: Tree, path: KeyPath, rules: Rules) -> tuple[Recipe] | None:
        """Match a node if it is a live object, or the part of a state that one has made."""
        if is_stateful_container(like):
            beside_live = not rules.fills and self._has_live_objects
            restorer = container_restorer(stored, like, path, beside_live, self._options.is_resume)
        else:
            restorer = restorer_for(like) if is_live(like) else None
        if restorer is not None:
            self._ranks.check_is_common(stored, path)
            return self._outer_object(self._variant(stored, path), like, restorer, path, rules)
        inner = (
            rules.restorer.inner(stored, like)
            if rules.restorer and isinstance(like, dict)
            else None
        )
        if inner is None:
            return None
        self._inner.append(restoration := Restoration(path, inner))
        self._waiting.append((restoration, self._variant(stored, path), rules))
        return (Step(restoration.recipe, itemgetter(0)),)

    def match_pooled(
        self, stored: ByRank, like: Tree, path: KeyPath, rules: Rules
    ) -> tuple[Recipe] | None:
        """Match a live object that can make one state of those of all ranks."""
        if stored.note_of is None or not is_live(like):
            return None
        restorer = restorer_for(like)
        notes = (stored.note_of(rank) or {} for rank in range(len(stored)))
        pairs = zip(stored, notes, strict=True)
        variants = (
            Variant(each, note.get("parameters")) for each, note in pairs if each is not None
        )
        pooled = restorer.pool(variants)
        return None if pooled is None else self._outer_object(pooled, like, restorer, path, rules)

    def match_the_rest(self, keep: Callable[[Tree, KeyPath, str], Recipe]) -> None:
        """Match the optimizers, now that their parameters are. `keep` takes what does not fit."""
        for restoration, variant, rules in self._waiting:
            try:
                self._fit(restoration, variant, rules)
            except MisfitError as error:
                fault = str(error) or misfits.kind_fault(variant.state, restoration.restorer.live)
                keep(None, restoration.path, fault)

    @cached_property
    def _has_live_objects(self) -> bool:
        return any(True for _ in live_objects_in(self._options.like))

    def _variant(self, stored: Tree, path: KeyPath) -> Variant:
        parameters = self._notes.at(path, "parameters")
        is_sound = isinstance(parameters, list) and all(
            isinstance(x, str | None) for x in parameters
        )
        return Variant(stored, parameters if is_sound else None)

    def _outer_object(
        self, variant: Variant, live: Tree, restorer: Restorer, path: KeyPath, rules: Rules
    ) -> tuple[Recipe]:
        first = self._paths.setdefault(id(live), path)
        if first != path and self._notes.are_one(first, path):
            return (live,)
        if first != path and self._notes.at(path, "type"):
            if self._options.is_resume and (other := another(live)) is not None:
                return self._outer_object(variant, other, restorer_for(other), path, rules)
            # In a plain load, a module's values tell whether it matters.
            if self._options.is_resume or restorer.strictness != "keys":
                where = format_path(first)
                raise MisfitError(f"and {where} differ in the file, but are one in `like`")
        restoration = Restoration(path, restorer)
        if restorer.fits_last:
            self._waiting.append((restoration, variant, rules))
        else:
            self._fit(restoration, variant, rules)
        self._outer.append(restoration)
        return (live,)

    def _fit(self, restoration: Restoration, variant: Variant, outer: Rules) -> None:
        path, restorer, requests = restoration.path, restoration.restorer, self._arrays.requests
        saved_type = self._notes.at(path, "type")
        around = self._around._replace(parameters=variant.parameters, saved_type=saved_type)
        if isinstance(variant.state, Rekeyed):
            around = around._replace(old_names=variant.state.old_names)
        try:
            stored, template = restorer.fit(variant.state, around)
        except MisfitError:
            raise
        except Exception as error:
            error.add_note(f"{format_path(path)} failed to give its state.")
            raise
        framework = adapter(restorer.framework) if restorer.framework else outer.framework
        cast = self._options.cast and restorer.takes_cast
        rules = Rules(framework, cast, restorer.strictness, True, False, restorer, outer.is_flat)
        start = len(requests)
        restoration.recipe.append(self._match_node(stored, template, path, rules))
        restoration.requests = requests[start:]


def _leaves(tree: Tree) -> list[object]:
    return [leaf for _, leaf in leaves_with_paths(tree)]
