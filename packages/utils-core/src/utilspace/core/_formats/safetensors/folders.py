"""A Hugging Face folder: one file of weights, or shards and an index that says which has what."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ..._stores.lookup import join
from ..._stores.protocol import Blob
from ..errors import (
    DamagedFileError,
    UnreadableFileError,
    check_inside,
    check_limit,
    parse_or_refuse,
)
from ..reader import LazySpecs, Read, Reader, ReadJob

MAX_INDEX_BYTES = 64 << 20

_VARIANT = r"\.[\w-]+"  # such as ".fp16"
# In order of preference. The first that any file matches must match only one.
_WEIGHTS = (
    r"model\.safetensors",
    r"model\.safetensors\.index\.json",
    r".*\.safetensors\.index\.json",
    r".*_model\.safetensors",  # adapter_model, diffusion_pytorch_model
    r"pytorch_model\.bin",
    r"pytorch_model\.bin\.index\.json",
    r".*_model\.bin(\.index\.json)?",
    r"consolidated\.safetensors",
    rf".*\.safetensors\.index{_VARIANT}\.json",
    rf"(\w+_)?model{_VARIANT}\.safetensors",
    rf".*_model\.bin\.index{_VARIANT}\.json",
    rf"\w+_model{_VARIANT}\.bin",
    r"flax_model\.msgpack",  # only to be told what it is
)


def is_index_name(name: str) -> bool:
    """Tell whether a file is named as an index is, with or without a variant such as `fp16`."""
    return re.search(r"\.index(\.[\w-]+)?\.json$", name) is not None


def is_shard_name(name: str) -> bool:
    """Tell whether a file is named as one of several is, which alone is not the model."""
    return re.search(r"-\d+-of-\d+", name) is not None


def find_weights(folder: str, names: list[str]) -> str | None:
    """Return the path of a folder's index or its one file of weights, or None if it has neither."""
    names = sorted(name for name in names if not name.startswith(".") and not is_shard_name(name))
    for pattern in _WEIGHTS:
        found = [name for name in names if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise UnreadableFileError(
                f"cannot load {folder}: expected one model, found {found[0]} and {found[1]}; "
                "give the path of one"
            )
        if found:
            return join(folder, found[0])
    return None


class IndexReader(Reader):
    """The shards that an index names, as one flat dict in the order of the index.

    Attributes:
        shard_paths: The files that it reads beside the index.
    """

    def __init__(self, index: Blob, open_shard: Callable[[str], Reader]) -> None:
        name = index.name
        with index, ExitStack() as stack:
            file_names = _read_weight_map(index)
            shards = {}
            for file_name in dict.fromkeys(file_names.values()):
                check_inside(file_name)
                path = join(os.path.dirname(name), file_name)
                try:
                    shards[file_name] = stack.enter_context(open_shard(path))
                except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                    raise DamagedFileError(f"its shard {file_name!r} is missing") from None
            for key, file_name in file_names.items():
                if key not in shards[file_name].specs:
                    raise DamagedFileError(f"expected {key!r} in {file_name}, which lacks it")
            self._open_shards = stack.pop_all()
        self.shard_paths = [shard.name for shard in shards.values()]
        self.is_mapped = all(shard.is_mapped for shard in shards.values())
        self._shard_of = {key: shards[file_name] for key, file_name in file_names.items()}
        super().__init__(name, LazySpecs(file_names, lambda key: self._shard_of[key].specs[key]))

    def close(self) -> None:
        """Close every shard."""
        self._open_shards.close()

    def stored_size(self, key: str) -> int:
        """Return the size of a tensor."""
        return self._shard_of[key].stored_size(key)

    def expect(self, reads: Sequence[Read]) -> None:
        """Tell each shard of its tensors."""
        by_shard: dict[Reader, list[Read]] = {}
        for read in reads:
            by_shard.setdefault(self._shard_of[read.key], []).append(read)
        for shard, its_reads in by_shard.items():
            shard.expect(its_reads)

    def start_reading(self, read: Read) -> ReadJob:
        """Return the shard's job, whose errors name the shard."""
        shard = self._shard_of[read.key]
        return shard.named(shard.start_reading, read)

    def start_verifying(self, read: Read) -> Callable[[], object]:
        """Return the shard's job, whose errors name the shard."""
        shard = self._shard_of[read.key]
        return shard.named(shard.start_verifying, read)


def _read_weight_map(index: Blob) -> dict[str, str]:
    check_limit("the size of the index", index.size, MAX_INDEX_BYTES, DamagedFileError)
    index.stream.seek(0)
    text = index.stream.read()
    match parse_or_refuse(lambda: json.loads(text), "its JSON is damaged: {}"):
        case {"weight_map": dict(file_names)}:
            if all(isinstance(file_name, str) for file_name in file_names.values()):
                return file_names
    raise DamagedFileError('expected a "weight_map" from the names of tensors to those of files')
