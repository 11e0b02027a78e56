"""The tensors of a DCP folder."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..._arrays.boxes import Box, Shape
from ..._arrays.specs import ArraySpec, check_possible
from ..errors import DamagedFileError, UnreadValueError, check_limit, parse_or_refuse
from ..foreign_trees import ForeignArray
from .archives import Archive, View, dtype_named, open_archive, sizes_of
from .files import DataFiles, Excerpt, Stretch
from .pickles import Call, global_name

MAX_SHARDED_AXES = 8


class ChunkedTensor(ForeignArray):
    """A tensor of the metadata: each of its chunks is an item, and is read whole.

    Args:
        files: Those of the folder.
        fields: Those of its `TensorStorageMetadata`.
        stretches: Where the chunk with each first corner is.
    """

    def __init__(
        self, files: DataFiles, fields: Mapping[str, Any], stretches: Mapping[Shape | None, Stretch]
    ) -> None:
        self._files = files
        self._fields = fields
        self._stretches = stretches

    def describe(self) -> ArraySpec:
        """Check that the chunks make up the tensor."""
        dtype = _dtype_of(self._fields["properties"])
        self._spec = spec = ArraySpec.named(sizes_of(self._fields["size"]), dtype)
        check_possible(spec)
        self._chunks = [box for box in map(_box_of, self._fields["chunks"]) if box.size]
        if (spec.size or self._chunks) and not _fill_exactly(self._chunks, spec.shape):
            raise ValueError(f"its chunks overlap, or leave a gap in the shape {spec.shape}")
        for box in self._chunks:
            if box.start not in self._stretches:
                raise ValueError(f"no file has its chunk at {box.start}")
            found, needed = len(self._stretches[box.start].span), spec.reshaped(box.shape).nbytes
            if found == needed:  # an archive would be longer
                raise UnreadValueError(
                    "expected chunks from torch.save, found those of "
                    "SerializationFormat.SAFETENSORS; load it with DCP, and save it with save_tree"
                )
            if found < needed:
                raise ValueError(f"a chunk of {found:,} bytes claims {needed:,}")
        return spec

    def expect(self, box: Box) -> None:
        """Announce the chunks that touch a box."""
        for chunk in filter(box.touches, self._chunks):
            name, span = self._stretches[chunk.start]
            with self._files.lend(name) as file:
                file.expect(Excerpt.parts(span))

    def read(self, box: Box, target: NDArray[Any] | None) -> None:
        """Read the chunks that touch a box, and copy what lies in it."""
        for chunk in filter(box.touches, self._chunks):
            with open_archive(self._files, self._stretches[chunk.start]) as archive:
                view = parse_or_refuse(lambda: View.of(archive.value), "a chunk is damaged: {}")
                if view is None:
                    name = getattr(archive.value, "name", "no tensor")
                    raise UnreadValueError(f"expected a plain tensor as a chunk, found {name}")
                if view.spec != self._spec.reshaped(chunk.shape):
                    raise DamagedFileError(
                        f"expected {self._spec.dtype_name} of shape {chunk.shape} as a chunk, "
                        f"found {view.spec.dtype_name} of shape {view.spec.shape}"
                    )
                _copy(archive, view, chunk, box, target)

    def verify(self, box: Box) -> None:
        """Compare the checksums of the chunks that touch a box."""
        self.read(box, None)

    def was_sharded(self) -> bool:
        """Tell whether it has several chunks."""
        return len(self._chunks) > 1


class PickledTensor(ForeignArray):
    """A tensor inside a value that DCP pickled whole, as it does a tuple."""

    def __init__(self, files: DataFiles, stretch: Stretch, view: View) -> None:
        self._files = files
        self._stretch = stretch
        self._view = view

    def describe(self) -> ArraySpec:
        """Return what the pickle says."""
        return self._view.spec

    def read(self, box: Box, target: NDArray[Any]) -> None:
        """Read its storage, and copy what lies in the box."""
        with open_archive(self._files, self._stretch) as archive:
            _copy(archive, self._view, Box.whole(self._view.spec.shape), box, target)


def _copy(archive: Archive, view: View, chunk: Box, box: Box, target: NDArray[Any] | None) -> None:
    """Read the tensor that fills `chunk`, and copy its share of `box` into that box's target."""
    for place, values in archive.blocks(view):
        block = Box(tuple(map(sum, zip(chunk.start, place.start, strict=True))), place.shape)
        if target is not None and block.touches(box):
            target[block.within(box).region] = values[box.within(block).region]


def _dtype_of(properties: object) -> str:
    match properties:
        case Call(state=[dtype, *_] | {"dtype": dtype}) if name := global_name(dtype):
            if known := dtype_named(dtype):
                return known
            raise UnreadValueError(f"expected a dtype of plain numbers, found {name}")
    raise ValueError("it has no dtype")


def _box_of(chunk: object) -> Box:
    match chunk:
        case Call(state={"offsets": start, "sizes": shape}):
            return Box(sizes_of(start), sizes_of(shape))
    raise ValueError("expected offsets and sizes for each chunk")


def _fill_exactly(boxes: list[Box], shape: Shape) -> bool:
    """Tell whether boxes cover each element once. They need not form a grid.

    Give each corner of a box a sign that flips along every edge. The corners of boxes that fill
    a shape then cancel, all but those of the shape itself, and the reverse holds too.
    """
    if not all(len(box.start) == len(box.shape) == len(shape) for box in boxes):
        return False
    axes = [
        axis
        for axis, length in enumerate(shape)
        if any((box.start[axis], box.shape[axis]) != (0, length) for box in boxes)
    ]
    check_limit("the number of sharded axes", len(axes), MAX_SHARDED_AXES)
    signs = [math.prod(flips) for flips in itertools.product((1, -1), repeat=len(axes))]
    corners = Counter[Shape]()
    for weight, box in (-1, Box.whole(shape)), *((1, box) for box in boxes):
        ends = [(box.start[axis], box.start[axis] + box.shape[axis]) for axis in axes]
        for corner, sign in zip(itertools.product(*ends), signs, strict=True):
            corners[corner] += weight * sign
    return not any(corners.values())
