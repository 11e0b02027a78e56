"""Saving a stored tree to another file, with progress."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.typing import NDArray

from .._arrays.sources import Source, Stream
from .._checkpoints.plan import make_plan
from .._formats.writer import is_safetensors_name, key_namer
from .._frameworks.conversion import whole_source
from .._trees.aliases import Tree
from .._trees.walk import format_path
from .progress import Progress


def write_converted(path: str, tree: Tree) -> None:
    """Do what `save_tree` does, with a tree whose arrays are still in an open file."""
    plan = make_plan(tree, key_namer(path))
    sources = plan.sources()
    for key, source in sources.items():
        if source.spec.dtype.hasobject:
            planned = plan.arrays[key]
            sources[key] = _as_strings(planned.array.read().data, format_path(planned.path))
    passes = 2 if is_safetensors_name(path) else 1  # its checksums precede the data

    with Progress("converting", sum(s.spec.nbytes for s in sources.values())) as progress:

        def counted_blocks(source: Source) -> Iterator[NDArray[Any]]:
            for block in source.blocks():
                progress.advance(block.nbytes / passes)
                yield block

        counted = {key: Stream(s.spec, partial(counted_blocks, s)) for key, s in sources.items()}
        plan.write(path, counted)


def _as_strings(array: NDArray[Any], label: str) -> Source:
    """Give HDF5's strings of variable length the width of the longest."""
    for kind in bytes, str:
        if all(isinstance(item, kind) for item in array.flat):
            return whole_source(array.astype(kind))
    raise TypeError(
        f"cannot save {label}: expected numbers or strings, found ragged rows or records; "
        "leave it out with --select"
    )
