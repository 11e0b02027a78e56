"""The version that the stored state of every metric carries."""

from collections.abc import Iterable, Mapping
from typing import Any


def checked_state(
    state: Mapping[str, Any], name: str, version: int, required: Iterable[str] = ()
) -> dict[str, Any]:
    """Return a stored state without its version, once that is known to be readable.

    Raises:
        TypeError: The state is no mapping.
        ValueError: The state has no version, is newer than `version`, or lacks a `required` key.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"expected the state of a {name}, found {type(state).__name__}")
    fields = dict(state)
    found = fields.pop("version", None)
    if found is not None and found not in range(1, version + 1):
        raise ValueError(
            f"this {name} was stored in format version {found!r}, but this release reads "
            f"versions up to {version}; upgrade utilspace"
        )
    for key in "version", *required:
        if key not in state:
            raise ValueError(
                f"expected the state of a {name}, found one without {key!r}: "
                f"its keys are {list(state)}"
            )
    return fields
