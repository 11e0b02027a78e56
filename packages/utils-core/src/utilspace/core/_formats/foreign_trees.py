"""What the readers of DCP and Orbax share: both list leaves by path, and store arrays in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from numpy.typing import NDArray

from .._arrays.boxes import Box
from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Encoder, Json, check_depth
from .._trees.walk import format_path
from .errors import UnreadValueError, check_limit, parse_or_refuse
from .reader import LazySpecs, Read, Reader, ReadJob, target_array

MAX_GAPS = 100_000  # the items of lists that no path names

Path = tuple[str | int, ...]


class ForeignArray(ABC):
    """An array in another tool's checkpoint.

    Attributes:
        kind: What the outline calls it.
    """

    kind = "array"

    @abstractmethod
    def describe(self) -> ArraySpec:
        """Return its shape and dtype, or refuse. This is called before any other method."""

    @abstractmethod
    def read(self, box: Box, target: NDArray[Any]) -> None:
        """Fill a contiguous array with the values in a box, on any thread."""

    def expect(self, box: Box) -> None:  # noqa: B027
        """Announce to the store that a box will be read or verified."""

    def verify(self, box: Box) -> None:
        """Refuse if `read` would."""
        self.read(box, self.describe().reshaped(box.shape).allocate())

    def was_sharded(self) -> bool:
        """Tell whether it was saved in several boxes."""
        return False


class Refused(ForeignArray):
    """Stands for a value that we do not read, so that the rest of the tree can be selected."""

    def __init__(self, found: str) -> None:
        self._found = found

    def describe(self) -> NoReturn:
        """Say what it is."""
        raise UnreadValueError(f"expected an array or a plain value, found {self._found}")

    def read(self, box: Box, target: NDArray[Any]) -> None:
        """Say what it is."""
        self.describe()


@dataclass
class Outlined:
    """A leaf that is given as its outline, such as the name of a dtype."""

    outline: Json


class ForeignReader(Reader):
    """A tree of plain values and `ForeignArray`s."""

    has_text_keys = True

    def __init__(self, name: str, tree: Tree) -> None:
        self._arrays: dict[str, ForeignArray] = {}
        outline = parse_or_refuse(lambda: self._outline(tree), "its tree is damaged: {}")
        super().__init__(name, LazySpecs(self._arrays, self._describe), outline)

    def expect(self, reads: Sequence[Read]) -> None:
        """Announce the chunks that the boxes touch."""
        for read in reads if self.is_remote else ():
            with self.naming(read.key):
                for box in self._boxes(read):
                    if box.size:
                        self._arrays[read.key].expect(box)

    def start_reading(self, read: Read) -> ReadJob:
        """Allocate the boxes, and return the job that reads the chunks that they touch."""
        spec, boxes = self.specs[read.key], self._boxes(read)
        targets = [target_array(spec.reshaped(box.shape), read.into) for box in boxes]

        def job() -> list[StoredArray]:
            for box, target in zip(boxes, targets, strict=True):
                if box.size:
                    self._arrays[read.key].read(box, target)
            return [StoredArray(target, spec.extra_dtype) for target in targets]

        return job

    def start_verifying(self, read: Read) -> Callable[[], object]:
        """Return the job that finds out whether the boxes can be read."""
        array, boxes = self._arrays[read.key], self._boxes(read)

        def job() -> None:
            for box in boxes:
                if box.size:
                    array.verify(box)

        return job

    def stored_size(self, key: str) -> int:
        """Return the bytes of an array; none for a value that is refused."""
        try:
            return self.specs[key].nbytes
        except UnreadValueError:
            return 0

    def was_sharded(self, key: str) -> bool | None:
        """Tell whether an array was saved in several boxes. One box may be a replica's."""
        return (self.stored_size(key) > 0 and self._arrays[key].was_sharded()) or None

    def _boxes(self, read: Read) -> list[Box]:
        whole = Box.whole(self.specs[read.key].shape)
        return [whole] if read.boxes is None else list(read.boxes)

    def _describe(self, key: str) -> ArraySpec:
        with self.naming(key):
            return parse_or_refuse(self._arrays[key].describe, "its metadata is damaged: {}")

    def _outline(self, tree: Tree) -> Json:
        def special(path: KeyPath, node: object) -> Json:
            if isinstance(node, ForeignArray):
                key = ".".join(map(str, path)) or format_path(())
                while key in self._arrays:
                    key += "~"
                self._arrays[key] = node
                return {node.kind: key}
            return node.outline if isinstance(node, Outlined) else None

        return Encoder(special, "read").encode(tree)


class _Level(dict[str | int, Tree]):
    """A container that paths lead through, unlike a dict that is a leaf's value."""


def nest(leaves: Iterable[tuple[Path, Tree]]) -> Tree:
    """Return the tree with these leaves, or raise ValueError. Integer keys make lists.

    An item that no path names becomes an empty dict, which is what DCP leaves out.
    """
    top = _Level()
    for path, leaf in leaves:
        check_depth(len(path))
        level, (*above, last) = top, ("", *path)  # the root may be a leaf itself
        for key in above:
            level = level.setdefault(key, _Level())
            if not isinstance(level, _Level):
                break
        if not isinstance(level, _Level) or last in level:
            raise ValueError(f"it has two values at {format_path(path)}")
        level[last] = leaf
    gaps = 0

    def finish(node: Tree) -> Tree:
        nonlocal gaps
        if not isinstance(node, _Level):
            return node
        children = {key: finish(child) for key, child in node.items()}
        indices = [key for key in children if isinstance(key, int) and key >= 0]
        if len(indices) < len(children):
            return children
        gaps += max(indices) + 1 - len(indices)
        check_limit("the number of missing items in lists", gaps, MAX_GAPS)
        return [children.get(index, {}) for index in range(max(indices) + 1)]

    return finish(top.get("", {}))
