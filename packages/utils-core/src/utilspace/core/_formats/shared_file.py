"""A file that several threads read at once, straight into arrays."""

import math
import mmap
import os
import threading

import numpy as np
from numpy.typing import NDArray

from .._arrays.specs import ALIGNMENT, ArraySpec
from .._files.paths import StrPath
from .checksums import STEP, crc32
from .errors import DamagedFileError


class SharedFile:
    """An open file. `stream` is for whoever parses its directory, before threads use it."""

    def __init__(self, path: StrPath) -> None:
        self.name = os.fsdecode(path)
        self.stream = open(os.fspath(path), "rb")  # noqa: SIM115
        self._lock = threading.Lock()
        self._mapped: NDArray[np.uint8] | None = None

    def close(self) -> None:
        """Close the file. It stays mapped until the last mapped array is gone."""
        self._mapped = None
        self.stream.close()

    def map(self, spec: ArraySpec, offset: int) -> NDArray[np.uint8] | None:
        """Map the bytes of an array copy-on-write; None if it is empty or would be misaligned."""
        end = offset + spec.nbytes
        if end == offset or offset % math.gcd(spec.dtype.itemsize, ALIGNMENT):
            return None
        if self._mapped is None:
            pages = mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_COPY)
            self._mapped = np.frombuffer(pages, np.uint8)
        if end > len(self._mapped):
            raise DamagedFileError("it ends too early")
        return self._mapped[offset:end]

    def read_some(self, target: memoryview, offset: int) -> int:
        """Read from `offset`, and return how many bytes came."""
        if hasattr(os, "preadv"):
            return os.preadv(self.stream.fileno(), [target], offset)
        with self._lock:  # Windows
            self.stream.seek(offset)
            return self.stream.readinto(target)

    def fill(self, target: memoryview, offset: int, crc: int = 0) -> int:
        """Fill all of `target` from `offset`, and return `crc` continued over those bytes."""
        while target:
            count = self.read_some(target[:STEP], offset)
            if not count:
                raise DamagedFileError("it ends too early")
            crc = crc32(target[:count], crc)
            target = target[count:]
            offset += count
        return crc
