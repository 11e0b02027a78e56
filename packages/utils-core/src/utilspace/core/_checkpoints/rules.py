"""What a load was asked for, and how each part of the tree is therefore matched."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, MutableMapping, MutableSequence
from typing import Literal, NamedTuple

import numpy as np

from .._frameworks.protocol import Composite, Framework
from .._frameworks.pytrees import is_registered
from .._frameworks.restorer import Restorer, Strictness
from .._trees.aliases import Tree
from .._trees.branches import split_container
from .._trees.live import get_state, is_live
from .._trees.pairs import ABSENT
from .handles import ArrayHandle
from .keys import Rename
from .misfits import has_shape
from .names import is_function
from .per_rank import ByRank


class LoadOptions(NamedTuple):
    """The arguments of `load_tree`, and whether the load is a resume."""

    like: Tree = None
    select: Hashable = None
    cast: bool = False
    strict: bool = True
    rename: Rename | None = None
    is_resume: bool = False


class Rules(NamedTuple):
    """How a part of the tree is matched.

    Attributes:
        framework: Makes its arrays, unless they are to be exact.
        cast: Whether they get the dtypes of `like`.
        strictness: What must agree with `like`. For the rest, `like` is used where it fits.
        is_exact: Whether arrays keep their kind and their order in memory, and deques their bound.
        fills: Whether mutable containers and arrays are filled in place.
        restorer: That of the live object whose state this is, if any.
        is_flat: Whether it comes from dotted keys, and so has nothing but arrays.
    """

    framework: Framework
    cast: bool = False
    strictness: Strictness = "nothing"
    is_exact: bool = False
    fills: bool = False
    restorer: Restorer | None = None
    is_flat: bool = False

    def loosened(self) -> "Rules":
        """Return the rules for what `like` has no counterpart of."""
        return self._replace(strictness="nothing", fills=False)


def takes_new_entries(
    like: Tree, is_root: bool, rules: Rules, options: LoadOptions
) -> Literal["all", "plain", "none"]:
    """Tell which entries a container takes that the file has and `like` lacks.

    A history grows as a run goes on, and so may a dict of totals. But a model does not get other
    weights, nor the state of a program other parts, unless the program has changed.
    """
    if rules.strictness == "nothing":
        return "all"
    if rules.strictness == "tensors" or (_may_be_resized(like, rules, options)):
        return "all" if options.strict or not holds_state(like) else "none"
    if not (options.is_resume and rules.strictness == "all" and isinstance(like, MutableMapping)):
        return "none"
    return "all" if not like else "plain" if options.strict and not is_root else "none"


def fate_of_lost_entry(
    like: Tree, child: Tree, rules: Rules, options: LoadOptions, has_text_keys: bool
) -> Literal["kept", "dropped", "missing"]:
    """Tell what becomes of an entry that a container has in `like`, and the file lacks."""
    if (has_text_keys or rules.is_flat) and _is_blank(child):
        return "kept"  # such a file has no place for it
    if rules.is_flat and not isinstance(like, dict) and not holds_state(child):
        return "kept"  # a setting of an Equinox layer, say
    if rules.strictness == "nothing":
        return "dropped"
    if rules.strictness == "tensors":
        is_needed = isinstance(like, Mapping) and (not options.strict or holds_state(child))
        return "missing" if is_needed else "dropped"
    return (
        "dropped" if _may_be_resized(like, rules, options) and not holds_state(child) else "missing"
    )


def is_left_out_as_none(like: Tree, child: Tree) -> bool:
    """Tell whether None in another tool's file stands for what that does not store."""
    if child is ABSENT:
        return False
    is_setting = is_registered(like) and not isinstance(like, Mapping | list | tuple)
    return _is_blank(child) or (is_setting and not holds_state(child))


def holds_state(tree: Tree) -> bool:
    """Tell whether a tree, stored or not, has more than plain values."""
    if isinstance(tree, ArrayHandle):
        return tree.is_array
    if isinstance(tree, Composite | ByRank) or is_live(tree):
        return True
    branch = split_container(tree)
    if branch is None:
        return has_shape(tree) and not isinstance(tree, np.generic)
    return any(map(holds_state, branch.children))


def _may_be_resized(like: Tree, rules: Rules, options: LoadOptions) -> bool:
    is_open = type(like) is tuple or isinstance(like, MutableSequence | defaultdict | Counter)
    return options.is_resume and rules.strictness == "all" and is_open


def _is_blank(tree: Tree) -> bool:
    tree = get_state(tree) if is_live(tree) else tree
    branch = split_container(tree)
    if branch is None:
        return tree is None or is_function(tree)
    return all(map(_is_blank, branch.children))
