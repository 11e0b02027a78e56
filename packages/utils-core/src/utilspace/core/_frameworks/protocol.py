"""What an adapter tells the rest of core about a framework's arrays and other values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from .._arrays.boxes import Box
from .._arrays.casting import bits_by_ml_dtypes
from .._arrays.extra_dtypes import StoredArray
from .._arrays.sources import Source
from .._arrays.specs import ArraySpec
from .._arrays.traits import Traits
from .restorer import Restorer, State

Array: TypeAlias = Any
"""An array of NumPy, torch, JAX or a syna-style library."""

HostValues = Callable[[], Iterable[NDArray[Any]]]
"""Yields the values of some arrays, each valid until the next. Any thread may call it, twice."""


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
        copy: Equal on the ranks whose boxes make up one copy of the array, of which there may be
            several. None if no other rank can have this box.
    """

    box: Box
    data: Array
    copy: int | None = 0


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


class Extent(NamedTuple):
    """The memory of this rank's part of an array that can be filled in place, in bytes."""

    device: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


class Composite(dict[str, Any]):
    """An array that is stored as the plain arrays and values that it is made of."""

    @property
    def is_sparse(self) -> bool:
        """Whether it is a sparse tensor, which these alone can make again."""
        return bool(self["layout"] != "subclass")

    def is_complete(self) -> bool:
        """Tell whether the entries from a file include the layout and the shape."""
        match self:
            case {"layout": str(), "shape": tuple(shape)}:
                return all(isinstance(length, int) for length in shape)
        return False


class Generator(NamedTuple):
    """A global random generator. Its state is plain values and NumPy vectors."""

    get: Callable[[], State]
    set: Callable[[State], object]
    seed: Callable[[int], object] | None


class Stager(ABC):
    """Brings the shards of one save after another into host memory."""

    @abstractmethod
    def copy_out(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> HostValues:
        """Take the values now. The arrays may then change, and are not kept alive."""

    @abstractmethod
    def stream(self, arrays: Sequence[Array], specs: Sequence[ArraySpec]) -> HostValues:
        """Take the values only as they are written, with little memory."""

    def reserve(self, arrays: Sequence[Array], share: float) -> None:  # noqa: B027
        """Start to allocate, on a thread, what `copy_out` needs for a share of these arrays."""


class Framework(ABC):
    """The adapter of one framework. The defaults suit arrays that are immutable and not sharded."""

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

    def checksums(self, shards: Sequence[Array], specs: Sequence[ArraySpec]) -> list[int]:
        """Return a number below 2**62 for each shard, which any change of its values changes."""
        return [source.checksum() for source in map(self.source, shards, specs)]

    @abstractmethod
    def stager(self) -> Stager:
        """Return a new stager for this framework's shards."""

    def split(self, array: Array) -> Composite | None:
        """Take apart an array that is made of others, as a sparse one is."""
        return None

    # Making a new array.

    def boxes(self, spec: ArraySpec, like: Array) -> list[Box] | None:
        """Return the boxes that this rank needs to be sharded as `like` is; None for all."""
        return None

    @abstractmethod
    def build(self, pieces: Sequence[StoredArray], traits: Traits, like: Array) -> Array:
        """Make an array from those boxes, placed as `like` is, or if that is None by the traits."""

    def accelerator(self, arrays: Iterable[Array]) -> object:
        """Return a `like` for this rank's accelerator, if any. The tree's arrays may tell it."""
        return None

    def placement(self, like: Array) -> Hashable | None:
        """Return what is equal where tied arrays can be built as one; None if they never are."""
        return None

    def to_bits(self, values: NDArray[Any], dtype: str) -> NDArray[Any]:
        """Round numbers to a dtype that NumPy lacks, and return the bits."""
        return bits_by_ml_dtypes(values, dtype)

    def join(self, parts: Composite, like: Array, cast: bool) -> Array:
        """Undo `split`, or raise ValueError."""
        raise NotImplementedError

    # Filling an existing array.

    def extent(self, array: Array) -> Extent | None:
        """Return the memory of an array if it can be filled in place."""
        return None

    def memory(self, target: Array, spec: ArraySpec) -> NDArray[Any] | None:
        """Return the memory of this rank's part of an array, if a box can be read into it."""
        return None

    def fill(self, target: Array, pieces: Sequence[StoredArray]) -> None:
        """Write the boxes that this rank needs into an existing array."""
        raise NotImplementedError

    def fingerprint(self, target: Array) -> Hashable:
        """Return what changes if an array is cleared, using no memory on its device."""
        return self.source(target, self.describe(target).spec).checksum()

    def can_adopt(self, target: Array, stored: ArraySpec | Composite, traits: Traits) -> bool:
        """Tell whether an array must, and can, take on another form than it has to be as it was.

        Raises:
            MisfitError: If it is made of parts, and other ones were stored.
        """
        return False

    def adopt(self, target: Array, new: Array | Composite) -> None:
        """Make an existing array that which was built, or give it stored parts."""
        raise NotImplementedError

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

    def generators(
        self, arrays: Sequence[Array] = (), wanted: Collection[str] = ()
    ) -> Mapping[str, Generator]:
        """Return the global generators by name: those in use, and those that are wanted.

        The arrays of a tree tell which accelerator is this rank's.
        """
        return {}
