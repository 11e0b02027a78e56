"""What an adapter tells the rest of core about a framework's arrays and live objects."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from .._arrays.boxes import Box
from .._arrays.casting import bits_by_ml_dtypes
from .._arrays.extra_dtypes import StoredArray
from .._arrays.sources import Source
from .._arrays.specs import ArraySpec
from .._arrays.traits import Traits

Array: TypeAlias = Any
"""An array of NumPy, torch, JAX or a syna-style library."""

State: TypeAlias = Any
"""What describes a live object: any nesting of containers."""


class ShardedArrayError(TypeError, ValueError):
    """Some of an array's values are on other ranks. Callers catch either base class for that."""

    @classmethod
    def about(cls, kind: str, sharding: str | None, whole: str, part: str) -> "ShardedArrayError":
        """Return the error with the expressions that give all values, and this rank's."""
        return cls(
            f"expected all values on this rank, found a {kind} sharded over several processes "
            f"({sharding}); gather it first with {whole} on every rank, or take this rank's part "
            f"with {part}"
        )

    def at(self, leaf: str) -> "ShardedArrayError":
        """Return this error with the name of the leaf."""
        return ShardedArrayError(f"cannot use {leaf}: {self}")


class Shard(NamedTuple):
    """A box of an array that this rank holds.

    Attributes:
        box: Where it lies in the whole array.
        data: Its values, as an array that is not sharded.
        holders: The ranks that have the same box. None if the array's mesh leaves out some
            ranks, or it has no mesh.
    """

    box: Box
    data: Array
    holders: tuple[int, ...] | None = None


class ArrayInfo(NamedTuple):
    """An array as it is saved. Finding this out touches none of its data.

    Attributes:
        spec: Its whole shape, and its dtype.
        traits: What else it has.
        shards: The boxes that this rank holds: one, unless it is sharded.
        sharding: Equal for arrays that are spread over devices alike; None if it is not spread.
    """

    spec: ArraySpec
    traits: Traits
    shards: Sequence[Shard]
    sharding: Hashable = None


class Location(NamedTuple):
    """Where an array is, in words. An abstract one has no device."""

    device: str | None
    sharding: str | None = None


class Composite(dict[str, Any]):
    """An array that is stored as the plain arrays and values that it is made of."""

    def is_complete(self) -> bool:
        """Tell whether the entries from a file include the layout and the shape."""
        match self:
            case {"layout": str(), "shape": tuple(shape)}:
                return all(isinstance(length, int) for length in shape)
        return False


class Unread(ABC):
    """An array in a stored state, which has not been read yet."""

    @property
    @abstractmethod
    def spec(self) -> ArraySpec:
        """The shape and dtype."""

    @property
    @abstractmethod
    def was_sharded(self) -> bool:
        """Whether it was saved in several boxes."""


class MisfitError(ValueError):
    """A stored state does not fit a live object. Each argument ends a sentence about it.

    Without arguments, the state is another kind of thing altogether.
    """


Leaves = Callable[[State], Iterable[Any]]
"""Walks a tree."""


class Restorer:
    """Takes the state of one live object, and puts a stored one back.

    This class serves any object with `state_dict` and `load_state_dict`.

    Attributes:
        live: The object.
        strictness: What a stored state must share with the template. An object's state may grow
            as it runs, so by default only the object can judge what fits.
        framework: Whose arrays the state gets where the template has none; None for those of
            the backend that is loading.
        takes_cast: Whether `cast=True` applies to the state.
    """

    strictness: Literal["nothing", "keys", "all"] = "nothing"
    framework: str | None = None
    takes_cast = True

    def __init__(self, live: Any) -> None:
        self.live = live

    def state(self) -> State:
        """Return the object's state."""
        return self.live.state_dict()

    def own_state(self) -> State:
        """Return what this rank must save if every other saves its own too."""
        return self.state()

    def fit(self, stored: State, leaves: Leaves) -> tuple[State, State]:
        """Return a stored state as the object needs it, and a template that places its arrays.

        Raises:
            MisfitError: If the object cannot take it.
        """
        template = self.state()
        if isinstance(template, Mapping) and not isinstance(stored, Mapping):
            raise MisfitError
        return stored, template

    def target(self, leaf: Array) -> Array | None:
        """Return the array that must be filled in place for a leaf of the template, if any."""
        return None

    def inner(self, stored: State, template: State) -> "Restorer | None":
        """Return the restorer of an object that made this part of the state, if there is one."""
        return None

    def held(self) -> Iterable[Array]:
        """Return the arrays outside its state that the object goes on using."""
        return ()

    def restore(self, state: State) -> None:
        """Put a state back."""
        self.live.load_state_dict(state)


