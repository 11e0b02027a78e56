"""The interface through which every file of arrays is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from numpy.typing import NDArray

from .._arrays.boxes import Box
from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._arrays.traits import Traits
from .._stores.lookup import is_url
from .errors import UnreadableFileError, parse_or_refuse
from .parallel import in_batches, in_small_batches

T = TypeVar("T")
Outline = Any  # JSON data, as docs/file-formats.md describes it
ReadJob = Callable[[], list[StoredArray]]

NO_OUTLINE = object()  # None is the outline of the tree `None`


class Read(NamedTuple):
    """Some boxes of a stored array, and where they go.

    Attributes:
        key: The array.
        boxes: None for all of it, as one box.
        into: For a single box, a writable, C-contiguous array of as many bytes. The result views
            it, and its content is undefined after an error. None for new memory.
    """

    key: str
    boxes: Sequence[Box] | None = None
    into: NDArray[Any] | None = None


class Reader(ABC):
    """An open file of arrays. Close it, or use it in a `with` block.

    Attributes:
        name: The path, for messages.
        specs: The shape and dtype under each key, in the file's order. No data is read for it.
        outline: The tree that the arrays belong in; a flat dict if the file does not say.
        ties: For an array that shared its memory with an earlier one, the key of that one.
        aliases: The same for arrays of every framework, where the file tells.
        traits: Those of each array that was not ordinary.
        is_remote: Whether to read an array again is to download it again.
        notes: By path, what the outline leaves out about a node.
        ranks: How many saved it, if it is a step of a run.
        has_members_apart: Whether `specs` has other keys than just those that the outline names.
        is_mapped: Whether its arrays are mapped, apart from any that are misaligned.
        has_text_keys: Whether the format turned keys into strings and dropped empty containers.
    """

    ranks: int | None = None
    is_mapped = False
    has_members_apart = False
    has_text_keys = False

    def __init__(
        self,
        name: str,
        specs: Mapping[str, ArraySpec],
        outline: Outline = NO_OUTLINE,
        ties: Mapping[str, str] | None = None,
        traits: Mapping[str, Traits] | None = None,
        notes: Mapping[str, Outline] | None = None,
    ) -> None:
        if outline is NO_OUTLINE:
            outline = {"dict": [{"array": key} for key in specs], "keys": list(specs)}
        self.name = name
        self.is_remote = is_url(name)
        self.specs = specs
        self.outline = outline
        self.ties = ties or {}
        self.aliases: Mapping[str, str] = {}
        self.traits = traits or {}
        self.notes = notes or {}

    @abstractmethod
    def start_reading(self, read: Read) -> ReadJob:
        """Allocate the boxes, and return the job that reads and verifies them, on any thread.

        The job must not allocate them: a thread has its own malloc arena, and would not reuse the
        memory that the caller has freed.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the file. The arrays that were read stay valid."""

    def expect(self, reads: Sequence[Read]) -> None:  # noqa: B027
        """Announce reads that are sure to follow, in this order; see `Blob.expect`."""

    def expect_specs(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Announce that these specs will be asked for before any of their arrays is read."""

    def start_verifying(self, read: Read) -> Callable[[], object]:
        """Return the job that compares the checksums of the boxes, and keeps no data."""
        return lambda: self.start_reading(read)()

    def read(self, key: str) -> StoredArray:
        """Read and verify one whole array."""
        self.expect([Read(key)])
        return self.named(self.start_reading, Read(key))()[0]

    def read_boxes(self, reads: Sequence[Read]) -> Generator[list[StoredArray], None, None]:
        """Yield the boxes of each read, reading a few ahead on threads. Close the generator."""
        self.expect(reads)
        sizes = [self.size_of_read(read) for read in reads]
        jobs = zip(sizes, (self.named(self.start_reading, read) for read in reads), strict=True)
        if self.is_mapped or all(read.into is not None for read in reads):
            yield from in_batches(jobs, sum(sizes))  # with no memory to spare, do all at once
        else:
            yield from in_small_batches(jobs, sum(sizes))

    def verify(self, reads: Sequence[Read]) -> None:
        """Compare the checksums of boxes, keeping no data."""

        def discard(read: Read) -> None:
            self.named(self.start_verifying, read)()

        self.expect(reads)
        jobs = [(self.size_of_read(read), partial(discard, read)) for read in reads]
        in_batches(jobs, sum(size for size, _ in jobs))

    def was_sharded(self, key: str) -> bool | None:
        """Tell whether an array was spread over devices when it was saved; None if unknown."""
        return None

    def stored_size(self, key: str) -> int:
        """Return about how many bytes an array takes, for planning threads and showing progress."""
        return self.specs[key].nbytes

    def guarded(self, parse: Callable[[], T]) -> T:
        """Run what makes sense of the file's description, which may be damaged."""
        with self.naming():
            return parse_or_refuse(parse, "{}")

    def naming(self, key: str | None = None) -> AbstractContextManager[None]:
        """Put this file's name, and the key at fault if any, into a refusal."""
        return naming_file(self.name, key)

    def named(self, start: Callable[[Read], Callable[[], T]], read: Read) -> Callable[[], T]:
        """Start a job, putting this file's name and the key into its refusal, now or later."""
        return partial(self._run, read.key, self._run(read.key, partial(start, read)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, key: str, job: Callable[[], T]) -> T:
        try:
            return job()
        except UnreadableFileError as error:
            raise _named(error, self.name, key) from None

    def size_of_read(self, read: Read) -> int:
        """Return about how many bytes a read brings."""
        if read.boxes is None:
            return self.stored_size(read.key)
        return sum(box.size for box in read.boxes) * self.specs[read.key].dtype.itemsize


class WholeArrayReader(Reader):
    """A file whose arrays can only be read whole, as when one checksum covers each."""

    @abstractmethod
    def start_whole(self, key: str, into: NDArray[Any] | None) -> Callable[[], StoredArray]:
        """Do as `start_reading` for all of an array."""

    def start_reading(self, read: Read) -> ReadJob:
        """Read the array, and cut the boxes out of it."""
        key, boxes, into = read
        if boxes is None:
            job = self.start_whole(key, into)
            return lambda: [job()]
        spec, job = self.specs[key], self.start_whole(key, None)
        targets = [target_array(spec.reshaped(box.shape), into) for box in boxes]

        def cut_out() -> list[StoredArray]:
            whole = job().data
            for box, target in zip(boxes, targets, strict=True):
                target[...] = whole[box.region]
            return [StoredArray(target, spec.extra_dtype) for target in targets]

        return cut_out


class LazySpecs(Mapping[str, ArraySpec]):
    """Specs that are worked out, or refused, only when they are asked for."""

    def __init__(self, keys: Collection[str], describe: Callable[[str], ArraySpec]) -> None:
        self._keys = keys
        self._describe = describe
        self._known: dict[str, ArraySpec] = {}

    def __getitem__(self, key: str) -> ArraySpec:
        if key not in self._known:
            self._known[key] = self._describe(key)
        return self._known[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@contextmanager
def naming_file(name: str, key: str | None = None) -> Iterator[None]:
    """Put a file's name, and the key at fault if any, into a refusal."""
    try:
        yield
    except UnreadableFileError as error:
        raise _named(error, name, key) from None


def _named(error: UnreadableFileError, name: str, key: str | None) -> UnreadableFileError:
    if str(error).startswith("cannot load "):
        return error  # from a file inside a folder, whose own name says more
    if key is not None:
        name = f"{key!r} from {name}"
    return type(error)(f"cannot load {name}: {error}")


def target_array(spec: ArraySpec, into: NDArray[Any] | None) -> NDArray[Any]:
    """Return the array to read into: a view of the caller's buffer, or a new one."""
    return spec.allocate() if into is None else spec.view(into)
