"""Reading and mapping the bytes of arrays in an open file."""

import math

import numpy as np
from numpy.typing import NDArray

from .._arrays.specs import ALIGNMENT, ArraySpec
from .._stores.protocol import Blob
from .checksums import STEP, crc32
from .errors import DamagedFileError


def fill(blob: Blob, target: memoryview, offset: int) -> None:
    """Fill all of `target` from `offset`."""
    while target:
        count = blob.read_into(target, offset)
        if not count:
            raise DamagedFileError("it ends too early")
        target, offset = target[count:], offset + count


def read_at(blob: Blob, offset: int, count: int) -> bytes:
    """Return exactly `count` bytes. Unlike reading `blob.stream`, any thread may call it."""
    data = bytearray(count)
    fill(blob, memoryview(data), offset)
    return bytes(data)


def fill_and_sum(blob: Blob, target: memoryview, offset: int, crc: int = 0) -> int:
    """Do as `fill`, and return `crc` continued over those bytes."""
    for start in range(0, len(target), STEP):
        part = target[start : start + STEP]
        fill(blob, part, offset + start)
        crc = crc32(part, crc)
    return crc


def checksum(blob: Blob, span: range, crc: int = 0) -> int:
    """Return `crc` continued over some bytes of a file, without keeping them."""
    buffer = np.empty(min(len(span), STEP), np.uint8).data
    for start in span[::STEP]:
        crc = fill_and_sum(blob, buffer[: span.stop - start], start, crc)
    return crc


def map_array(blob: Blob, spec: ArraySpec, offset: int) -> NDArray[np.uint8] | None:
    """Map the bytes of an array; None if it is empty or misaligned, or the store cannot map."""
    end = offset + spec.nbytes
    if end == offset or offset % math.gcd(spec.dtype.itemsize, ALIGNMENT):
        return None
    mapped = blob.map()
    if mapped is not None and end > len(mapped):
        raise DamagedFileError("it ends too early")
    return None if mapped is None else mapped[offset:end]
