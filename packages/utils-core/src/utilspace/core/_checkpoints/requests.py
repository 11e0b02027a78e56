"""An array to read, and what to make of it."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from .._arrays.boxes import Box
from .._arrays.casting import cast, cast_spec
from .._arrays.extra_dtypes import StoredArray, is_ml_dtype
from .._arrays.traits import Traits
from .._frameworks.conversion import dtype_name
from .._frameworks.lookup import adapter_of, array_kind
from .._frameworks.protocol import Array, Framework
from .._trees.aliases import KeyPath
from .._trees.walk import format_path
from .handles import ArrayHandle


class Claim(IntEnum):
    """A request's right to the memory of its leaf in `like`. The higher one prevails."""

    NONE = 0
    WISH = 1  # it is filled in place if it can be, and otherwise comes back new
    USE = 2  # it is in the state of an object, which may write to it
    MUST = 3  # a module or an optimizer goes on with this very array


@dataclass(eq=False, slots=True)
class Request:
    """An array to read.

    Attributes:
        handle: The stored array.
        path: Where it is in the tree.
        like: Its leaf in `like`, a device, or None.
        framework: Whose array it becomes.
        cast: Whether it gets the dtype of `like`.
        is_exact: Whether it gets the order in memory that it had, such as channels last.
        claim: Its right to the memory of `like`.
        target: The existing array that takes the values, if it is not to be a new one.
        is_unplaced: Whether `like` has no array there, so that one which was the same will do.
        is_adopted: Whether the target takes them by becoming a new array of another form.
        value: The array, once it is built or sure to be filled.
    """

    handle: ArrayHandle
    path: KeyPath
    like: Any
    framework: Framework
    cast: bool
    is_exact: bool
    claim: Claim = Claim.NONE
    target: Array | None = None
    is_unplaced: bool = False
    is_adopted: bool = False
    value: Any = None

    @property
    def is_filled(self) -> bool:
        """Whether the values are written into existing memory."""
        return self.target is not None and not self.is_adopted

    @property
    def dtype(self) -> str | None:
        """The dtype to convert to, if any."""
        model = self.target if self.is_filled else self.like if self.cast else None
        dtype = getattr(model, "dtype", None)
        if dtype is None:
            return None
        is_number = isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or is_ml_dtype(dtype))
        return dtype_name(model) if is_number or array_kind(model) == "torch" else None

    @property
    def destination(self) -> Hashable:
        """What is equal for requests that share one array: tensors that were tied when saved."""
        if self.target is not None:
            return self.handle.alias, id(self.target)
        placement = self.framework.placement(self.like)
        return self if placement is None else (self.handle.tie, self.dtype, placement)

    def boxes(self) -> list[Box] | None:
        """Return the boxes that this rank needs; None for all of the array."""
        if self.like is None or not self.handle.is_array:
            return None
        try:
            return self.framework.boxes(cast_spec(self.handle.spec, self.dtype), self.like)
        except ValueError as error:
            raise ValueError(f"cannot load into {format_path(self.path)}: {error}") from None

    def converted(self, pieces: list[StoredArray]) -> list[StoredArray]:
        """Give what was read the wanted dtype, or raise ValueError."""
        dtype = self.dtype
        try:
            return [cast(piece, dtype, adapter_of(self.like).to_bits) for piece in pieces]
        except ValueError as error:
            raise ValueError(f"cannot cast {format_path(self.path)}: {error}") from None

    def build(self, pieces: list[StoredArray]) -> Any:
        """Make the new array, or the NumPy scalar or the bytes that it stands for."""
        dtype, spec = self.dtype, self.handle.spec
        if dtype is not None:
            pieces = self.converted(pieces)
        if not self.handle.is_array:
            return self.handle.plain_value(pieces[0])
        traits = self.handle.traits
        is_weak = traits.weak and cast_spec(spec, dtype) is spec
        traits = traits._replace(weak=is_weak) if self.is_exact else Traits(is_weak)
        return self.framework.build(pieces, traits, self.like)
