"""Bringing the keys of a stored tree into line with those of `like`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from .._frameworks.protocol import Composite
from .._trees.aliases import Tree
from .._trees.branches import Branch, split_container
from .per_rank import ByRank

Rename = Callable[[str], str | None]


class Rekeyed(dict[Hashable, Tree]):
    """A stored container whose keys have been changed."""

    is_flat = False
    """Whether dotted keys were taken apart: a file with those has nothing but arrays."""


def aligned(stored: Branch, keys: Sequence[Hashable], has_text_keys: bool) -> Rekeyed | None:
    """Give stored entries those of some keys that spell the same path; None if there are none.

    A dotted key fits the nested path of the same name, in either direction.
    """
    present = set(stored.keys)
    wanted = {str(key): key for key in keys if key not in present}
    takes_numbers = has_text_keys and bool(keys) and all(type(key) is int for key in keys)
    if not wanted:
        return None
    starts = {start for text in wanted for start in _starts(text)}
    own, entries = set(keys), Rekeyed()

    def place(key: Hashable, node: Tree) -> None:
        text = str(key)
        if text in wanted and (isinstance(key, str) or has_text_keys):
            entries[wanted[text]] = node
        elif start := next((each for each in _starts(text) if each in wanted), None):
            below = entries.setdefault(wanted[start], Rekeyed())
            if not isinstance(below, Rekeyed):
                entries[key] = node
                return
            entries.is_flat = below.is_flat = True
            below[text[len(start) + 1 :]] = node
        elif text in starts and (branch := _split(node)):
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


def renamed(stored: Tree, rename: Rename) -> Tree:
    """Move or drop each leaf by its dotted path. What moves together keeps its containers."""
    sources: dict[str, str] = {}

    def moves(node: Tree, path: str) -> list[tuple[str, Tree]]:
        branch = _split(node)
        if branch is None:
            return [(target, node) for target in target_of(path)]
        pairs = zip(branch.keys, branch.children, strict=True)
        found = [(key, child, moves(child, _join(path, key))) for key, child in pairs]
        starts = {_start_of(moved, key, child) for key, child, moved in found}
        if len(starts) == 1 and (start := starts.pop()) is not None:
            return [(start, node)]
        inside, outside = Rekeyed(), []
        spelt = {str(key): key for key in branch.keys}
        for target, child in sorted((m for *_, moved in found for m in moved), key=_depth):
            if not path and not target:  # a container that becomes the root
                for key, entry in _entries(child).items():
                    _insert(inside, key, entry)
            elif not path or target.startswith(f"{path}."):
                rest = target.removeprefix(_join(path, ""))
                _insert(inside, spelt.get(rest, rest), child)
            else:
                outside.append((target, child))
        return [(path, inside), *outside] if inside or not path else outside

    def target_of(path: str) -> list[str]:
        target = rename(path) if path else path
        if target is None:
            return []
        if not isinstance(target, str):
            raise TypeError(f"expected text or None from rename({path!r}), found {target!r}")
        if sources.setdefault(target, path) != path:
            raise ValueError(f"rename gives {target!r} for both {sources[target]!r} and {path!r}")
        return [target]

    [(start, tree)] = moves(stored, "")
    return Rekeyed({start: tree}) if start else tree


def _split(node: Tree) -> Branch | None:
    """Take apart a container that has entries with paths of their own."""
    branch = None if isinstance(node, Composite | ByRank) else split_container(node)
    return branch if branch is not None and branch.keys else None


def _starts(text: str) -> Iterator[str]:
    """Yield each start of a dotted name, from the longest."""
    while "." in text:
        text = text.rpartition(".")[0]
        yield text


def _join(path: str, key: Hashable) -> str:
    return f"{path}.{key}" if path else str(key)


def _depth(move: tuple[str, Tree]) -> int:
    return move[0].count(".") if _split(move[1]) else 1 << 30  # containers first, to take leaves in


def _start_of(moved: list[tuple[str, Tree]], key: Hashable, child: Tree) -> str | None:
    """Return where a child's container would have to go to take it along."""
    match moved:
        case [(target, node)] if node is child and f".{target}".endswith(f".{key}"):
            return target.removesuffix(str(key)).removesuffix(".")
    return None


def _insert(entries: dict[Any, Tree], key: Hashable, node: Tree) -> None:
    """Add an entry, inside any container that the start of its key names."""
    spelt = {str(own): own for own in entries} if "." in str(key) or key in entries else {}
    for start in (str(key), *_starts(str(key))) if spelt else ():
        if start in spelt and (branch := _split(entries[spelt[start]])):
            inner = entries[spelt[start]] = Rekeyed(zip(branch.keys, branch.children, strict=True))
            rest = str(key)[len(start) + 1 :]
            more: Mapping[Any, Tree] = {rest: node} if rest else _entries(node)
            for inner_key, child in more.items():
                _insert(inner, inner_key, child)
            return
    entries[key] = node


def _entries(node: Tree) -> dict[Hashable, Tree]:
    branch = _split(node)
    if branch is None:
        raise ValueError("rename gives one path to both a value and a container")
    return dict(zip(branch.keys, branch.children, strict=True))
