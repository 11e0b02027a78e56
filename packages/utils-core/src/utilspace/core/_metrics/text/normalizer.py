"""The normaliser that `normalize="basic"` names."""

import re
import unicodedata

_IN_NUMBER = re.compile(r"(?<=\d)([.:]|,(?!\d{3}(?!\d)))(?=\d)")  # stays, so that 3.5 is not 35
_BREAK = "\N{EM DASH}"  # stands for any mark that separates words
_UNSPACED = "[\u3040-\u9fff]"  # Chinese and Japanese, where a space would count as an error
_UNSPACED_BREAK = re.compile(f"(?<!{_BREAK}){_BREAK}++(?={_UNSPACED})|(?<={_UNSPACED}){_BREAK}++")


class _Punctuation(dict[int, str]):
    """A table for `str.translate`, which fills as characters are met."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if category == "Pd" or char == "/":
            self[code] = _BREAK
        else:
            self[code] = "" if category.startswith("P") else char
        return self[code]


_PUNCTUATION = _Punctuation()


def normalize_basic(line: str) -> str:
    """Fold case and drop punctuation. Accents and vowel signs stay, in Unicode's composed form.

    Examples:
        >>> normalize_basic("Isn't it well-known?  1,000.5 km!")
        'isnt it well known 1000.5 km'
    """
    line = unicodedata.normalize("NFC", unicodedata.normalize("NFD", line).casefold())
    pieces = _IN_NUMBER.split(line)
    pieces[::2] = [piece.translate(_PUNCTUATION) for piece in pieces[::2]]
    line = _UNSPACED_BREAK.sub("", "".join(pieces)).replace(_BREAK, " ")
    return " ".join(line.split())