class Stager:
    """Copies arrays out for one background save after another."""

    def copy_out(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> list[NDArray[Any]]:
        """Return the values in host memory that stays as it is until the next call."""
        raise NotImplementedError


class Framework(ABC):
    """The adapter of one framework. The defaults suit one whose arrays are never sharded."""

    name: str

    # Looking at an array. Nothing here communicates.

    @abstractmethod
    def to_numpy(self, array: Array, *, briefly: bool = False) -> NDArray[Any]:
        """Return all values. With `briefly`, the result is dropped before the array changes."""

    @abstractmethod
    def locate(self, array: Array) -> Location | None:
        """Say where an array is, abstract or not; None for anything else."""

    @abstractmethod
    def tie(self, array: Array) -> Hashable | None:
        """Return what is equal for arrays that are the same memory, while they are alive."""

    def whole(self, array: Array) -> Array:
        """Return an array that is not sharded, or raise `ShardedArrayError`."""
        return array

    def local_parts(self, array: Array) -> list[Array]:
        """Return the distinct parts that this rank has."""
        return [array]

    def when_computed(self, array: Array, action: Callable[[Array], None]) -> bool:
        """If an array is being traced, arrange a call with its values and return True."""
        return False

    # Saving an array.

    @abstractmethod
    def describe(self, array: Array) -> ArrayInfo:
        """Describe an array, or raise TypeError or ValueError if it cannot be saved."""

    @abstractmethod
    def source(self, data: Array, spec: ArraySpec) -> Source:
        """Return the values of a shard, to be written while they do not change."""

    @abstractmethod
    def stager(self) -> Stager:
        """Return a new stager for this framework's shards."""

    def split(self, array: Array) -> Composite | None:
        """Take apart an array that is made of others, as a sparse one is."""
        return None

    # Loading an array.

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        """Return the boxes that this rank needs to be sharded as `like` is; None for all."""
        return None

    @abstractmethod
    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        """Make an array from those boxes, placed as `like` is unless that is None."""

    def join(self, parts: Mapping[str, Any], like: Array, cast: bool) -> Array:
        """Undo `split`, or raise ValueError."""
        raise NotImplementedError

    def placement(self, like: Array) -> Hashable | None:
        """Return what is equal where tied arrays can be built as one; None if they never are."""
        return None

    def memory(self, target: Array, spec: ArraySpec) -> NDArray[Any] | None:
        """Return the memory of this rank's part of an array, if a box can be read into it."""
        return None

    def fill(self, target: Array, pieces: Sequence[StoredArray]) -> None:
        """Write the boxes that this rank needs into an existing array."""
        raise NotImplementedError

    def to_bits(self, values: NDArray[Any], dtype: str) -> NDArray[Any]:
        """Round numbers to a dtype that NumPy lacks, and return the bits."""
        return bits_by_ml_dtypes(values, dtype)

    # Other values.

    def restorer(self, node: object) -> Restorer | None:
        """Return the restorer of one of the framework's own live objects."""
        return None

    def owner(self, node: object) -> Restorer | None:
        """Return a restorer for a user's object, which may hold the framework's."""
        return None

    @abstractmethod
    def name_of(self, value: object) -> tuple[str, str] | None:
        """Return "dtype" or "device" and its name, if the value is one of this framework's."""

    @abstractmethod
    def named(self, noun: str, name: str) -> object:
        """Undo `name_of`; return None if there is no such thing here."""

    def get_random_state(self) -> dict[str, State]:
        """Return the state of each global generator by name, as plain values and NumPy arrays."""
        return {}

    def set_random_state(self, states: Mapping[str, State]) -> None:  # noqa: B027
        """Restore those of this framework's generators that have a state there."""

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seed the global generators with a number below 2**32."""
