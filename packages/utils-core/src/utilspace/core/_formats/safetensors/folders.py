"""A Hugging Face folder: one file of weights, or shards and an index that says which has what."""

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

from numpy.typing import NDArray

from ..errors import DamagedFileError, UnreadableFileError, check_limit, parse_or_refuse
from ..reader import LazySpecs, Reader, ReadJob, naming_file

MAX_INDEX_BYTES = 64 << 20

# In order of preference. The first that any file matches must match only one.
_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r".*\.safetensors\.index\.json",
    r".*_model\.safetensors",  # adapter_model, diffusion_pytorch_model
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r".*_model\.bin",
)


def is_index_name(name: str) -> bool:
    """Tell whether a file is named as an index is, with or without a variant such as `fp16`."""
    return re.search(r"\.index(\.\w+)?\.json$", name) is not None


def find_weights(folder: str) -> str | None:
    """Return the path of a folder's index or its one file of weights, or None if it has neither."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    for pattern in _WEIGHTS:
        found = [name for name in names if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise UnreadableFileError(
                f"cannot load {folder}: expected one model, found {found[0]} and {found[1]}; "
                "give the path of one"
            )
        if found:
            return os.path.join(folder, found[0])
    return None


class IndexReader(Reader):
    """The shards that an index names, as one flat dict in the order of the index."""

    def __init__(self, name: str, open_shard: Callable[[str], Reader]) -> None:
        with naming_file(name), ExitStack() as stack:
            file_names = _read_weight_map(name)
            shards = {}
            for file_name in dict.fromkeys(file_names.values()):
                path = _shard_path(os.path.dirname(name), file_name)
                shards[file_name] = stack.enter_context(open_shard(path))
            for key, file_name in file_names.items():
                if key not in shards[file_name].specs:
                    raise DamagedFileError(f"expected {key!r} in {file_name}, which lacks it")
            self._open_shards = stack.pop_all()
        self.is_mapped = all(shard.is_mapped for shard in shards.values())
        self._shard_of = {key: shards[file_name] for key, file_name in file_names.items()}
        super().__init__(name, LazySpecs(file_names, lambda key: self._shard_of[key].specs[key]))

    def close(self) -> None:
        """Close every shard."""
        self._open_shards.close()

    def stored_size(self, key: str) -> int:
        """Return the size of a tensor."""
        return self._shard_of[key].stored_size(key)

    def start_reading(self, key: str, into: NDArray[Any] | None) -> ReadJob:
        """Return the shard's job, whose errors name the shard."""
        return self._shard_of[key].named_job(key, into)

    def start_mapping(self, key: str) -> ReadJob | None:
        """Return the shard's job, if it can map the tensor."""
        shard = self._shard_of[key]
        with shard.naming(key):
            verify = shard.start_mapping(key)
        if verify is None:
            return None
        return partial(shard.run, key, verify)


def _read_weight_map(name: str) -> dict[str, str]:
    check_limit("the size of the index", os.path.getsize(name), MAX_INDEX_BYTES, DamagedFileError)
    with open(name, "rb") as file:
        text = file.read()
    match parse_or_refuse(lambda: json.loads(text), "its JSON is damaged: {}"):
        case {"weight_map": dict(file_names)}:
            if all(isinstance(file_name, str) for file_name in file_names.values()):
                return file_names
    raise DamagedFileError('expected a "weight_map" from the names of tensors to those of files')


def _shard_path(folder: str, file_name: str) -> str:
    # Windows' rules are the stricter: they also take a backslash and a drive for what they are.
    relative = PureWindowsPath(file_name)
    if relative.anchor or ".." in relative.parts:
        raise DamagedFileError(f"expected shards inside its folder, found {file_name!r}")
    path = os.path.join(folder, file_name)
    if not os.path.isfile(path):
        raise DamagedFileError(f"its shard {file_name!r} is missing")
    return path
