"""Saving a stored tree to another file, or as a model's folder, with progress."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays.casting import cast_source, is_float
from .._arrays.sources import Source, Stream
from .._checkpoints.plan import Plan, PlannedArray
from .._checkpoints.stored import array_keys
from .._files.permissions import as_private_as, make_folder
from .._formats.errors import UnreadableFileError
from .._formats.npz.reading import NpzReader
from .._formats.orbax.reading import OrbaxReader
from .._formats.reader import Reader
from .._formats.safetensors.exporting import SINGLE_NAME, replaced_in, write_model_folder
from .._formats.safetensors.folders import IndexReader, find_weights
from .._formats.safetensors.reading import SafetensorsReader
from .._formats.writer import is_safetensors_name, key_namer
from .._frameworks.bare_keys import is_state_dict
from .._frameworks.conversion import whole_source
from .._stores.lookup import is_url, join, store_of
from .._trees.aliases import Tree
from .._trees.walk import format_path
from . import weights
from .array_files import expect_leaves, open_file, selected_tree
from .progress import Progress


class Conversion(NamedTuple):
    """What `convert` was asked for.

    Attributes:
        source: The file or folder to read.
        target: The one to write.
        select: The part to write; None for all.
        dtype: What floats are cast to, if anything.
        max_shard_bytes: None if the target is a file.
    """

    source: str
    target: str
    select: str | None
    dtype: str | None
    max_shard_bytes: int | None


def convert(job: Conversion) -> None:
    """Write the target, or raise and leave it as it was."""
    with open_file(job.source) as reader:
        tree, is_folder = selected_tree(reader, job.select), job.max_shard_bytes is not None
        _check_source_is_kept(job, reader)
        _check_source_is_not_hidden(job, reader)
        reader.expect_specs(array_keys(tree))
        # A whole state keeps its keys, since it may be resumed from.
        if is_folder or job.select is not None or is_state_dict(tree):
            tree = weights.without_wrappers(tree)
            if is_folder or is_safetensors_name(job.target):
                weights.check_same_on_all_ranks(tree)
        if is_folder and job.select is None:
            weights.check_is_one_model(tree)
        with as_private_as(job.source, *_files_of(reader), *_files_in(reader.name)):
            if job.max_shard_bytes is None:
                _write_file(job.target, tree, job.dtype)
            else:
                _write_folder(job.target, tree, job.dtype, job.max_shard_bytes)


def _check_source_is_kept(job: Conversion, reader: Reader) -> None:
    """Refuse to replace a file that is being read, unless all that it holds is written again."""
    replaced = [job.target]
    if job.max_shard_bytes is not None:
        replaced = [join(job.target, name) for name in replaced_in(job.target)]
    elif job.select is None and job.dtype is None and _holds_only_its_tree(reader):
        return
    read = set(map(_identity, _files_of(reader)))
    for path in replaced:
        if _identity(path) in read:
            raise ValueError(
                f"expected a target apart from the source, found that {path} would be replaced "
                "and a part of its data lost; choose another target"
            )


def _check_source_is_not_hidden(job: Conversion, reader: Reader) -> None:
    """Refuse a target in a source folder that would then load as something else, or not at all."""
    is_folder = store_of(job.source).is_folder(job.source)
    if not is_folder and not isinstance(reader, IndexReader):
        return
    folder = job.source if is_folder else os.path.dirname(job.source) or os.curdir
    new = job.target if job.max_shard_bytes is None else join(job.target, SINGLE_NAME)
    target = _resolved(new)
    if not target.is_relative_to(_resolved(folder)):
        return
    # Other names may be a format's own, and Orbax may take any folder for an item.
    is_safe = target.suffix in (".npz", ".safetensors") and not isinstance(reader, OrbaxReader)
    if (
        is_safe
        and target.parent == _resolved(folder)
        and not store_of(folder).is_folder(reader.name)
    ):
        try:
            found = find_weights(folder, list({*store_of(folder).list(folder), target.name}))
        except UnreadableFileError:  # it would have two models
            is_safe = False
        else:
            is_whole = job.select is None and job.dtype is None
            is_safe = is_whole or found != join(folder, target.name)
    if not is_safe:
        raise ValueError(
            f"expected a target apart from the source, found that {new} could change what "
            f"{folder} loads as; choose one outside that folder"
        )


def _resolved(path: str) -> PurePath:
    return PurePath(path if is_url(path) else os.path.realpath(path))


def _holds_only_its_tree(reader: Reader) -> bool:
    if isinstance(reader, SafetensorsReader):
        return not reader.has_other_metadata
    return isinstance(reader, NpzReader)


def _files_of(reader: Reader) -> list[str]:
    return [reader.name, *(reader.shard_paths if isinstance(reader, IndexReader) else ())]


def _files_in(path: str) -> list[str]:
    is_local_folder = not is_url(path) and store_of(path).is_folder(path)
    return [join(path, name) for name in store_of(path).list(path)] if is_local_folder else []


def _identity(path: str) -> object:
    """Return what is equal for two names of one file."""
    if is_url(path) or not os.path.exists(path):
        return path
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _write_file(path: str, tree: Tree, dtype: str | None) -> None:
    plan = Plan(tree, key_namer(path))
    sources = _sources(plan, dtype)
    with Progress("converting", sum(s.spec.nbytes for s in sources.values())) as progress:
        _write(plan, path, sources, progress)


def _write_folder(folder: str, tree: Tree, dtype: str | None, max_shard_bytes: int) -> None:
    arrays = weights.by_dotted_name(tree)

    def plan_of(keys: list[str]) -> Plan:
        return Plan({key: arrays[key] for key in keys}, key_namer(".safetensors"))

    sources = _sources(plan_of(list(arrays)), dtype).values()
    sizes = {key: source.spec.nbytes for key, source in zip(arrays, sources, strict=True)}
    with Progress("converting", sum(sizes.values())) as progress, ExitStack() as on_error:

        def write_shard(path: str, keys: list[str]) -> None:
            plan = plan_of(keys)
            _write(plan, path, _sources(plan, dtype), progress)

        if not is_url(folder) and not store_of(folder).is_folder(folder):
            make_folder(folder)
            on_error.callback(store_of(folder).prune, folder)
        write_model_folder(folder, sizes, max_shard_bytes, write_shard)
        on_error.pop_all()


def _write(plan: Plan, path: str, sources: dict[str, Source], progress: Progress) -> None:
    passes = 2 if is_safetensors_name(path) else 1  # its checksums precede the data

    def counted_blocks(source: Source) -> Iterator[NDArray[Any]]:
        for block in source.blocks():
            progress.advance(block.nbytes / passes)
            yield block

    handles = [planned.array for planned in plan.arrays.values()]
    expect_leaves(handles)
    with ExitStack() as stack:
        if passes > 1 and any(handle.reader.is_remote for handle in handles):
            spool = stack.enter_context(tempfile.TemporaryFile())
            sources = {key: _fetched_once(source, spool) for key, source in sources.items()}
        plan.write(
            path, {key: Stream(s.spec, partial(counted_blocks, s)) for key, s in sources.items()}
        )


def _fetched_once(source: Source, spool: IO[bytes]) -> Source:
    """Return a source that puts its blocks into a file, and has them from there the next time."""
    offsets: list[int] = []

    def blocks() -> Iterator[NDArray[Any]]:
        for offset in offsets:
            spool.seek(offset)
            yield np.load(spool)
        for block in () if offsets else source.blocks():
            offsets.append(spool.seek(0, os.SEEK_END))
            np.save(spool, block)
            yield block

    return Stream(source.spec, blocks)


def _sources(plan: Plan, dtype: str | None) -> dict[str, Source]:
    sources = plan.sources()
    for key, planned in plan.arrays.items():
        if sources[key].spec.dtype.hasobject:
            sources[key] = _as_strings(planned.array.read().data, format_path(planned.path))
        elif dtype is not None and _takes_cast(planned):
            sources[key] = cast_source(sources[key], dtype, format_path(planned.path))
    return sources


def _takes_cast(planned: PlannedArray) -> bool:
    """Leave out lone numbers, and the step that torch's optimizers count in a float."""
    spec, name = planned.info.spec, ".".join(map(str, planned.path))
    is_count = not spec.shape and name.rpartition(".")[2] == "step"
    return is_float(spec.dtype_name) and not is_count and planned.array.kind != "scalar"


def _as_strings(array: NDArray[Any], label: str) -> Source:
    """Give HDF5's strings of variable length the width of the longest."""
    for kind in bytes, str:
        if all(isinstance(item, kind) for item in array.flat):
            return whole_source(array.astype(kind))
    raise TypeError(
        f"cannot save {label}: expected numbers or strings, found ragged rows or records; "
        "leave it out with --select"
    )
