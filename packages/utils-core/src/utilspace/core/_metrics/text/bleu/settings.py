"""The settings of standard BLEU, and the signature that names them."""

import functools
import math
import operator
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from ...._python.extras import core_version
from .tokenizers import TOKENIZERS

# Each method with its default value, if it takes one.
SMOOTHING = {"exp": None, "none": None, "floor": 0.1, "add-k": 1.0}

_version = functools.cache(core_version)


class Settings(NamedTuple):
    """Everything but the text that a score depends on. `checked` validates and makes one."""

    tokenize: str
    lowercase: bool
    smooth_method: str
    smooth_value: float | None
    use_effective_order: bool
    max_ngram_order: int

    @classmethod
    def checked(
        cls,
        tokenize: str,
        lowercase: bool,
        smooth_method: str,
        smooth_value: float | None,
        use_effective_order: bool,
        max_ngram_order: int,
    ) -> "Settings":
        """Return the settings as plain values, so that those that mean the same are equal."""
        for name, value, choices in (
            ("tokenize", tokenize, TOKENIZERS),
            ("smooth_method", smooth_method, SMOOTHING),
        ):
            if value not in choices:
                raise ValueError(f"{name} is {value!r}; expected one of {list(choices)}")
        default = SMOOTHING[smooth_method]
        if smooth_value is None or default is None:
            smooth_value = default
        elif not 0 <= (smooth_value := float(smooth_value)) < math.inf:
            raise ValueError(f"smooth_value is {smooth_value}; expected a finite number from 0 up")
        if (order := operator.index(max_ngram_order)) < 1:
            raise ValueError(f"max_ngram_order is {order}; expected at least 1")
        return cls(
            tokenize, bool(lowercase), smooth_method, smooth_value, bool(use_effective_order), order
        )

    def signature(self, reference_counts: Collection[int], *extra: str) -> str:
        """Name the settings in sacreBLEU's notation, given how many references sentences had."""
        smooth = self.smooth_method
        if (value := self.smooth_value) is not None:
            smooth += f"[{value:.2f}]" if round(value, 2) == value else f"[{value}]"
        fields = [
            f"nrefs:{'var' if len(reference_counts) > 1 else sum(reference_counts)}",
            *extra,
            f"case:{'lc' if self.lowercase else 'mixed'}",
            f"eff:{'yes' if self.use_effective_order else 'no'}",
            f"tok:{self.tokenize}",
            f"smooth:{smooth}",
        ]
        if self.max_ngram_order != 4:
            fields.append(f"order:{self.max_ngram_order}")
        if self.tokenize == "intl":
            fields.append(f"unicode:{unicodedata.unidata_version}")
        return "|".join([*fields, f"version:utilspace-{_version()}"])
