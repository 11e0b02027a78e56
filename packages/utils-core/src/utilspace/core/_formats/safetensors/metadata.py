"""What we keep in a safetensors file's metadata: the record, and checksums."""

import json
from collections.abc import Mapping

from ..checksums import crc32
from ..errors import DamagedFileError, parse_or_refuse
from ..npz.record import Record
from .header import Header, TensorEntry

# Two entries, so that damage to the name of one cannot make the file look like another program's.
_RECORD, _CHECKSUMS = "utilspace.record", "utilspace.checksums"
OWN_KEYS = {"format", _RECORD, _CHECKSUMS}


def encode_metadata(
    record: Record, entries: Mapping[str, TensorEntry], checksums: Mapping[str, int]
) -> dict[str, str]:
    """Return the metadata of a file whose tensors have these CRC-32s."""
    try:
        text = record.encode().decode()
    except UnicodeDecodeError:
        raise ValueError(
            "expected valid Unicode in a safetensors file, found a string with a lone surrogate; "
            "save it as .npz"
        ) from None
    sums = {"header": _header_checksum(text, entries), "tensors": checksums}
    # transformers refuses a file that has metadata but no "format".
    return {"format": "pt", _RECORD: text, _CHECKSUMS: json.dumps(sums)}


def decode_metadata(header: Header) -> tuple[Record, dict[str, int]]:
    """Return the record and each tensor's CRC-32. Both are empty if another program wrote it."""
    if _RECORD not in header.metadata and _CHECKSUMS not in header.metadata:
        return Record(), {}
    text = header.metadata.get(_RECORD, "")
    sums = parse_or_refuse(
        lambda: json.loads(header.metadata[_CHECKSUMS]), "its checksums are missing or damaged"
    )
    match sums:
        case {"header": int(found), "tensors": dict(checksums)}:
            expected = _header_checksum(text, header.entries)
            if found == expected and checksums.keys() == header.entries.keys():
                return Record.decode(text.encode("utf-8", "surrogatepass")), checksums
    raise DamagedFileError(
        "the checksum of its header is wrong. If another program changed the tensors, "
        f"it must drop {_RECORD!r} and {_CHECKSUMS!r} from the metadata"
    )


def _header_checksum(record: str, entries: Mapping[str, TensorEntry]) -> int:
    """Leave out order and offsets, which change if the safetensors library copies the file."""
    tensors = sorted((key, entry.dtype, entry.shape) for key, entry in entries.items())
    return crc32(json.dumps([record, tensors]).encode())
