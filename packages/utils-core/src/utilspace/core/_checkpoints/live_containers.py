"""Restoring a dataclass or a mapping that has `state_dict` and `load_state_dict`.

A file has either its fields or its state, and only the keys tell which.
"""

import copy
import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from .._frameworks.restorer import MisfitError, Restorer
from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_branch, split_container
from .._trees.live import is_live, restorer_for
from .._trees.walk import format_path


class _Fields(Restorer):
    """Takes the fields or entries of such a container for its state."""

    def state(self) -> dict[Any, Tree]:
        branch: Any = split_branch(self.live)
        return dict(zip(branch.keys, branch.children, strict=True))

    def restore(self, state: dict[Any, Tree]) -> None:
        for key, value in state.items():
            if isinstance(self.live, MutableMapping):
                self.live[key] = value
            else:
                setattr(self.live, key, value)


def container_restorer(
    stored: Tree, container: Any, path: KeyPath, beside_live: bool, is_resume: bool
) -> Restorer | None:
    """Return the restorer that takes what is stored, or None to make a new container.

    Args:
        stored: The file's tree at `path`.
        container: What `like` has there.
        path: For the warning.
        beside_live: Whether `like` has live objects. Since those are restored in place, nobody
            would expect this one to stay behind.
        is_resume: Whether it must get all of its state.
    """
    fields = _Fields(container)
    has_fields = _same_keys(stored, fields.state())
    if has_fields and not is_live(container):
        return fields if beside_live else None
    if _same_keys(stored, container.state_dict()):
        return restorer_for(container)
    if has_fields:  # an earlier release saved it
        if is_resume:
            raise MisfitError("has only its fields in the file, and not its `state_dict()`")
        message = f"the file has only the fields of {format_path(path)}, not its `state_dict()`"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return fields
    return restorer_for(container) if is_live(container) else None  # its state may have grown


def live_objects_in(tree: Tree) -> Iterator[Any]:
    """Yield the live objects of a tree, without looking inside them."""
    if is_live(tree):
        yield tree
        return
    branch = split_container(tree)
    if branch is not None:
        for child in branch.children:
            yield from live_objects_in(child)


def another(tree: Tree) -> Tree:
    """Return a tree like this one whose live objects are new; None if they cannot be made."""
    restorers = {id(live): restorer_for(live) for live in live_objects_in(tree)}
    if not all(each.may_be_copied for each in restorers.values()):
        return None
    try:
        copies = {key: each.copy() for key, each in restorers.items()}
        return copy.deepcopy(tree, copies) if copies else tree
    except (TypeError, RuntimeError, AssertionError):  # the last is FSDP's
        return None


def _same_keys(stored: Tree, state: Tree) -> bool:
    if not (isinstance(stored, Mapping) and isinstance(state, Mapping)):
        return False
    return stored.keys() == state.keys()
