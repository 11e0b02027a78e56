"""Deflate and CRC-32: by isal where it is installed, else by zlib."""

import zlib
from typing import Any

RAW = -zlib.MAX_WBITS  # the bare stream, with no header or checksum of its own
END_OF_STREAM = b"\x03\x00"  # an empty final block

_MEMORY_LEVEL = 9  # the most, and the fastest
_SAMPLES, _SAMPLE_BYTES = 4, 4096


def _fastest_library() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


library = _fastest_library()


def deflate(chunk: memoryview) -> list[bytes]:
    """Compress a chunk on its own. Such chunks, joined, and `END_OF_STREAM` make one stream."""
    if library is zlib and _has_few_repeats(chunk):
        return _compress(chunk, zlib.Z_HUFFMAN_ONLY)
    return _compress(chunk)


def _compress(data: bytes | memoryview, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> list[bytes]:
    # Level 1 in both: isal's level 0 makes weights larger than they were.
    stream = library.compressobj(1, zlib.DEFLATED, RAW, _MEMORY_LEVEL, strategy)
    return [stream.compress(data), stream.flush(zlib.Z_SYNC_FLUSH)]


def _has_few_repeats(chunk: memoryview) -> bool:
    """Tell whether zlib may skip its search for repeats.

    On weights the search takes most of the time and gains nothing; without it, masks come out
    many times larger.
    """
    step = len(chunk) // _SAMPLES
    if step < 4 * _SAMPLE_BYTES:
        return False
    sample = b"".join(chunk[i * step : i * step + _SAMPLE_BYTES] for i in range(_SAMPLES))
    without, with_search = (
        sum(map(len, _compress(sample, strategy)))
        for strategy in (zlib.Z_HUFFMAN_ONLY, zlib.Z_DEFAULT_STRATEGY)
    )
    return without <= 1.02 * with_search
