"""Writing a Hugging Face folder, whole or not at all.

No store replaces several files at once. So new shards get names that are free, and one step then
switches a reader from the old weights to the new: the writing of the index or of the single file,
or the deletion of an old single file, which readers prefer to an index.
"""

import itertools
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from ..._stores.lookup import join, store_of

SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"

_SHARD_NAME = re.compile(r"model-\d{5,}-of-\d{5,}(-\d+)?\.safetensors")


def replaced_in(folder: str) -> list[str]:
    """Return the names of the files that an export into a folder replaces or deletes."""
    names = store_of(folder).list(folder)
    shards = sorted(filter(_SHARD_NAME.fullmatch, names))
    return [name for name in (SINGLE_NAME, INDEX_NAME) if name in names] + shards


def write_model_folder(
    folder: str, sizes: Mapping[str, int], max_bytes: int, write: Callable[[str, list[str]], None]
) -> None:
    """Write a model's weights in place of those that a folder has.

    Args:
        folder: It must exist, if its store has folders.
        sizes: The bytes of each tensor.
        max_bytes: Of the tensors in one shard. A larger tensor has a shard to itself.
        write: Takes a path and some keys, and writes those tensors there, whole or not at all.
    """
    store, old, shards = store_of(folder), replaced_in(folder), _split(sizes, max_bytes)
    if len(shards) == 1:
        write(join(folder, SINGLE_NAME), shards[0])
        written = SINGLE_NAME
    else:
        names = _free_names(len(shards), old)
        weight_map = {key: name for name, keys in zip(names, shards, strict=True) for key in keys}
        index = {"metadata": {"total_size": sum(sizes.values())}, "weight_map": weight_map}
        try:
            for name, keys in zip(names, shards, strict=True):
                write(join(folder, name), keys)
        except BaseException:
            with suppress(OSError):
                store.delete(folder, names)
            raise
        # If this fails the index may still have landed, so the shards stay.
        with store.replace(join(folder, INDEX_NAME)) as file:
            file.write(json.dumps(index, indent=2).encode() + b"\n")
        written = INDEX_NAME
    for name in old:  # one by one, so that nothing is left that names a deleted shard
        if name != written:
            store.delete(folder, [name])


def _split(sizes: Mapping[str, int], max_bytes: int) -> list[list[str]]:
    shards: list[list[str]] = [[]]
    filled = 0
    for key, size in sizes.items():
        if shards[-1] and filled + size > max_bytes:
            shards.append([])
            filled = 0
        shards[-1].append(key)
        filled += size
    return shards


def _free_names(count: int, taken: list[str]) -> list[str]:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    choices = (
        [f"model-{n:05}-of-{count:05}{ending}.safetensors" for n in range(1, count + 1)]
        for ending in endings
    )
    return next(filter(set(taken).isdisjoint, choices))
