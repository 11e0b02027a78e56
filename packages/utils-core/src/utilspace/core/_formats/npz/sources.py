"""Former names, until their users have moved."""

from ..._arrays.sources import Source, make_source

__all__ = ["Source", "make_source"]
