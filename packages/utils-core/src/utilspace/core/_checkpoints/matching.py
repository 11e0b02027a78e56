"""Holding a stored tree against `like`, before any array is read. The result is a recipe."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from enum import Enum
from functools import partial
from typing import Any

from .._formats.reader import Reader
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Composite, Framework
from .._frameworks.pytrees import is_registered
from .._frameworks.restorer import MisfitError
from .._trees.aliases import KeyPath, Tree
from .._trees.attributes import other_attributes
from .._trees.branches import Branch, split_container
from .._trees.omegaconf import Interpolation
from .._trees.pairs import ABSENT, pair_children, pair_leaves
from .._trees.refilling import is_mutable
from .._trees.walk import format_path
from . import containers, misfits
from .array_matching import ArrayMatcher
from .findings import Findings
from .handles import ArrayHandle
from .keys import Rekeyed, aligned
from .live_containers import another
from .live_matching import LiveMatcher
from .names import Attribute, Name, enum_of, name_of, value_of, with_stored_keys
from .notes import STANDARD_TYPES, Notes
from .per_rank import ByRank, PerRank, Ranks
from .recipes import InPlace, Recipe, Step, applied
from .rules import (
    LoadOptions,
    Rules,
    fate_of_lost_entry,
    holds_state,
    is_left_out_as_none,
    takes_new_entries,
)
from .ties import Ties

_SIMPLE = frozenset({type(None), bool, int, float, str})
_NO_ENTRIES = Branch((), (), list)


class Matcher:
    """Walks a stored tree and `like` together.

    Attributes:
        findings: What does not fit.
        ranks: Decides about what differs by rank.
        ties: Lets new containers be one where they were.
        arrays: Has the arrays to read.
        live: Has the live objects to restore.
    """

    def __init__(self, reader: Reader, options: LoadOptions, rank: int, size: int) -> None:
        self._options = options
        self._notes = Notes(reader.notes)
        self._has_text_keys = reader.has_text_keys
        self._is_exact = options.is_resume and options.like is not None
        self._root: KeyPath = ()
        self._filled: dict[int, tuple[KeyPath, Recipe]] = {}
        self._lost: list[tuple[Tree, KeyPath]] = []
        self.findings = Findings(reader.name, options.strict)
        self.ranks = Ranks(rank, size, reader.ranks, self._notes)
        self.ties = Ties(self._notes)
        self.arrays = ArrayMatcher(options, self.findings, size)
        self.live = LiveMatcher(reader, options, self._notes, self.ranks, self.arrays, self._node)

    def match(self, stored: Tree, path: KeyPath, framework: Framework) -> Recipe:
        """Return the recipe for the stored tree at `path`."""
        like, _, cast, _, _, is_resume = self._options
        self._root = path
        if like is None:
            return self._node(stored, ABSENT, path, Rules(framework))
        recipe = self._node(stored, like, path, Rules(framework, cast, "all", is_resume, is_resume))
        self._report_lost()
        self.live.match_the_rest(self._keep)
        self._report_lost()
        self.arrays.place_the_rest()
        self.ties.join()
        return recipe

    def _node(self, stored: Tree, like: Tree, path: KeyPath, rules: Rules) -> Recipe:
        # The commonest pair comes first, since a tree can hold many thousands of them.
        is_blank = like is ABSENT or like is None
        if type(stored) in _SIMPLE and (
            not self._notes.has_enums if is_blank else type(like) in _SIMPLE
        ):
            self.findings.matches += 1
            return stored
        try:
            if isinstance(stored, ArrayHandle) and stored.is_array and array_kind(like):
                return self.arrays.array(stored, like, path, rules)
            return self._other(stored, like, path, rules)
        except MisfitError as error:
            return self._keep(like, path, str(error) or misfits.kind_fault(stored, like))

    def _other(self, stored: Tree, like: Tree, path: KeyPath, rules: Rules) -> Recipe:
        earlier = self._filled.get(id(like)) if rules.fills else None
        if earlier and self._notes.are_one(earlier[0], path):
            return earlier[1]
        if isinstance(like, PerRank) and (value := self.ranks.marked_value(stored, like, path)):
            recipe = self._node(*value, like.value, path, rules)
            return self._of_like(like, split_container(like), {"value": recipe}, None, path, rules)
        if isinstance(stored, ByRank):
            return self._by_rank(stored, like, path, rules)
        if restoration := self.live.match(stored, like, path, rules):
            return restoration[0]
        is_placeholder = like is None or (type(like) in (int, float) and holds_state(stored))
        if isinstance(like, Interpolation) or (is_placeholder and self._options.is_resume):
            like, rules = ABSENT, rules.loosened()
        if isinstance(stored, Composite):
            if misfits.takes_composite(stored, like, rules.framework.name, rules.is_exact):
                return self.arrays.composite(stored, like, path, rules)
            if self._is_exact and not stored.is_sparse and not isinstance(like, dict):
                raise MisfitError("is made of parts, but `like` has no such tensor; give it one")
            if isinstance(like, dict) or rules.strictness != "all":
                stored = dict(stored)
        if isinstance(like, Enum):
            value = self._node(stored, like.value, path, rules.loosened())
            return applied(partial(_enum_member, like), value, path)
        branch, like_branch = split_container(stored), split_container(like)
        has_leaf = branch is None or like_branch is None
        if rules.strictness == "all" and has_leaf and (fault := misfits.leaf_fault(stored, like)):
            raise MisfitError(fault)
        remake = self._noted_type(path) if like is ABSENT or like is None else None
        if branch is None:
            recipe = self._leaf(stored, like, path, rules)
        else:
            recipe = self._container(stored, branch, like, like_branch, path, rules)
        recipe = recipe if remake is None else applied(remake, recipe, path)
        return self.ties.noted(recipe, path, rules) if self._is_exact else recipe

    def _by_rank(self, stored: ByRank, like: Tree, path: KeyPath, rules: Rules) -> Recipe:
        if restoration := self.live.match_pooled(stored, like, path, rules):
            return restoration[0]
        is_open = rules.restorer is None and (like is ABSENT or like is None)
        is_list = rules.restorer is None and isinstance(like, list) and len(like) == len(stored)
        # A resume gives a list by rank only to a program that plainly asks for one.
        may_list = not self._is_exact or (stored.is_marked and not self.ranks.are_the_same)
        if is_list and may_list and (stored.is_marked or not self.ranks.are_the_same):
            return self._node(list(stored), like, path, rules)
        if is_open and not self._is_exact and not self.ranks.are_the_same:
            return self._node(list(stored), ABSENT, path, rules.loosened())
        own = self.ranks.own_value(stored, path)
        if is_open and stored.is_marked:
            return applied(PerRank, self._node(own, ABSENT, path, rules.loosened()), path)
        return self._node(own, like, path, rules)

    def _leaf(self, stored: Tree, like: Tree, path: KeyPath, rules: Rules) -> Recipe:
        if isinstance(stored, ArrayHandle):
            recipe: Recipe = self.arrays.array(stored, like, path, rules)
        elif isinstance(stored, Name):
            if self._is_exact and stored.kind == "function" and name_of(like) != stored:
                raise MisfitError
            recipe = value_of(stored, like, rules.framework.name)
        elif isinstance(stored, set | frozenset) and (enum := self._enum(like, stored, path)):
            recipe = applied(lambda values: type(values)(map(enum, values)), stored, path)
        else:
            recipe = stored
        self.findings.matches += 1
        is_bytes = isinstance(like, bytearray) and misfits.holds_bytes(stored)
        is_set = isinstance(like, set) and isinstance(stored, set)
        if (is_bytes or is_set) and rules.fills and id(like) not in self._filled:
            return self._fill(
                like, path, InPlace([recipe], partial(containers.refill_flat, like), like)
            )
        return applied(bytearray, recipe, path) if is_bytes else recipe

    def _container(
        self,
        stored: Tree,
        branch: Branch,
        like: Tree,
        like_branch: Branch | None,
        path: KeyPath,
        rules: Rules,
    ) -> Recipe:
        branch, attributes = containers.split_attributes(branch)
        own = like_branch or _NO_ENTRIES
        own = own if rules.restorer else with_stored_keys(own)
        has_other_keys = isinstance(stored, Mapping) and own.keys and branch.keys != own.keys
        if has_other_keys and (entries := aligned(branch, own.keys, self._has_text_keys)):
            stored, branch = entries, Branch(list(entries), list(entries.values()), dict)
        if isinstance(stored, Rekeyed) and stored.is_flat:
            rules = rules._replace(is_flat=True)
        if isinstance(stored, dict) and "param_groups" in stored and "state" in stored:
            rules = rules._replace(is_exact=True)  # an optimizer's, which the caller will pass on
        is_strict = rules.strictness == "all"
        is_grown = is_strict and self._has_text_keys and isinstance(stored, dict) and not own.keys
        if is_grown and any(str(key).isdecimal() for key in branch.keys):
            raise MisfitError("has keys that may be numbers or text; give `like` one to show which")
        inner = rules._replace(strictness="nothing") if rules.strictness == "keys" else rules
        is_pytree = rules.fills and not isinstance(like, tuple) and is_registered(like)
        if is_pytree and not is_mutable(like, own):
            inner = inner._replace(fills=False)  # others may hold it, and trust it not to change
        recipes = self._children(branch, like, own, path, rules, inner)
        if is_strict and like_branch is not None:
            if own is not like_branch:
                recipes = self._with_own_keys(recipes, like_branch, own, path)
            recipe = self._of_like(like, like_branch, recipes, stored, path, rules)
        else:
            recipe = containers.as_stored(stored, like, recipes, rules.is_exact)
        if attributes and like_branch is not None and type(like) not in (dict, list, tuple):
            values = self._attributes(attributes, like, path, inner)
            return containers.with_attributes(recipe, values)
        is_immutable = rules.fills and like_branch and id(like) not in self._filled
        return containers.unless_unchanged(recipe, like, own) if is_immutable else recipe

    def _children(
        self, branch: Branch, like: Tree, own: Branch, path: KeyPath, rules: Rules, inner: Rules
    ) -> containers.Entries:
        recipes, takes = {}, None
        self.arrays.note_order(own.children)
        for key, child, like_child in pair_children(branch, own):
            below = (*path, key)
            if child is None and self._has_text_keys and is_left_out_as_none(like, like_child):
                recipes[key] = like_child
            elif child is ABSENT:
                fate = fate_of_lost_entry(
                    like, like_child, rules, self._options, self._has_text_keys
                )
                if fate == "missing":
                    self._lost.append((like_child, below))
                if fate != "dropped":
                    recipes[key] = like_child
            elif like_child is not ABSENT:
                recipes[key] = self._node(child, like_child, below, inner)
            elif self._options.like is None or not self.ranks.leave_to_others(below):
                takes = takes or takes_new_entries(like, path == self._root, rules, self._options)
                if takes == "all" or (takes == "plain" and not holds_state(child)):
                    model, its_rules = self._model_for(like, own, below, inner)
                    recipes[key] = self._node(child, model, below, its_rules)
                    if recipes[key] is ABSENT:  # it did not fit
                        del recipes[key]
                else:
                    self._extra(child, below, is_first=not own.keys and key == branch.keys[0])
        return recipes

    def _attributes(
        self, stored: dict[Attribute, Tree], like: Tree, path: KeyPath, rules: Rules
    ) -> dict[str, Recipe]:
        present, recipes = other_attributes(like), {}
        for key, value in stored.items():
            own_rules = rules if key.name in present else rules.loosened()
            recipes[key.name] = self._node(value, present.get(key.name), (*path, key), own_rules)
        return recipes

    def _of_like(
        self,
        like: Tree,
        branch: Any,
        entries: containers.Entries,
        stored: Tree,
        path: KeyPath,
        rules: Rules,
    ) -> Step:
        """Return the recipe for a container that is that of `like`, or else of its type."""
        bound = getattr(like, "maxlen", None) if isinstance(branch.keys, range) else None
        if bound is not None and len(entries) > bound:
            raise MisfitError(
                f"has {len(entries)} items in the file, but room for {bound} in `like`"
            )
        if not (rules.fills and id(like) not in self._filled and is_mutable(like, branch)):
            return containers.of_its_type(like, branch, entries, stored)
        # A dict's order is part of its state, but a program may unpack the root in its own.
        has_own_order = path == self._root or self._has_text_keys or isinstance(stored, Rekeyed)
        if has_own_order or not isinstance(like, dict):
            entries = {key: entries[key] for key in branch.keys if key in entries} | entries
        return self._fill(like, path, containers.in_place(like, branch, entries, path))

    def _fill(self, like: Tree, path: KeyPath, recipe: Step) -> Step:
        self._filled[id(like)] = path, recipe
        return recipe

    def _with_own_keys(
        self, recipes: containers.Entries, like_branch: Branch, own: Branch, path: KeyPath
    ) -> containers.Entries:
        """Put enums back in place of their values."""
        keys: dict[Hashable, Hashable] = dict(zip(own.keys, like_branch.keys, strict=True))
        if new := recipes.keys() - keys.keys():
            enum = self._enum(set(like_branch.keys), new, path)
            keys |= {key: key if enum is None else enum(key) for key in new}
        return {keys[key]: recipe for key, recipe in recipes.items()}

    def _enum(self, like: Tree, values: object, path: KeyPath) -> type[Enum] | None:
        """Return the enum whose members some stored values are, if any."""
        enum = enum_of(like)
        if enum is None and values and self._is_exact and (name := self._notes.at(path, "enum")):
            raise MisfitError(f"has members of {name}, but `like` has none to show it; give it one")
        return enum

    def _model_for(
        self, like: Tree, siblings: Branch, path: KeyPath, rules: Rules
    ) -> tuple[Tree, Rules]:
        """Return what can show the types of an entry that a container of `like` lacks."""
        if rules.strictness != "all":
            return ABSENT, rules if rules.strictness == "nothing" else rules.loosened()
        if isinstance(like, defaultdict) and like.default_factory is not None:
            return like.default_factory(), rules
        last = siblings.children[-1] if siblings.children else None
        is_alike = self._notes.at(path, "type") in (None, type(last).__name__)
        model = another(last) if is_alike and type(last) not in _SIMPLE else None
        return ABSENT if model is None else model, rules.loosened()

    def _noted_type(self, path: KeyPath) -> Any:
        """Return what gives a value that `like` lacks the type that it had, if any is needed."""
        if not self._is_exact:
            return None
        note = self._notes.of(path)
        name = str(note.get("type") or note.get("enum") or "")
        if name and name not in STANDARD_TYPES:
            raise MisfitError(
                f"needs the type {name}, but `like` has no such value there; give it one"
            )
        return STANDARD_TYPES.get(name)

    def _keep(self, like: Tree, path: KeyPath, fault: str) -> Recipe:
        self.findings.misfit(path, fault)
        self.arrays.keep(like)
        return like

    def _report_lost(self) -> None:
        for like, path in self._lost:
            if not self.live.is_restored(like):  # a tied variable is stored once
                self.arrays.keep(like, is_absent=True)
                for inner, _, _ in pair_leaves(ABSENT, like):
                    self.findings.missing((*path, *inner))
        self._lost = []

    def _extra(self, stored: Tree, path: KeyPath, is_first: bool) -> None:
        if self.ranks.is_orphan(stored, path):
            message = f"{format_path(path)} was saved per rank, and is not restored"
            self.findings.warnings.append(message)
            return
        if is_first and self._options.strict and not self._options.is_resume:
            self.findings.misfit(path[:-1], misfits.HAS_GROWN)
        for inner, _, _ in pair_leaves(stored, ABSENT):
            self.findings.extra(format_path((*path, *inner)))


def _enum_member(like: Enum, value: object) -> Enum | None:
    if value is None and all(member.value is not None for member in type(like)):
        return None  # an option that was unset
    return type(like)(value)
