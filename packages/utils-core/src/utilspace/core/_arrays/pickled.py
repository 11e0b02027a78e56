"""The dtypes that are safe to take from another program's pickle."""

import re
from typing import Any

import numpy as np


def plain_dtype(code: object, byte_order: object) -> np.dtype[Any] | None:
    """Return the dtype that a pickle spells as "f4" and "<", if it is a number or a string."""
    text = f"{byte_order}{code}"
    return np.dtype(text) if re.fullmatch(r"[<>|=][biufcSU][1-9]\d*", text) else None
