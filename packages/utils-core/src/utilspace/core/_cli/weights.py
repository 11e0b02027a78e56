"""A stored tree as a model's weights, which other programs look up by name."""

from .._checkpoints.per_rank import ByRank
from .._checkpoints.stored import ArrayHandle
from .._frameworks.bare_keys import is_state_dict, with_bare_keys
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_container
from .._trees.walk import format_path, leaves_below, leaves_with_paths, map_leaves


def without_wrappers(tree: Tree) -> Tree:
    """Give each module's state in a tree the keys of the bare model."""
    return map_leaves(
        lambda node: with_bare_keys(node) if is_state_dict(node) else node,
        tree,
        is_leaf=is_state_dict,
    )


def check_same_on_all_ranks(tree: Tree) -> None:
    """Refuse a value that differs by rank, whose name would get a rank's number added to it."""
    for path, leaf in leaves_below(tree, (), lambda node: isinstance(node, ByRank)):
        if isinstance(leaf, ByRank):
            raise ValueError(
                f"expected one value for each weight, found {format_path(path)} with one for each "
                f"of {len(leaf)} ranks; select one rank's, or convert to .npz to keep them all"
            )


def check_is_one_model(tree: Tree) -> None:
    """Refuse a state that holds a model, whose own key would stand before that of every weight."""
    branch = split_container(tree)
    if branch is not None and not is_state_dict(tree):
        for key, child in zip(branch.keys, branch.children, strict=True):
            if is_state_dict(child):
                raise ValueError(
                    f"expected one model's weights for a folder, found a state that holds "
                    f"{format_path([key])}; choose the model, as with --select {key}"
                )


def by_dotted_name(tree: Tree) -> dict[str, ArrayHandle]:
    """Return the arrays of a tree, or refuse one that holds more than a model's folder can."""
    weights: dict[str, ArrayHandle] = {}
    for path, leaf in leaves_with_paths(tree):
        if leaf is None:  # a layer without a bias, say
            continue
        if not isinstance(leaf, ArrayHandle) or leaf.kind == "blob" or not path:
            raise ValueError(
                f"expected only named arrays for a model's folder, found {format_path(path)}; "
                "choose the model with --select, or convert to a file"
            )
        if weights.setdefault(_dotted(path), leaf) is not leaf:
            raise ValueError(f"expected a name for each weight, found {_dotted(path)!r} twice")
    if not weights:
        raise ValueError("expected arrays for a model's folder, found none")
    return weights


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))
