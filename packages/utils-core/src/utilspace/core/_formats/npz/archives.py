"""Former names, until their users have moved."""

from contextlib import closing
from typing import Any

from .reading import NpzReader, read_npz
from .writing import write_npz, write_sources

__all__ = ["Archive", "open_archive", "read_npz", "write_npz", "write_sources"]


class Archive(NpzReader):
    """Former interface."""

    def read(self, convert: Any) -> Any:  # type: ignore[override]
        """Read all."""
        with closing(self.read_many(self.specs)) as arrays:
            return {key: convert(key, stored) for key, stored in arrays}

    def read_one(self, key: str) -> Any:
        """Read one."""
        return super().read(key)


open_archive = Archive
