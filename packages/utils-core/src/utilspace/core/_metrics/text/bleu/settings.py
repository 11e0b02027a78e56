"""The settings of standard BLEU. The command reads the choices here, without loading numpy."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, get_args

from ..functions import TextFunction

TokenizerName = Literal["13a", "none", "char", "intl", "zh"]
Tokenize = TokenizerName | Callable[[str], Iterable[str] | Iterable[int]]
SmoothMethod = Literal["exp", "none", "floor", "add-k"]

TOKENIZER_NAMES: tuple[str, ...] = get_args(TokenizerName)
SMOOTH_METHODS: tuple[str, ...] = get_args(SmoothMethod)

_DEFAULT_SMOOTH_VALUES = {"floor": 0.1, "add-k": 1.0}  # the other methods take no value


class Settings(NamedTuple):
    """Everything but the text that a score depends on. `checked` validates and makes one."""

    tokenize: str  # a name, or a `TextFunction`
    lowercase: bool
    smooth_method: str
    smooth_value: float | None
    use_effective_order: bool
    max_ngram_order: int

    @classmethod
    def checked(
        cls,
        tokenize: str | Callable[[str], object],
        lowercase: bool,
        smooth_method: str,
        smooth_value: float | None,
        use_effective_order: bool = False,
        max_ngram_order: int = 4,
    ) -> "Settings":
        """Return the settings as plain values, so that those that mean the same are equal."""
        if callable(tokenize):
            tokenize = TextFunction.of(tokenize)
        elif tokenize not in TOKENIZER_NAMES:
            raise ValueError(
                f"tokenize is {tokenize!r}; expected one of {list(TOKENIZER_NAMES)}, or a function"
            )
        if smooth_method not in SMOOTH_METHODS:
            raise ValueError(
                f"smooth_method is {smooth_method!r}; expected one of {list(SMOOTH_METHODS)}"
            )
        smooth_value = _smooth_value(smooth_method, smooth_value)
        order = operator.index(max_ngram_order)
        if order < 1:
            raise ValueError(f"max_ngram_order is {order}; expected at least 1")
        return cls(
            tokenize, bool(lowercase), smooth_method, smooth_value, bool(use_effective_order), order
        )


def _smooth_value(method: str, value: float | None) -> float | None:
    if method not in _DEFAULT_SMOOTH_VALUES:
        return None
    if value is None:
        return _DEFAULT_SMOOTH_VALUES[method]
    value = float(value)
    if not 0 <= value < math.inf:
        raise ValueError(f"smooth_value is {value}; expected a finite number from 0 up")
    return value
