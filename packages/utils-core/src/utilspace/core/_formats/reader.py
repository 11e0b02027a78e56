"""The interface through which every file of arrays is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._arrays.traits import Traits
from .errors import UnreadableFileError
from .parallel import in_batches, in_order

T = TypeVar("T")
Outline = Any  # JSON data, as docs/file-formats.md describes it
ReadJob = Callable[[], StoredArray]
Region = tuple[slice, ...]
Regions = tuple[str, Sequence[Region]]
"""The key of an array, and some boxes of it."""

NO_OUTLINE = object()  # None is the outline of the tree `None`


class Reader(ABC):
    """An open file of arrays. Close it, or use it in a `with` block.

    Attributes:
        name: The path, for messages.
        specs: The shape and dtype under each key, in the file's order. No data is read for it.
        outline: The tree that the arrays belong in; a flat dict if the file does not say.
        ties: For an array that shared its memory with an earlier one, the key of that one.
        traits: Those of each array that was not ordinary.
        is_mapped: Whether its arrays are mapped, apart from any that are misaligned.
    """

    is_mapped = False

    def __init__(
        self,
        name: str,
        specs: Mapping[str, ArraySpec],
        outline: Outline = NO_OUTLINE,
        ties: Mapping[str, str] | None = None,
        traits: Mapping[str, Traits] | None = None,
    ) -> None:
        if outline is NO_OUTLINE:
            outline = {"dict": [{"array": key} for key in specs], "keys": list(specs)}
        self.name = name
        self.specs = specs
        self.outline = outline
        self.ties = ties or {}
        self.traits = traits or {}

    @abstractmethod
    def start_reading(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        """Allocate an array, and return the job that reads and verifies it, on any thread.

        The job must not allocate it: a thread has its own malloc arena, and would not reuse the
        memory that the caller has freed.
        """

    @abstractmethod
    def close(self) -> None:
        """Release the file. The arrays that were read stay valid."""

    def start_mapping(self, key: str) -> ReadJob | None:
        """Map an array, and return the job that verifies it; or None if it cannot be mapped."""
        return None

    def verify(self, regions: Iterable[tuple[str, Region | None]]) -> None:
        """Compare the checksums of regions, or with None of whole arrays, keeping no data."""
        with closing(self.read_many(dict(regions))) as arrays:
            for _ in arrays:
                pass

    def read(self, key: str, into: NDArray[Any] | None = None) -> StoredArray:
        """Read and verify one array.

        Args:
            key: One of `specs`.
            into: A writable, C-contiguous array of as many bytes, which the result then views.
                Its content is undefined after an error.
        """
        return self.named_job(key, into)()

    def read_many(
        self, keys: Iterable[str], into: Mapping[str, NDArray[Any]] | None = None
    ) -> Generator[tuple[str, StoredArray], None, None]:
        """Yield each key with its array, reading a few ahead on threads. Close the generator."""
        sizes = [(key, self.stored_size(key)) for key in keys]
        buffers = into or {}
        jobs = ((size, self.named_job(key, buffers.get(key))) for key, size in sizes)
        total = sum(size for _, size in sizes)
        if self.is_mapped:
            # Mapping costs no memory, and each checksum empties the CPU's caches: do all at once.
            yield from zip([key for key, _ in sizes], in_batches(jobs, total), strict=True)
            return
        with closing(in_order(jobs, total)) as arrays:
            for key, _ in sizes:
                yield key, next(arrays)

    def map_many(self, keys: Iterable[str]) -> dict[str, StoredArray]:
        """Map and verify those of the arrays that can be mapped, however the file was opened."""
        jobs = {}
        for key in keys:
            # Some file systems cannot map, and a limit on the address space may forbid it.
            with suppress(OSError), self.naming(key):
                verify = self.start_mapping(key)
                if verify is not None:
                    jobs[key] = self.stored_size(key), partial(self.run, key, verify)
        arrays = in_batches(jobs.values(), sum(size for size, _ in jobs.values()))
        return dict(zip(jobs, arrays, strict=True))

    def read_regions(self, wanted: Sequence[Regions]) -> Generator[list[StoredArray], None, None]:
        """Yield some boxes of each array. Close the generator."""
        for key, regions in wanted:
            yield _cut_out(self.read(key), regions)  # a checksum covers all of it

    def fill_regions(self, wanted: Iterable[tuple[str, Region, NDArray[Any]]]) -> None:
        """Read each box into a C-contiguous array of as many bytes."""
        for key, region, into in wanted:
            _copy_box(self.read(key).data, region, into)

    def was_sharded(self, key: str) -> bool:
        """Tell whether an array was saved in several parts."""
        return False

    def stored_size(self, key: str) -> int:
        """Return about how many bytes an array takes, for planning threads and showing progress."""
        return self.specs[key].nbytes

    def naming(self, key: str | None = None) -> AbstractContextManager[None]:
        """Put this file's name, and the key at fault if any, into a refusal."""
        return naming_file(self.name, key)

    def run(self, key: str, job: Callable[[], T]) -> T:
        """Run a job, putting this file's name and the key into a refusal."""
        try:
            return job()
        except UnreadableFileError as error:
            raise _named(error, self.name, key) from None

    def named_job(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        """Do as `start_reading`, putting this file's name and the key into any refusal."""
        try:
            return partial(self.run, key, self.start_reading(key, into))
        except UnreadableFileError as error:
            raise _named(error, self.name, key) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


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
    if into is None:
        return spec.allocate()
    return spec.view(into)


def _cut_out(whole: StoredArray, regions: Sequence[Region]) -> list[StoredArray]:
    return [StoredArray(_copy_box(whole.data, region, None), whole.dtype) for region in regions]


def _copy_box(whole: NDArray[Any], region: Region, into: NDArray[Any] | None) -> NDArray[Any]:
    box = np.asarray(whole[region])
    target = target_array(ArraySpec(box.shape, box.dtype), into)
    target[...] = box
    return target
