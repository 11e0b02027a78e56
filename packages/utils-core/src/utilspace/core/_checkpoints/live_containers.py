"""Restoring a dataclass or a mapping that has `state_dict` and `load_state_dict`.

A file has either its fields or its state, and only the keys tell which.
"""

import warnings
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from .._trees.aliases import KeyPath, Tree
from .._trees.branches import split_branch, split_container
from .._trees.live import is_live
from .._trees.walk import format_path


class Fields:
    """Makes a live object of such a container, whose state is its fields or entries."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def state_dict(self) -> dict[Any, Tree]:
        """Return the fields or entries."""
        branch: Any = split_branch(self.container)
        return dict(zip(branch.keys, branch.children, strict=True))

    def load_state_dict(self, state: dict[Any, Tree]) -> None:
        """Assign them."""
        for key, value in state.items():
            if isinstance(self.container, MutableMapping):
                self.container[key] = value
            else:
                setattr(self.container, key, value)


def as_live_object(stored: Tree, container: Any, path: KeyPath, beside_live: bool) -> Any:
    """Return the live object that takes what is stored, or None to make a new container.

    Args:
        stored: The file's tree at `path`.
        container: What `like` has there.
        path: For the warning.
        beside_live: Whether `like` has live objects. Since those are restored in place, nobody
            would expect this one to stay behind.
    """
    fields = Fields(container)
    has_fields = _same_keys(stored, fields.state_dict())
    if has_fields and not is_live(container):
        if beside_live:
            return fields
        return None
    if _same_keys(stored, container.state_dict()):
        return container
    if has_fields:  # an earlier release saved it
        message = f"the file has only the fields of {format_path(path)}, not its `state_dict()`"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return fields
    if is_live(container):  # its state may have grown
        return container
    return None


def live_objects_in(tree: Tree) -> Iterator[Any]:
    """Yield the live objects of a tree, without looking inside them."""
    if is_live(tree):
        yield tree
        return
    branch = split_container(tree)
    if branch is not None:
        for child in branch.children:
            yield from live_objects_in(child)


def _same_keys(stored: Tree, state: Tree) -> bool:
    if not (isinstance(stored, Mapping) and isinstance(state, Mapping)):
        return False
    return stored.keys() == state.keys()
