"""Which stored moments belong to which live parameter.

torch goes by position, and mixes them up when layers are declared in another order. So a
parameter is known first by the array of the file that it was loaded from, then by its name, and by
its position only where nothing else tells. Names are compared as they were before `rename`.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from ..bare_keys import bare_name
from ..restorer import Matched, MisfitError, State, Surroundings, Unread, Variant
from .modules import tie_of

Label = Hashable | None


class Pairing(NamedTuple):
    """A live parameter, with what the file has for it.

    Attributes:
        parameter: The live one.
        number: Its key in the stored state; None if it has none there.
        weights: The stored values of the parameter itself, if they are loaded too.
    """

    parameter: Tensor
    number: Hashable
    weights: Unread | None


def pair(stored: State, optimizer: Optimizer, around: Surroundings) -> list[list[Pairing]]:
    """Return the pairing of each parameter, by group, or raise `MisfitError`."""
    groups = [group["params"] for group in optimizer.param_groups]
    found = [own for group in _in_the_tree(optimizer, around) for own in group]
    weights = [next((each.stored for each in own if each.stored), None) for own in found]
    numbers = [number for group in stored["param_groups"] for number in group["params"]]

    labels = _labels_by_key(around, weights) or _labels_by_name(stored, optimizer, found, around)
    if labels is None:
        if not have_same_sizes(stored, optimizer):
            stored_sizes, sizes = _sizes(stored["param_groups"]), _sizes(optimizer.param_groups)
            raise MisfitError(
                f"has groups of {stored_sizes} parameters in the file, but of {sizes} in `like`"
            )
        if any(each.is_absent for own in found for each in own):
            raise MisfitError("has its moments by position, and the file lacks some of its weights")
        if _are_renamed(found) and not _keep_their_order(stored, optimizer, found):
            raise MisfitError(
                "has its moments by position, and `rename` changes the order of their parameters; "
                "declare the layers in the order of the file, or load the optimizer on its own"
            )
        positions: Sequence[int | None] = range(len(numbers))
    else:
        positions = _positions(*labels, is_strict=around.is_strict and "pooled" not in stored)
        if around.is_strict and None in positions:
            raise MisfitError(f"has no moments for {labels[1][positions.index(None)]} in the file")
    saved_group = [at for at, group in enumerate(stored["param_groups"]) for _ in group["params"]]
    rows = iter(zip(positions, weights, found, strict=True))
    pairings: list[list[Pairing]] = []
    for at, group in enumerate(groups):
        pairings.append([])
        for parameter, (position, loaded, own) in zip(group, rows, strict=False):
            keeps_its_values = bool(own) and loaded is None
            if position is not None and saved_group[position] != at:
                name = loaded.tie if loaded else f"parameter {position}"
                raise MisfitError(
                    f"has {name} in group {saved_group[position]} in the file, but {at} in `like`"
                )
            number = None if position is None or keeps_its_values else numbers[position]
            pairings[-1].append(Pairing(parameter, number, loaded))
    return pairings


def by_position(given: State, optimizer: Optimizer) -> list[Pairing]:
    """Pair a state as torch does when it loads it."""
    numbers = [number for group in given["param_groups"] for number in group["params"]]
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    return [Pairing(*pair, None) for pair in zip(parameters, numbers, strict=True)]


def unflattened(stored: State, optimizer: Optimizer, around: Surroundings) -> State:
    """Undo DCP's `flatten_optimizer_state_dict`, and return any other state as it is.

    That form has the keys "state.NAME.MOMENT" and "param_groups.NAME.OPTION", and no groups. So
    each parameter is taken to have been in the group that it is in now.
    """
    tables: dict[str, dict[str, State]] = {"state": {}, "param_groups": {}}
    for key, value in stored.items() if isinstance(stored, dict) else ():
        table, _, rest = str(key).partition(".")
        name, _, field = rest.rpartition(".")
        if table not in tables or not name:
            return stored
        tables[table].setdefault(name, {})[field] = value
    states, options = tables.values()
    if not options or not states.keys() <= options.keys():
        return stored
    group_of: dict[str, int] = {}
    for at, found in enumerate(_in_the_tree(optimizer, around)):
        given = _as_in_the_file(_names([optimizer.param_groups[at]]), around)
        group_of = dict.fromkeys(given, at) | group_of
        group_of |= {name: at for own in found for name in _names_of(own, around)}
    groups: list[State] = [group | {"params": []} for group in optimizer.param_groups]
    for (name, own), old in zip(options.items(), _as_in_the_file(options, around), strict=True):
        group = groups[group_of.get(old, 0)]
        if group["params"] and _plain(own) != _plain(options[group["params"][0]]):
            first = group["params"][0]
            raise MisfitError(f"has other options for {name} than for {first}, but one group")
        group.update(own, params=[*group["params"], name])
    return {"state": states, "param_groups": groups}


def check_flat_names(optimizer: Optimizer, around: Surroundings) -> None:
    """Refuse flat moments that an owner took by path, if `rename` has moved only their weights."""
    found = (x for group in _in_the_tree(optimizer, around) for own in group for x in own)
    old = {bare_name(str(x.name)): _name_in_the_file(x) for x in found}
    unmoved = {str(x.name) for x in around.matched if _name_in_the_file(x) == x.name}
    for key in sorted(key for key in unmoved if key.startswith("state.")):
        name, _, moment = key.removeprefix("state.").rpartition(".")
        if old.get(name, name) != name and f"state.{old[name]}.{moment}" in unmoved:
            raise ValueError(
                f"expected the {moment} of {old[name]} for {name}, as `rename` gives it those "
                "weights, found its own; rename the optimizer's paths too"
            )


def have_same_sizes(stored: State, optimizer: Optimizer) -> bool:
    """Tell whether each group has as many parameters in a stored state as it has now."""
    return _sizes(stored["param_groups"]) == _sizes(optimizer.param_groups)


def pooled(variants: Sequence[Variant]) -> Variant | None:
    """Join the states of optimizers that had other parameters on each rank, as a pipeline's do."""
    seen: dict[str, tuple[int, State]] = {}
    groups: list[State] = []
    for state, keys in variants:
        numbered = [(at, n) for at, g in enumerate(state["param_groups"]) for n in g["params"]]
        if keys is None or None in keys or len(keys) != len(numbered):
            return None
        if not state["state"].keys() <= {number for _, number in numbered}:
            return None
        for at, group in enumerate(state["param_groups"]):
            options = {k: v for k, v in group.items() if k not in ("params", "param_names")}
            groups += [options] * (at == len(groups))
            if options != groups[at]:
                return None
        for key, (at, number) in zip(keys, numbered, strict=True):
            moments = at, state["state"].get(number, {})
            if seen.setdefault(str(key), moments) != moments:
                return None
    keys = sorted(seen, key=lambda key: seen[key][0])
    for at, options in enumerate(groups):
        options["params"] = [number for number, key in enumerate(keys) if seen[key][0] == at]
    states = {number: seen[key][1] for number, key in enumerate(keys) if seen[key][1]}
    return Variant({"state": states, "param_groups": groups, "pooled": True}, keys)


