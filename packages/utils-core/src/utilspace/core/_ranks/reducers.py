"""For each kind of leaf: what a rank sends of it, and how the states of all ranks combine."""

import copy
import numbers
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from .._frameworks.lookup import array_kind
from .._metrics.numbers_dict import NumbersDict
from .._metrics.stats import Stats
from .._metrics.text.accumulator import Accumulator
from .._trees.aliases import Tree
from .._trees.branches import split_container, split_resizable
from .._trees.walk import leaves_with_paths
from .sums import FromNumpy, add_up
from .wire import Tensor

_METHODS = "state_dict", "load_state_dict", "merge"


class Reducer(Protocol):
    """One leaf of what is reduced. The leaf itself never changes."""

    kind: str
    """Names the type for messages. It must be the same on all ranks."""

    def state(self) -> Tree:
        """Return what to send."""

    def combine(self, states: list[Tree], from_numpy: FromNumpy) -> object:
        """Return the result, given what each rank sent."""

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

    def __init__(self, value: Any) -> None:
        self._value = value

    def state(self) -> Tree:
        return self._value

    def combine(self, states: list[Tree], from_numpy: FromNumpy) -> object:
        shapes = {rank: state.shape for rank, state in enumerate(states) if hasattr(state, "shape")}
        first = min(shapes, default=0)
        for rank, shape in shapes.items():
            if shape != shapes[first]:
                raise ValueError(
                    f"expected the shape {shapes[first]} as on rank {first}, "
                    f"found {shape} on rank {rank}"
                )
        return add_up(states, from_numpy)

    def copy(self) -> object:
        return copy.deepcopy(self._value, _detached([self._value]))


class _SumsByKey:
    """A `NumbersDict`. Its sums are taken at once, which is more exact than rank by rank."""

    kind = "NumbersDict"

    def __init__(self, numbers: NumbersDict) -> None:
        self._numbers = numbers

    def state(self) -> Tree:
        return {"dict": self._numbers.dict, "value": self._numbers.value}

    def combine(self, states: list[Tree], from_numpy: FromNumpy) -> object:
        result = copy.copy(self._numbers)
        result.dict = {}
        for key in dict.fromkeys(key for state in states for key in state["dict"]):
            values = [state["dict"].get(key, state["value"]) for state in states]
            with naming(f"cannot add up {key!r} across ranks"):
                result.dict[key] = add_up(values, from_numpy)
        with naming("cannot add up the broadcast values across ranks"):
            result.value = add_up([state["value"] for state in states], from_numpy)
        return result

    def copy(self) -> object:
        memo = {id(key): key for key in self._numbers.dict} | _detached(self._numbers.values())
        return copy.deepcopy(self._numbers, memo)


class _Merge:
    """Any accumulator. Each rank's state is loaded into a copy of it, and the copies are merged."""

    def __init__(self, accumulator: object, state: Tree, load: str) -> None:
        self.kind = _type_name(accumulator)
        self._state = state
        self._load = load
        # Copy before the exchange, so that a failure to copy is reported to all ranks.
        self._template = _deep_copy(accumulator, self._state)

    def state(self) -> Tree:
        return self._state

    def combine(self, states: list[Tree], from_numpy: FromNumpy) -> object:
        total = None
        for rank, state in enumerate(states):
            with naming(f"rank {rank}"):
                part = _deep_copy(self._template, None)
                part = _call(part, self._load, _restore_types(state, self._state, from_numpy))
                total = part if total is None else _call(total, "merge", part)
        return total

    def copy(self) -> object:
        return self._template


def _restore_types(received: Tree, own: Tree, from_numpy: FromNumpy) -> Tree:
    """Give a state the backend's arrays, and the containers of this rank's own state.

    A defaultdict, a deque or a dataclass travels as a plain dict or list, but `merge` needs it.
    """
    if isinstance(received, Tensor):
        return from_numpy(received.array)
    theirs = split_container(received)
    if theirs is None:
        return received
    ours = split_container(own)
    examples = {} if ours is None else dict(zip(ours.keys, ours.children, strict=True))
    children = [
        _restore_types(child, _example(own, examples, key), from_numpy)
        for key, child in zip(theirs.keys, theirs.children, strict=True)
    ]
    if ours is not None and list(ours.keys) == list(theirs.keys):
        return ours.rebuild(children)
    return (split_resizable(own, received) or theirs).rebuild(children)


def _example(container: Tree, children: dict[Hashable, Tree], key: Hashable) -> Tree:
    """Return what a container holds at `key`, or would hold there; None if that is unknown."""
    if key in children:
        return children[key]
    if isinstance(container, defaultdict) and container.default_factory:
        return container.default_factory()
    if isinstance(container, list | deque) and container:
        return container[0]
    return None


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
