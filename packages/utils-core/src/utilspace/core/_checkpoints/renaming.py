"""What `rename` makes of a stored tree."""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from .._frameworks.restorer import Origin, Unread
from .._trees.aliases import KeyPath, Tree
from .keys import Rekeyed, Rename, split_entries, starts_of

# DCP keys an optimizer's moments by their parameter's name, and in its flat form the options too.
_NAME_IN_OPTIMIZER = re.compile(r"(?:state|param_groups)\.(.+)\.[^.]+")


def renamed(stored: Tree, rename: Rename) -> Tree:
    """Move or drop each leaf by its dotted path. What moves together keeps its containers."""
    for place, (path, leaf) in enumerate(_leaves(stored)):
        if isinstance(leaf, Unread) and path:
            leaf.origin = Origin(place, path[-1])
    return _moved(stored, rename, finds_optimizers=True)


def _moved(stored: Tree, rename: Rename, finds_optimizers: bool) -> Tree:
    sources: dict[str, str] = {}

    def moves(node: Tree, path: str) -> list[tuple[str, Tree]]:
        branch = split_entries(node)
        if branch is None:
            return [(target, node) for target in target_of(path)]
        if finds_optimizers and any(str(key).startswith("param_groups") for key in branch.keys):
            rests = (".".join(map(str, keys)) for keys, _ in _leaves(node))
            targets = {rest: target for rest in rests for target in target_of(_join(path, rest))}
            if move := _optimizer_move(node, targets):
                return [move]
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


def _optimizer_move(state: Tree, targets: dict[str, str]) -> tuple[str, Tree] | None:
    """Keep an optimizer's state in one piece, with its groups naming the keys of its moments.

    Return None if the targets of its leaves take it apart.
    """
    parts = (target.rpartition("param_groups") for target in targets.values())
    start = next((start for start, found, _ in parts if found), None)
    if start is None or not all(target.startswith(start) for target in targets.values()):
        return None
    inner = {rest: target.removeprefix(start) for rest, target in targets.items()}
    moved = _moved(state, inner.get, finds_optimizers=False)
    if moved is state:
        return start.removesuffix("."), state
    found = (map(_NAME_IN_OPTIMIZER.fullmatch, pair) for pair in inner.items())
    names = {old[1]: new[1] for old, new in found if old and new and old[1] != new[1]}
    moved = Rekeyed(moved)
    moved.old_names = {new: old for old, new in names.items()}
    groups = moved.get("param_groups")
    listed = [] if not isinstance(groups, list) else [g for g in groups if isinstance(g, dict)]
    for params in (group["params"] for group in listed if isinstance(group.get("params"), list)):
        if taken := [name for name in moved.old_names if name in params and name not in names]:
            raise ValueError(f"rename gives an optimizer two parameters named {taken[0]!r}")
        params[:] = [names.get(name, name) if isinstance(name, str) else name for name in params]
    return start.removesuffix("."), moved


def _leaves(node: Tree, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Tree]]:
    if branch := split_entries(node):
        for key, child in zip(branch.keys, branch.children, strict=True):
            yield from _leaves(child, (*path, key))
    else:
        yield path, node


def _join(path: str, key: Hashable) -> str:
    return f"{path}.{key}" if path else str(key)


def _depth(move: tuple[str, Tree]) -> int:
    """Sort containers first, so that they can take leaves in."""
    return move[0].count(".") if split_entries(move[1]) else 1 << 30


def _start_of(moved: list[tuple[str, Tree]], key: Hashable, child: Tree) -> str | None:
    """Return where a child's container would have to go to take it along."""
    match moved:
        case [(target, node)] if node is child and f".{target}".endswith(f".{key}"):
            return target.removesuffix(str(key)).removesuffix(".")
    return None


def _insert(entries: dict[Any, Tree], key: Hashable, node: Tree) -> None:
    """Add an entry, inside any container that the start of its key names."""
    spelt = {str(own): own for own in entries} if "." in str(key) or key in entries else {}
    for start in (str(key), *starts_of(str(key))) if spelt else ():
        if start in spelt and (branch := split_entries(entries[spelt[start]])):
            inner = entries[spelt[start]] = Rekeyed(zip(branch.keys, branch.children, strict=True))
            rest = str(key)[len(start) + 1 :]
            more: Mapping[Any, Tree] = {rest: node} if rest else _entries(node)
            for inner_key, child in more.items():
                _insert(inner, inner_key, child)
            return
    entries[key] = node


def _entries(node: Tree) -> dict[Hashable, Tree]:
    branch = split_entries(node)
    if branch is None:
        raise ValueError("rename gives one path to both a value and a container")
    return dict(zip(branch.keys, branch.children, strict=True))
