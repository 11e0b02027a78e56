"""Bringing the keys of a stored tree into line with those of `like`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from .._frameworks.protocol import Composite
from .._trees.aliases import Tree
from .._trees.branches import Branch, split_container
from .per_rank import ByRank

Rename = Callable[[str], str | None]


class Rekeyed(dict[Hashable, Tree]):
    """A stored container whose keys have been changed."""

    is_flat = False
    """Whether dotted keys were taken apart: a file with those has nothing but arrays."""

    old_names: Mapping[str, str] = {}
    """In an optimizer's state, the name in the file of each parameter that has a new one."""


def aligned(stored: Branch, keys: Sequence[Hashable], has_text_keys: bool) -> Rekeyed | None:
    """Give stored entries those of some keys that spell the same path; None if there are none.

    A dotted key fits the nested path of the same name, in either direction.
    """
    present = set(stored.keys)
    wanted = {str(key): key for key in keys if key not in present}
    takes_numbers = has_text_keys and bool(keys) and all(type(key) is int for key in keys)
    if not wanted:
        return None
    starts = {start for text in wanted for start in starts_of(text)}
    own, entries = set(keys), Rekeyed()

    def place(key: Hashable, node: Tree) -> None:
        text = str(key)
        if text in wanted and (isinstance(key, str) or has_text_keys):
            entries[wanted[text]] = node
        elif start := next((each for each in starts_of(text) if each in wanted), None):
            below = entries.setdefault(wanted[start], Rekeyed())
            if not isinstance(below, Rekeyed):
                entries[key] = node
                return
            entries.is_flat = below.is_flat = True
            below[text[len(start) + 1 :]] = node
        elif text in starts and (branch := split_entries(node)):
            for inner, child in zip(branch.keys, branch.children, strict=True):
                place(f"{text}.{inner}", child)
        else:
            entries[int(text) if takes_numbers and text.isdecimal() else key] = node

    for key, child in zip(stored.keys, stored.children, strict=True):
        if key in own:
            entries[key] = child
        else:
            place(key, child)
    return None if entries.keys() == present else entries


def split_entries(node: Tree) -> Branch | None:
    """Take apart a container that has entries with paths of their own."""
    branch = None if isinstance(node, Composite | ByRank) else split_container(node)
    return branch if branch is not None and branch.keys else None


def starts_of(text: str) -> Iterator[str]:
    """Yield each start of a dotted name, from the longest."""
    while "." in text:
        text = text.rpartition(".")[0]
        yield text
