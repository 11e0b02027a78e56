"""Writing a tree's arrays and outline, in the format that the file's name asks for."""

import os
import re
from collections.abc import Callable, Mapping

from .._arrays.sources import Source
from .._files.paths import StrPath
from .._trees.aliases import KeyPath
from .npz.record import RECORD_NAME, Record
from .npz.writing import write_sources
from .safetensors.header import METADATA_KEY
from .safetensors.writing import write_safetensors

_MAX_NPZ_KEY_LENGTH = 200
# What would leave the folder when the file is unzipped, or confuse `numpy.load`.
_UNFIT_FOR_NPZ = re.compile(rf"^/|\.\.|\\|\.npy$|^{RECORD_NAME}|[\0\ud800-\udfff]")
_UNFIT_FOR_SAFETENSORS = re.compile(rf"^{METADATA_KEY}$|[\ud800-\udfff]")


def is_safetensors_name(path: StrPath) -> bool:
    """Tell whether a file of this name is written as safetensors, and not as npz."""
    return os.fsdecode(path).lower().endswith(".safetensors")


def key_namer(path: StrPath) -> Callable[[KeyPath], str]:
    """Return a function that makes a new key, for the file `path`, from the path of each array.

    The outline says what goes where; keys are for other programs that open the file.
    """
    join = _safetensors_key if is_safetensors_name(path) else _npz_key
    taken: set[str] = set()

    def name(keys: KeyPath) -> str:
        key = join(keys) or "_"
        while key in taken:
            key += f"~{len(taken)}"
        taken.add(key)
        return key

    return name


def write_file(
    path: StrPath, sources: Mapping[str, Source], record: Record, compress: bool = False
) -> None:
    """Write arrays, under keys from `key_namer(path)`, and their record, whole or not at all."""
    if not is_safetensors_name(path):
        write_sources(path, sources, record, compress)
    elif compress:
        raise ValueError(
            f"expected an npz file with compress=True, found {os.fsdecode(path)}: "
            "safetensors has no compression"
        )
    else:
        write_safetensors(path, sources, record)


def _npz_key(keys: KeyPath) -> str:
    return _UNFIT_FOR_NPZ.sub("_", "/".join(map(str, keys))[-_MAX_NPZ_KEY_LENGTH:])


def _safetensors_key(keys: KeyPath) -> str:
    return _UNFIT_FOR_SAFETENSORS.sub("_", ".".join(map(str, keys)))