def _in_the_tree(optimizer: Optimizer, around: Surroundings) -> list[list[list[Matched]]]:
    """Return, by group, the places in `like` of each parameter."""
    by_tie: dict[Hashable, list[Matched]] = {}
    for each in around.matched:
        by_tie.setdefault(tie_of(each.array), []).append(each)
    by_tie.pop(None, None)
    return [[by_tie.get(tie_of(x), []) for x in each["params"]] for each in optimizer.param_groups]


def _plain(options: dict[str, State]) -> dict[str, State]:
    """Leave out the tensors, whose values are not read yet."""
    return {name: value for name, value in options.items() if not isinstance(value, Unread)}


def _labels_by_key(
    around: Surroundings, weights: list[Unread | None]
) -> tuple[list[Label], list[Label]] | None:
    """Label both sides by the file's keys of the parameters, as far as this load reads those."""
    if around.parameters is None or not any(weights) or not any(around.parameters):
        return None
    loaded = {each.stored.tie for each in around.matched if each.stored}
    is_complete = all(weights) or not around.is_strict
    saved = [key if is_complete or key in loaded else None for key in around.parameters]
    return list(saved), [each and each.tie for each in weights]


def _labels_by_name(
    stored: State, optimizer: Optimizer, found: list[list[Matched]], around: Surroundings
) -> tuple[list[Label], list[Label]] | None:
    """Label both sides by the names that the optimizers were given, or that a module has."""
    numbers = [number for group in stored["param_groups"] for number in group["params"]]
    is_keyed_by_name = all(isinstance(number, str) for number in numbers)  # as DCP saves it
    saved = _as_in_the_file(numbers, around) if is_keyed_by_name else _names(stored["param_groups"])
    if not saved or len(set(saved)) != len(numbers):
        return None
    in_modules = [_names_of(own, around) for own in found]
    known = set(saved)
    by_module = [next((name for name in own if name in known), None) for own in in_modules]
    given = _as_in_the_file(_names(optimizer.param_groups), around)
    if _are_renamed(found):  # then the name that an optimizer was given may have been another's
        if not is_keyed_by_name and not any(by_module):
            return None
        rows = zip_longest(by_module, in_modules, given)
        return list(saved), [name or (own[0] if own else other) for name, own, other in rows]
    for live in given, by_module:
        if set(live) == known:
            return list(saved), list(live)
    if len(given) == len(found):
        return list(saved), list(given)
    if is_keyed_by_name and all(in_modules):
        return list(saved), [
            name or own[0] for name, own in zip(by_module, in_modules, strict=True)
        ]
    return None


