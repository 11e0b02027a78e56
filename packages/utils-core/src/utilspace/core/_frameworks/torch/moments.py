"""Which stored moments belong to which live parameter.

torch goes by position, and mixes them up when layers are declared in another order. So a
parameter is known first by the array of the file that it was loaded from, then by its name, and by
its position only where nothing else tells.
"""

from collections.abc import Hashable, Sequence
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

    labels = _labels_by_key(around, weights) or _labels_by_name(stored, optimizer, found)
    if labels is None:
        if not have_same_sizes(stored, optimizer):
            stored_sizes, sizes = _sizes(stored["param_groups"]), _sizes(optimizer.param_groups)
            raise MisfitError(
                f"has groups of {stored_sizes} parameters in the file, but of {sizes} in `like`"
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
        names = [bare_name(str(each.name)) for own in found for each in own]
        group_of |= dict.fromkeys([*names, *_names([optimizer.param_groups[at]])], at)
    groups: list[State] = [group | {"params": []} for group in optimizer.param_groups]
    for name, own in options.items():
        group = groups[group_of.get(bare_name(name), 0)]
        if group["params"] and _plain(own) != _plain(options[group["params"][0]]):
            first = group["params"][0]
            raise MisfitError(f"has other options for {name} than for {first}, but one group")
        group.update(own, params=[*group["params"], name])
    return {"state": states, "param_groups": groups}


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
    stored: State, optimizer: Optimizer, found: list[list[Matched]]
) -> tuple[list[Label], list[Label]] | None:
    """Label both sides by the names that the optimizers were given, or that a module has."""
    numbers = [number for group in stored["param_groups"] for number in group["params"]]
    is_keyed_by_name = all(isinstance(number, str) for number in numbers)  # as DCP saves it
    saved = list(map(bare_name, numbers)) if is_keyed_by_name else _names(stored["param_groups"])
    if not saved or len(set(saved)) != len(numbers):
        return None
    in_modules = [[bare_name(str(each.name)) for each in own] for own in found]
    known = set(saved)
    by_module = [next((name for name in own if name in known), None) for own in in_modules]
    given = _names(optimizer.param_groups)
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
