"""The tree that an open file holds, with its arrays still unread."""

from .._arrays.extra_dtypes import StoredArray
from .._arrays.specs import ArraySpec
from .._formats.errors import parse_or_refuse
from .._formats.reader import Reader
from .._trees.aliases import Tree
from .outline import MemberKind, read_outline


class ArrayHandle:
    """An array in an open file.

    Attributes:
        reader: The file.
        key: The array's key there.
        kind: What it stands for: an "array", a NumPy "scalar", or a "blob" of bytes.
    """

    def __init__(self, reader: Reader, key: str, kind: MemberKind) -> None:
        self.reader = reader
        self.key = key
        self.kind = kind

    @property
    def spec(self) -> ArraySpec:
        """The shape and dtype, for which no data is read."""
        return self.reader.specs[self.key]

    def read(self) -> StoredArray:
        """Read and verify the array."""
        return self.reader.read(self.key)

    def plain_value(self, stored: StoredArray) -> object:
        """Return the NumPy scalar or the bytes that a scalar or a blob was made from."""
        if self.kind == "scalar":
            return stored.to_numpy()[()]
        return stored.data.tobytes()


def stored_tree(reader: Reader) -> Tree:
    """Return a file's tree, with an `ArrayHandle` in place of each array."""
    with reader.naming():
        return parse_or_refuse(lambda: _stored_tree(reader), "{}")


def _stored_tree(reader: Reader) -> Tree:
    unused = dict.fromkeys(reader.specs)

    def fetch(kind: MemberKind, key: str) -> ArrayHandle:
        if key not in unused:
            raise ValueError(f"its tree needs one more member named {key!r}")
        del unused[key]
        return ArrayHandle(reader, key, kind)

    tree = read_outline(reader.outline, fetch)
    if unused:
        raise ValueError(f"its member {next(iter(unused))!r} has no place in its tree")
    return tree
