"""Values that hold no other values, as JSON data. `plain.py` does the containers."""

import base64
import datetime
import functools
import math
import pathlib
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any, TypeAlias

Json: TypeAlias = Any
"""What `json.dumps` takes, without NaN or infinities."""

UNKNOWN = object()

BASIC_TYPES = (type(None), int, float, complex, str, bytes)

_EXACT_IN_JSON = 2**53
_PATH_TYPES = {
    "path": pathlib.Path,
    "posix_path": pathlib.PurePosixPath,
    "windows_path": pathlib.PureWindowsPath,
}


def encode_scalar(value: object) -> Json:
    """Return a value as JSON data, or `UNKNOWN`. A subclass is taken for its base type."""
    if isinstance(value, BASIC_TYPES):
        return _encode_basic(value)
    if isinstance(value, range):
        return {"range": [hex(value.start), hex(value.stop), hex(value.step)]}
    if isinstance(value, Fraction):
        return {"fraction": [hex(value.numerator), hex(value.denominator)]}
    if isinstance(value, Decimal):
        return {"decimal": Decimal.__str__(value)}
    if isinstance(value, datetime.datetime):
        return {"datetime": datetime.datetime.isoformat(value), **_encode_zone(value)}
    if isinstance(value, datetime.time):
        return {"time": datetime.time.isoformat(value), **_encode_zone(value)}
    if isinstance(value, datetime.date):
        return {"date": datetime.date.isoformat(value)}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    # Other libraries' paths may be URLs, which pathlib would spoil.
    if isinstance(value, pathlib.PurePath) and type(value).__module__.startswith("pathlib"):
        for tag, kind in _PATH_TYPES.items():
            if isinstance(value, kind):
                return {tag: value.as_posix()}
    return UNKNOWN


def decode_scalar(data: dict[str, Json]) -> object:
    """Undo `encode_scalar` for a JSON object; return `UNKNOWN` for one of another kind."""
    try:
        return _decode_scalar(data)
    except (OverflowError, ZeroDivisionError, InvalidOperation):
        raise ValueError(f"its tree holds an impossible {next(iter(data))}") from None


def _encode_basic(value: object) -> Json:
    if isinstance(value, int) and abs(value) > _EXACT_IN_JSON:
        return {"int": hex(value)}  # Python refuses very long decimal numbers
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": float.__repr__(value)}
    if isinstance(value, complex):
        return {"complex": complex.__repr__(value)}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    return value


def _encode_zone(value: datetime.datetime | datetime.time) -> dict[str, Json]:
    """Return what the ISO text leaves out: the name of a `ZoneInfo`, and which of two hours."""
    return {"zone": getattr(value.tzinfo, "key", None), "fold": value.fold}


def _decode_scalar(data: dict[str, Json]) -> object:
    match data:
        case {"int": str(digits)}:
            return int(digits, 16)
        case {"float": str(digits)}:
            return float(digits)
        case {"complex": str(digits)}:
            return complex(digits)
        case {"bytes": str(text)}:
            return base64.b64decode(text, validate=True)
        case {"range": [str(start), str(stop), str(step)]}:
            return range(int(start, 16), int(stop, 16), int(step, 16))
        case {"fraction": [str(numerator), str(denominator)]}:
            return Fraction(int(numerator, 16), int(denominator, 16))
        case {"decimal": str(digits)}:
            return Decimal(digits)
        case {"datetime": str(text), "zone": str() | None as zone, "fold": int(fold)}:
            moment = datetime.datetime.fromisoformat(text)
            return moment.replace(tzinfo=_find_zone(zone) or moment.tzinfo, fold=fold)
        case {"time": str(text), "zone": str() | None as zone, "fold": int(fold)}:
            time = datetime.time.fromisoformat(text)
            return time.replace(tzinfo=_find_zone(zone) or time.tzinfo, fold=fold)
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"timedelta": [int(days), int(seconds), int(microseconds)]}:
            return datetime.timedelta(days, seconds, microseconds)
    for tag, kind in _PATH_TYPES.items():
        if isinstance(data.get(tag), str):
            return kind(data[tag])
    return UNKNOWN


def _find_zone(name: str | None) -> datetime.tzinfo | None:
    """Return the time zone of that name. Where there is none, the UTC offset stands in for it."""
    if name is None or name not in _zone_names():
        return None
    import zoneinfo

    return zoneinfo.ZoneInfo(name)


@functools.cache
def _zone_names() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()
