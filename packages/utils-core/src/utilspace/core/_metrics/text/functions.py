"""A caller's tokeniser or normaliser as a setting: what it is called, and how it is copied."""

import functools
import operator
import pickle
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Any, Self

# What tokenisers and normalisers disagree about: case, marks, numbers, spellings and scripts.
_PROBE = (
    "Um, Mr. O'Neill's twenty-two colourful (grey) cats weren't  paid $1,000.50 [noise] <unk>! "
    "Übermäßig café, ﬁn; Привет. 今天不开门。図書館は休みです、한국어 नमस्ते। สวัสดี مَرْحَبًا"
)
_NAME = re.compile(r".+\[[0-9a-f]{8}\]")


class TextFunction(str):
    """The name under which a function stands in settings and signatures, with the function itself.

    A name alone could not tell two lambdas apart, or two SentencePiece models. So it ends in a
    checksum of what the function makes of a fixed sentence: `EnglishTextNormalizer[01234567]`.

    Attributes:
        function: None if the name was stored without it.
    """

    function: Callable[[str], Any] | None

    def __new__(cls, name: str, function: Callable[[str], Any] | None) -> Self:
        self = super().__new__(cls, name)
        self.function = function
        return self

    @classmethod
    def of(cls, function: Callable[[str], Any]) -> "TextFunction":
        """Name a function. This calls it once."""
        if isinstance(function, TextFunction):
            return function
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        name = getattr(inner, "__qualname__", type(inner).__qualname__).rpartition("<locals>.")[2]
        evidence = _behaviour(function)
        if name == "<lambda>":  # of its code, these stay the same between versions of Python
            code = inner.__code__
            evidence += [*code.co_names, *(c for c in code.co_consts if isinstance(c, str))]
        return cls(f"{name.strip('<>')}[{zlib.crc32(ascii(evidence).encode()):08x}]", function)

    def __call__(self, line: str) -> Any:
        """Apply the function."""
        if self.function is None:
            raise ValueError(
                f"this accumulator lost its function {self}, which could not be pickled; "
                "make a new one with the function, and merge this one into it"
            )
        return self.function(line)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # the function may hold a model, or something that cannot be copied

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the bare function, since this class is private, or else as None."""
        try:
            pickle.dumps(self.function)
        except Exception:  # a lambda, or MeCab's tagger: the counts are worth having without it
            return operator.getitem, ([None], 0)
        return operator.getitem, ([self.function], 0)


def function_in(settings: Iterable[object]) -> TextFunction | None:
    """Return the function among the values of some settings, if there is one."""
    return next((value for value in settings if isinstance(value, TextFunction)), None)


def with_function(settings: dict[str, Any], function: Any = None) -> dict[str, Any]:
    """Return stored settings with `function` behind the name that they have for one, if any."""
    function = function.function if isinstance(function, TextFunction) else function
    return {
        key: TextFunction(value, function)
        if isinstance(value, str) and _NAME.fullmatch(value)
        else value
        for key, value in dict(settings).items()
    }


def _behaviour(function: Callable[[str], Any]) -> list[str]:
    try:
        result = function(_PROBE)
        return [str(result)] if isinstance(result, str) else list(map(str, result))
    except Exception:  # it may know only the text that it is meant for
        return []
