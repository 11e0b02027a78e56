"""Objects over pipes and sockets: each frame is a 4-byte little-endian length, then a pickle."""

import io
import selectors
import struct
from typing import IO, Any

from . import picklers

_LENGTH = struct.Struct("<i")
_MAX_LENGTH = 2**31 - 1
_PIECE = 4 * 2**20  # the most to read at once: a false length must not allocate gigabytes


def serialize_object(obj: object) -> bytes:
    """Return one frame that holds `obj`, for `deserialize_object` or `read_pickled_object`.

    Frames are pickles, and so for trusted peers only. Modules and their dicts travel by name,
    as do functions and classes that can be imported. Other code, such as a lambda, travels by
    value, which needs cloudpickle (the `pickle` extra) and the same Python version at both ends.
    So does what `__main__` defines, since the peer may run another script; without cloudpickle,
    that goes by name.

    Raises:
        ModuleNotFoundError: If `obj` needs cloudpickle and that is not installed.
        ValueError: If the pickle has 2 GiB or more, which the length cannot express.

    Examples:
        >>> import pickle
        >>> pickle.loads(serialize_object({"epoch": 3})[4:])
        {'epoch': 3}
    """
    payload = picklers.dumps(obj)
    if len(payload) > _MAX_LENGTH:
        raise ValueError(
            f"the object pickles to {len(payload):,} bytes, but a frame holds at most "
            f"{_MAX_LENGTH:,}; send it in parts"
        )
    return _LENGTH.pack(len(payload)) + payload


def deserialize_object(data: bytes) -> Any:
    """Return the object in the first frame of `data`, which must come from a trusted peer.

    Unpickling runs whatever code the sender chose.

    Raises:
        EOFError: If the frame is incomplete.
        ValueError: If its length is below 1.

    Examples:
        >>> deserialize_object(serialize_object([1, "two"]))
        [1, 'two']
    """
    return read_pickled_object(io.BytesIO(data))


def write_pickled_object(p: IO[bytes], obj: object) -> None:
    """Write `obj` to a binary stream as one frame, and flush. For trusted peers only.

    Short writes are continued until the whole frame is out. If `obj` cannot be pickled, nothing
    is written and the stream stays usable. See `serialize_object` for what can be sent.

    Examples:
        >>> import io
        >>> stream = io.BytesIO()
        >>> write_pickled_object(stream, "done")
        >>> deserialize_object(stream.getvalue())
        'done'
    """
    rest: bytes | memoryview = serialize_object(obj)
    while rest:
        written: int | None = p.write(rest)
        if written is None and isinstance(p, io.RawIOBase):
            _wait_until_ready(p, selectors.EVENT_WRITE)
        elif written is None:  # a file-like object whose `write` returns no count
            break
        elif written == 0:
            raise OSError(f"{p!r} takes no more data, with {len(rest):,} bytes of the frame left")
        else:
            rest = memoryview(rest)[written:]
    p.flush()


def read_pickled_object(p: IO[bytes]) -> Any:
    """Read one frame from a binary stream and return its object. For trusted peers only.

    Unpickling runs whatever code the sender chose. Nothing beyond the frame is read. The arrays,
    `NumbersDict` and `Stats` that RETURNN writes are understood without RETURNN.

    Data, modules and arrays cross to and from RETURNN. Code that RETURNN sent by value needs
    RETURNN to be read, and a module's dict that utilspace sent needs utilspace. Plain `pickle.load`
    needs a `returnn.util.basic`, switched or not, for RETURNN's `NumbersDict` and `Stats`.

    Raises:
        EOFError: If the stream ends before or within the frame.
        ValueError: If the frame's length is below 1.

    Examples:
        >>> import io
        >>> stream = io.BytesIO(serialize_object(1) + serialize_object(2))
        >>> read_pickled_object(stream), read_pickled_object(stream)
        (1, 2)
    """
    (length,) = _LENGTH.unpack(read_bytes_to_new_buffer(p, _LENGTH.size).getvalue())
    if length < 1:
        raise ValueError(
            f"not a pickle stream: expected a frame length of 1 or more, found {length}"
        )
    return picklers.load(read_bytes_to_new_buffer(p, length))


def read_bytes_to_new_buffer(p: IO[bytes], size: int) -> io.BytesIO:
    """Read exactly `size` bytes, however many reads that takes, into a buffer at position 0.

    Memory grows with the bytes that arrive, not with `size`.

    Raises:
        EOFError: If the stream ends first.
        ValueError: If `size` is negative.

    Examples:
        >>> import io
        >>> read_bytes_to_new_buffer(io.BytesIO(b"header and more"), 6).read()
        b'header'
    """
    if size < 0:
        raise ValueError(f"expected a size of 0 or more, found {size}")
    buffer = io.BytesIO()
    while buffer.tell() < size:
        piece: bytes | None = p.read(min(size - buffer.tell(), _PIECE))
        if piece is None:
            _wait_until_ready(p, selectors.EVENT_READ)
        elif piece:
            buffer.write(piece)
        else:
            raise EOFError(f"the stream ended after {buffer.tell():,} of {size:,} bytes")
    buffer.seek(0)
    return buffer


def _wait_until_ready(stream: IO[bytes], event: int) -> None:
    """Wait for a non-blocking stream, since giving up within a frame would lose its place."""
    with selectors.DefaultSelector() as selector:
        selector.register(stream, event)
        selector.select()
