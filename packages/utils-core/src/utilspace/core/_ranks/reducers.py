"""For each kind of leaf: what a rank sends of it, and how the states of all ranks combine."""

import copy
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from .._frameworks.lookup import array_kind
from .._metrics.numbers_dict import NumbersDict
from .._metrics.replicas import mesh_of
from .._metrics.stats import Stats
from .._metrics.text.accumulator import Accumulator
from .._trees.aliases import Tree
from .._trees.walk import leaves_with_paths
from .arrival import restore_types
from .sums import FromNumpy, add_up

_METHODS = "state_dict", "load_state_dict", "merge"


class Reducer(Protocol):
    """One leaf of what is reduced. The leaf itself never changes."""

    kind: str
    """Names the type for messages. It must be the same on all ranks."""

    mesh: int | None
    """Equal for ranks whose whole states are copies of one. Single arrays say so themselves."""

    def state(self) -> Tree:
        """Return what to send."""

    def combine(self, states: dict[int, Tree], from_numpy: FromNumpy) -> object:
        """Return the result, given by rank each state that counts."""

    def copy(self) -> object:
        """Return the result where there is no other rank."""


def is_accumulator(node: object) -> bool:
    """Tell whether something has `state_dict`, `load_state_dict` and `merge`."""
    return not _missing_methods(node)


def reducer_for(leaf: Any) -> Reducer:
    """Return the reducer of a leaf, or raise a TypeError that says what it lacks."""
    if isinstance(leaf, NumbersDict) and type(leaf).merge is NumbersDict.merge:
        return _SumsByKey(leaf)
    if isinstance(leaf, Accumulator) and type(leaf).state_dict is Accumulator.state_dict:
        # Use the pickled state, which loads with any settings. Then `merge` reports a mismatch,
        # and names the same rank everywhere.
        return _Merge(leaf, leaf.__getstate__(), load="__setstate__")
    if is_accumulator(leaf):
        return _Merge(leaf, leaf.state_dict(), load="load_state_dict")
    if leaf is None or isinstance(leaf, numbers.Number) or array_kind(leaf):
        return _Sum(leaf)
    found = type(leaf).__name__
    missing = _missing_methods(leaf)
    if len(missing) < len(_METHODS):
        found += f", which lacks {' and '.join(missing)}"
    raise TypeError(
        "expected a number, an array, or an object with state_dict, load_state_dict and merge, "
        f"found {found}"
    )


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` in front of the message of a TypeError or ValueError."""
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{place}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


class _Sum:
    """A number, an array, or None for nothing to add."""

    kind = "number or array"
    mesh: int | None = None

    def __init__(self, value: Any) -> None:
        self._value = value

    def state(self) -> Tree:
        return self._value

    def combine(self, states: dict[int, Tree], from_numpy: FromNumpy) -> object:
        shapes = {rank: state.shape for rank, state in states.items() if hasattr(state, "shape")}
        first = min(shapes, default=0)
        for rank, shape in shapes.items():
            if shape != shapes[first]:
                raise ValueError(
                    f"expected the shape {shapes[first]} as on rank {first}, "
                    f"found {shape} on rank {rank}"
                )
        return add_up(states.values(), from_numpy)

    def copy(self) -> object:
        return copy.deepcopy(self._value, _detached([self._value]))


class _SumsByKey:
    """A `NumbersDict`. Its sums are taken at once, which is more exact than rank by rank."""

    kind = "NumbersDict"
    mesh: int | None = None

    def __init__(self, numbers: NumbersDict) -> None:
        self._numbers = numbers

    def state(self) -> Tree:
        return {"dict": self._numbers.dict, "value": self._numbers.value}

    def combine(self, states: dict[int, Tree], from_numpy: FromNumpy) -> object:
        result = copy.copy(self._numbers)
        result.dict = {}
        for key in dict.fromkeys(key for state in states.values() for key in state["dict"]):
            values = [state["dict"].get(key, state["value"]) for state in states.values()]
            with naming(f"cannot add up {key!r} across ranks"):
                result.dict[key] = add_up(values, from_numpy)
        with naming("cannot add up the broadcast values across ranks"):
            result.value = add_up([state["value"] for state in states.values()], from_numpy)
        return result

    def copy(self) -> object:
        memo = {id(key): key for key in self._numbers.dict} | _detached(self._numbers.values())
        return copy.deepcopy(self._numbers, memo)


class _Merge:
    """Any accumulator. Each rank's state is loaded into a copy of it, and the copies are merged."""

    def __init__(self, accumulator: object, state: Tree, load: str) -> None:
        self.kind = _type_name(accumulator)
        self.mesh = _mesh_of_accumulator(accumulator, state)
        self._state = state
        self._load = load
        # Copy before the exchange, so that a failure to copy is reported to all ranks.
        self._template = _deep_copy(accumulator, self._state)

    def state(self) -> Tree:
        return self._state

    def combine(self, states: dict[int, Tree], from_numpy: FromNumpy) -> object:
        total = None
        for rank, state in states.items():
            with naming(f"rank {rank}"):
                part = _deep_copy(self._template, None)
                state = restore_types(state, self._state, lambda sent: from_numpy(sent.array))
                part = _call(part, self._load, state)
                total = part if total is None else _call(total, "merge", part)
        return total

    def copy(self) -> object:
        return self._template


def _mesh_of_accumulator(accumulator: object, state: Tree) -> int | None:
    """Return the mesh of an accumulator that holds replicated arrays alone; refuse a mixture.

    `merge` takes all of a state or nothing, so it cannot count one part once and add up the rest.
    """
    if isinstance(accumulator, Stats):
        meshes = accumulator._meshes
    else:
        leaves = leaves_with_paths(state)
        notes = ("version",), ("meshes",)
        meshes = {mesh_of(x) for path, x in leaves if x is not None and path[:1] not in notes}
    if len(meshes) > 1:
        raise ValueError(
            "expected either this rank's own data or data that is replicated over ranks, found "
            f"both in one {type(accumulator).__name__}; give it this rank's part of each array, "
            "or do not reduce it if it has seen the whole batches"
        )
    return next(iter(meshes), None)


def _missing_methods(node: object) -> list[str]:
    return [name for name in _METHODS if not callable(getattr(type(node), name, None))]


def _type_name(accumulator: object) -> str:
    """Name the class, or the one of ours that it derives from."""
    for base in type(accumulator).__mro__:
        if base.__module__ == "utilspace.core":
            return base.__name__
    return type(accumulator).__name__


def _call(accumulator: Any, method: str, argument: object) -> Any:
    """Call a method that changes the accumulator or, if that is immutable, returns a new one."""
    returned = getattr(accumulator, method)(argument)
    return returned if isinstance(returned, type(accumulator)) else accumulator


def _deep_copy(accumulator: object, state: Tree) -> Any:
    attributes = getattr(accumulator, "__dict__", {}).values()
    values = [*attributes, *(leaf for _, leaf in leaves_with_paths(state))]
    memo = _detached([value for value in values if getattr(value, "grad_fn", None) is not None])
    if isinstance(accumulator, Stats):
        memo[id(accumulator.format_str)] = accumulator.format_str
    return copy.deepcopy(accumulator, memo)


def _detached(values: list[Any]) -> dict[int, Any]:
    """Return a memo for `deepcopy`, which refuses the tensors of an autograd graph."""
    tensors = [value for value in values if array_kind(value) == "torch"]
    return {id(tensor): tensor.detach().clone() for tensor in tensors}
