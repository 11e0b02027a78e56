"""The five tokenisers, as one set of rules over five ways to classify characters.

- White space separates tokens, and a `SOLO` character is a token of its own.
- A `STOP` is split off, unless it stands between digits as in `1.5`.
- A `DASH` is split off after a digit.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Set
from itertools import accumulate, pairwise
from numbers import Integral

from ..functions import TextFunction

# The kinds of character, each written as a typical member.
SPACE, LETTER, DIGIT, SOLO, STOP, DASH = " a0!.-"

_ASCII_KINDS = {
    **dict.fromkeys('!"#$%&()*+/:;<=>?@[\\]^_`{|}~', SOLO),
    **dict.fromkeys("0123456789", DIGIT),
    **dict.fromkeys(".,", STOP),
    "-": DASH,
}
_CATEGORY_KINDS = {"N": DIGIT, "P": STOP, "S": SOLO}

# What sacreBLEU 2.6 splits off as Chinese, found by running it on every code point. That takes in
# general punctuation and symbols, and leaves out the ideographs beyond U+FFFF.
_CHINESE = re.compile(
    "[\u2001-\u2a6d\u2e80-\u2fdf\u2ff0-\u303f\u3100-\u312f\u31a0-\u31ef\u3200-\u4db5\u4e00-\u9fbb"
    "\uf900-\ufa2d\ufa30-\ufa6a\ufa70-\ufad9\ufe10-\ufe1f\ufe30-\ufe4f\uff00-\uffef]"
)

# In this order: `&amp;lt;` ends as `<`, but `&amp;quot;` as `&quot;`.
_MARKUP = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}

# Matches do not overlap, so the first rule splits off only every other one of a run of stops.
_STOP_AFTER_OTHER = re.compile(r"([^0])\.")
_STOP_BEFORE_OTHER = re.compile(r"\.([^0])")


class _Kinds(dict[int, str]):
    """A table for `str.translate`, which fills as characters are met."""

    def __init__(self, kind_of: Callable[[str], str]) -> None:
        self.kind_of = kind_of

    def __missing__(self, code: int) -> str:
        char = chr(code)
        self[code] = SPACE if char.isspace() else self.kind_of(char)
        return self[code]


class Tokenizer:
    """What sets one tokeniser apart: the kinds of its characters, and how it prepares lines."""

    def __init__(
        self,
        kind_of: Callable[[str], str],
        clean: Callable[[list[str]], list[str]] = list,
        *,
        padded: bool = False,
    ) -> None:
        self.kinds = _Kinds(kind_of)
        self.clean = clean
        self.padded = padded  # whether a line's ends count as spaces, so that `5.` is split

    def split(self, line: str) -> list[str]:
        """Return the tokens of a line that has been through `clean`."""
        if self.padded:
            line = f" {line} "
        kinds = line.translate(self.kinds).replace(SOLO, " ! ")
        kinds = _STOP_AFTER_OTHER.sub(r"\1 . ", kinds)
        kinds = _STOP_BEFORE_OTHER.sub(r" . \1", kinds)
        kinds = kinds.replace(DIGIT + DASH, "0 - ")
        text = "".join(line.split())
        edges = accumulate(map(len, kinds.split()), initial=0)
        return [text[start:end] for start, end in pairwise(edges)]


def _ascii_kind(char: str) -> str:
    return _ASCII_KINDS.get(char, LETTER)


def _unicode_kind(char: str) -> str:
    return _CATEGORY_KINDS.get(unicodedata.category(char)[0], LETTER)


def _chinese_kind(char: str) -> str:
    return SOLO if _CHINESE.match(char) else _ascii_kind(char)


def _without_markup(lines: list[str]) -> list[str]:
    cleaned = []
    for line in lines:
        if "&" in line or "<" in line or "\n" in line:
            for markup, meaning in _MARKUP.items():
                line = line.replace(markup, meaning)
        cleaned.append(line)
    return cleaned


TOKENIZERS = {
    "13a": Tokenizer(_ascii_kind, _without_markup, padded=True),
    "none": Tokenizer(lambda char: LETTER),
    "char": Tokenizer(lambda char: SOLO),
    "intl": Tokenizer(_unicode_kind),
    "zh": Tokenizer(_chinese_kind, lambda lines: list(map(str.lstrip, lines))),
}


def tokenizer_for(setting: str) -> Tokenizer:
    """Return the tokeniser of that name, or for a function the one that splits its results."""
    return TOKENIZERS["none" if isinstance(setting, TextFunction) else setting]


def spaced_tokens(function: TextFunction, line: str) -> str:
    """Return the tokens that a caller's function finds in a line, with spaces between them."""
    tokens = found = function(line)
    if isinstance(tokens, str):
        return tokens
    if isinstance(tokens, Iterable) and not isinstance(tokens, bytes | Mapping | Set):
        tokens = list(tokens)
        found = next((token for token in tokens if not isinstance(token, str | Integral)), tokens)
        if found is tokens:
            return " ".join(map(str, tokens))
    raise TypeError(
        f"expected {function} to return a string, or a list of strings or ids, "
        f"found {type(found).__name__}"
    )
