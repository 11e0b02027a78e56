"""Writing a tree's arrays and outline, in the format that the file's name asks for."""

import re
from collections.abc import Callable, Mapping

from .._arrays.sources import Source
from .._files.paths import StrPath
from .._trees.walk import KeyPath
from .npz.record import RECORD_NAME, Record
from .npz.writing import write_sources
from .reader import Outline

_MAX_KEY_LENGTH = 200
# What would leave the folder when the file is unzipped, or confuse `numpy.load`.
_UNFIT_FOR_NPZ = re.compile(rf"^/|\.\.|\\|\.npy$|^{RECORD_NAME}|[\0\ud800-\udfff]")


def key_namer(path: StrPath) -> Callable[[KeyPath], str]:
    """Return a function that makes a new key, for the file `path`, from the path of each array.

    The outline says what goes where; keys are for other programs that open the file.
    """
    taken: set[str] = set()

    def name(keys: KeyPath) -> str:
        key = _UNFIT_FOR_NPZ.sub("_", "/".join(map(str, keys))[-_MAX_KEY_LENGTH:]) or "_"
        while key in taken:
            key += f"~{len(taken)}"
        taken.add(key)
        return key

    return name


def write_file(
    path: StrPath,
    sources: Mapping[str, Source],
    outline: Outline,
    *,
    version: int = 1,
    compress: bool = False,
) -> None:
    """Write arrays and the outline of their tree, whole or not at all.

    Args:
        path: The file.
        sources: The arrays, under keys from `key_namer(path)`.
        outline: The tree as JSON data.
        version: The oldest format version that has all that the outline uses.
        compress: Whether to deflate the arrays.
    """
    write_sources(path, sources, Record(tree=[outline], version=version), compress)
