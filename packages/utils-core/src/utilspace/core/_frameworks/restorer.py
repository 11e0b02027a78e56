"""How the state of a live object is taken, and a stored one put back."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from .._arrays.specs import ArraySpec
from .._arrays.traits import Traits

State: TypeAlias = Any
"""What describes a live object: any nesting of containers."""

Strictness = Literal["nothing", "tensors", "keys", "all"]


class MisfitError(ValueError):
    """A stored state does not fit a live object. The message ends a sentence about it.

    Without a message, the state is another kind of thing altogether.
    """


class Origin(NamedTuple):
    """Where an array was before `rename`: its place among those of the file, and its own key."""

    place: int
    name: object


class Unread(ABC):
    """An array in a stored state, which has not been read yet.

    Attributes:
        origin: None unless the load has a `rename`.
    """

    origin: Origin | None = None

    @property
    @abstractmethod
    def spec(self) -> ArraySpec:
        """The shape and dtype."""

    @property
    @abstractmethod
    def traits(self) -> Traits:
        """What else it had when it was saved."""

    @property
    @abstractmethod
    def tie(self) -> str:
        """Its key in the file, or that of the first tensor that it was tied to."""

    @property
    @abstractmethod
    def was_sharded(self) -> bool | None:
        """Whether it was spread over devices; None if the file does not tell."""


class Placement(NamedTuple):
    """In a template, an array that only shows where a new one goes and is never filled."""

    array: Any


class Matched(NamedTuple):
    """An array of `like`, the stored one that it gets or else None, its own key and place.

    One that gets none is either absent from the file, or does not fit.
    """

    array: Any
    stored: Unread | None
    name: object
    place: int = 0
    is_absent: bool = False


class Variant(NamedTuple):
    """A stored state, and the keys in the file of its optimizer's parameters if they were noted."""

    state: State
    parameters: Sequence[str | None] | None


class Surroundings(NamedTuple):
    """What a restorer may know of the load that it is part of.

    Attributes:
        leaves: Walks a tree.
        is_resume: Whether a run goes on from it.
        is_strict: Whether all must fit, or else as much as does is loaded.
        had_accelerator: Whether any array of the file was on one.
        matched: The arrays of `like` that have been held against the file so far.
        parameters: As in a `Variant`, for the state at hand.
        saved_type: The name of the class that gave that state, if the file tells.
        old_names: By each name that `rename` has changed in that state, the one in the file.
    """

    leaves: Callable[[State], Iterable[Any]]
    is_resume: bool
    is_strict: bool
    had_accelerator: bool
    matched: Sequence[Matched] = ()
    parameters: Sequence[str | None] | None = None
    saved_type: object = None
    old_names: Mapping[str, str] = {}


class Restorer:
    """Takes the state of one live object, and puts a stored one back.

    This class serves an object with `state_dict` and `load_state_dict`, or else with `get_state`
    and `set_state`.

    Attributes:
        live: The object.
        strictness: What a stored state must share with the template: "all" paths and shapes, its
            "keys", or its "tensors". A state may grow as its object runs, but one that lacks a
            tensor of the fresh state would leave that as it is if the object loads leniently.
        framework: Whose arrays the state gets where nothing else tells; None for those of the
            backend that is loading.
        takes_cast: Whether `cast=True` applies to the state.
        may_be_copied: Whether the object is nothing but its state and its kind, so that a deep
            copy can stand for another one that `like` lacks.
        fits_last: Whether `fit` needs all other arrays of `like` to have been matched.
    """

    strictness: Strictness = "tensors"
    framework: str | None = None
    takes_cast = True
    may_be_copied = False
    fits_last = False

    def __init__(self, live: Any) -> None:
        self.live = live
        self._has_state_dict = has_methods(live, "state_dict", "load_state_dict")
        if self.strictness == "tensors" and has_methods(live, "merge"):
            self.strictness = "nothing"  # an accumulator's keys come and go with its data
            self.may_be_copied = True

    # Saving.

    def state(self) -> State:
        """Return the object's state."""
        return self.live.state_dict() if self._has_state_dict else self.live.get_state()

    def own_state(self) -> State:
        """Return what this rank must save if every other saves its own too."""
        return self.state()

    def parameters_of(self, part: Mapping[Any, State]) -> Sequence[Any] | None:
        """If a part of that state is an optimizer's, return its parameters in order."""
        return None

    def buffers(self) -> Iterable[Any]:
        """Return the arrays of which data-parallel ranks may each have their own version."""
        return ()

    # Loading.

    def fit(self, stored: State, around: Surroundings) -> tuple[State, State]:
        """Return a stored state as the object needs it, and a template that places its arrays.

        Raises:
            MisfitError: If the object cannot take it.
        """
        template = self.state()
        if isinstance(template, Mapping) and not isinstance(stored, Mapping):
            raise MisfitError
        return stored, template

    def copy(self) -> Any:
        """Return another such object, if `may_be_copied`."""
        return copy.deepcopy(self.live)

    def pool(self, variants: Iterable[Variant]) -> Variant | None:
        """Make one state of those that different ranks saved, if that can be done."""
        return None

    def target(self, leaf: Any, stored: State) -> Any:
        """Return the array that must be filled in place for a leaf of the template, or None."""
        return None

    def converts(self, leaf: Any) -> bool:
        """Tell whether the object will copy what it gets for a tensor into one of that dtype."""
        return False

    def inner(self, stored: State, template: State) -> "Restorer | None":
        """Return the restorer of an object that made this part of the state, if there is one."""
        return None

    def held(self) -> Iterable[Any]:
        """Return the arrays outside its state that the object goes on using."""
        return ()

    def stands_alone(self) -> bool:
        """Tell whether the object can take its state before any model has its weights."""
        return type(self).restore is Restorer.restore

    def check(self, state: State) -> None:
        """Raise ValueError if the values of a state cannot be taken. Nothing has changed yet."""

    def restore(self, state: State) -> None:
        """Put a state back."""
        (self.live.load_state_dict if self._has_state_dict else self.live.set_state)(state)


def has_methods(node: object, *names: str) -> bool:
    """Tell whether an object, or a class, has all of some methods."""
    return all(callable(getattr(node, name, None)) for name in names)