def _as_in_the_file(names: Iterable[str], around: Surroundings) -> list[str]:
    return [bare_name(around.old_names.get(name, name)) for name in names]


def _names_of(own: list[Matched], around: Surroundings) -> list[str]:
    """Return what a file's optimizer may call a parameter, first by the keys of its weights."""
    names = [bare_name(str(each.name)) for each in own]
    changed = _as_in_the_file(filter(around.old_names.__contains__, names), around)
    return [*map(_name_in_the_file, own), *changed]


def _name_in_the_file(each: Matched) -> str:
    return bare_name(str(((each.stored and each.stored.origin) or each).name))


def _are_renamed(found: list[list[Matched]]) -> bool:
    return any(_name_in_the_file(x) != bare_name(str(x.name)) for own in found for x in own)


def _keep_their_order(stored: State, optimizer: Optimizer, found: list[list[Matched]]) -> bool:
    """Tell whether the weights, and any names, are in the same order in the file as in `like`."""
    places = [
        [(x.place, x.stored.origin.place) for x in own if x.stored and x.stored.origin]
        for own in found
    ]
    in_the_file = [place for _, place in sorted(min(own) for own in places if own)]
    saved = {name: at for at, name in enumerate(_names(stored["param_groups"]))}
    have_moved = (
        saved.get(name, at) != at for at, name in enumerate(_names(optimizer.param_groups))
    )
    return in_the_file == sorted(in_the_file) and not any(have_moved)


def _positions(saved: list[Label], live: list[Label], is_strict: bool) -> list[int | None]:
    """Return where each live label is among the saved ones. Those without one go by their order."""
    where = {label: at for at, label in enumerate(saved) if label is not None}
    unlabelled = iter([at for at, label in enumerate(saved) if label is None])
    positions = [next(unlabelled, None) if label is None else where.get(label) for label in live]
    if is_strict and None not in positions and len(positions) != len(saved):
        at = min(set(range(len(saved))) - set(positions))
        raise MisfitError(
            f"has moments for {saved[at] or f'parameter {at}'} in the file, which is not among its "
            "parameters in `like`; if the run has added a group, add it before you resume"
        )
    return positions


def _sizes(groups: list[State]) -> list[int]:
    return [len(group["params"]) for group in groups]


def _names(groups: list[State]) -> list[str]:
    """Return the names of an optimizer's parameters, which it has if it was given them."""
    lists = [group["param_names"] for group in groups if isinstance(group.get("param_names"), list)]
    return [bare_name(str(name)) for names in lists for name in names]
