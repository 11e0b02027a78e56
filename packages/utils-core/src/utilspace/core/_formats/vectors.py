"""Vectors in text files: a number per line, or Sprint's XML."""

import operator
import os
import re
import reprlib
from itertools import pairwise

from .._files.paths import StrPath
from .._files.text import read_text

# What only looks like a tag is left to be refused, since skipping it would shift every later value:
# `<0.5`, the `<NA>` of pandas and R, a CDATA section. So is a comment that never ends.
_REST_OF_TAG = r"""(?!NA>)[/?!]?[^\W\d](?:"[^"<]*+"|'[^'<]*+'|[^<>])*+>"""  # `>` may be quoted
_MARKUP = re.compile(rf"<(?:!--.*?-->|(!--.*)|{_REST_OF_TAG})", re.DOTALL)
_OPENING_TAG = re.compile(r"<[^/?!].*(?<!/)>", re.DOTALL)
_SIZE = re.compile(r"""\ssize\s*=\s*["']?\s*(\d{1,18})""")


def load_txt_vector(filename: StrPath) -> list[float]:
    """Read a text file with one number per line, or a vector in Sprint's XML format.

    Blank lines, padding, XML tags and XML comments are skipped; `nan` and `inf` are numbers. Only
    a file with tags may have several numbers on a line, so a matrix is never taken for a vector.
    The text is UTF-8, UTF-16 or UTF-32.

    Raises:
        ValueError: For any other text, such as a decimal comma. It names file, line and cause.
            Also if an element has fewer or more numbers than its `size`, as in a file cut short.

    Examples:
        >>> with open("prior.xml", "w") as file:
        ...     print('<vector-f32 size="3"> 0.5 -1e3 inf </vector-f32>', file=file)
        >>> load_txt_vector("prior.xml")
        [0.5, -1000.0, inf]
    """
    text = read_text(filename)
    bare = _MARKUP.sub(_blank_markup, text)
    lines = bare.split("\n")
    if bare == text:  # no tags, so one number per line
        words = list(filter(None, map(str.strip, lines)))
    else:
        words = bare.split()
    values: list[float] = []
    try:
        values.extend(map(float, words))
    except ValueError:
        word = words[len(values)]
        raise ValueError(
            f"{os.fsdecode(filename)}, line {_line_number(word, lines)}: "
            f"expected a number, found {reprlib.repr(word)}{_advice(word)}"
        ) from None
    if bare != text:
        _check_sizes(text, os.fsdecode(filename))
    return values


def _check_sizes(text: str, name: str) -> None:
    """Hold each element that states a `size` to it, unless it consists of other elements."""
    text = _MARKUP.sub(lambda tag: _blank_markup(tag) if tag[0].startswith("<!") else tag[0], text)
    for tag, following in pairwise([*_MARKUP.finditer(text), None]):
        size = tag and _OPENING_TAG.fullmatch(tag[0]) and _SIZE.search(tag[0])
        if not tag or not size or (following and _OPENING_TAG.fullmatch(following[0])):
            continue
        count = len(text[tag.end() : following.start() if following else None].split())
        if count != int(size[1]):
            found = f"{count}; the file may have been cut short" if count < int(size[1]) else count
        elif count and not following and not text[-1].isspace():
            found = "no closing tag, so the last may have been cut short"
        else:
            continue
        line = text.count("\n", 0, tag.start()) + 1
        raise ValueError(
            f"{name}, line {line}: expected {size[1]} numbers by `size`, found {found}"
        )


def _line_number(word: str, lines: list[str]) -> int:
    """Find the first line that is `word`, or has it among its words."""
    found = (word == line.strip() or word in line.split() for line in lines)
    return operator.indexOf(found, True) + 1


def _blank_markup(match: re.Match[str]) -> str:
    """Replace a tag or comment by white space with as many lines."""
    if match[1]:  # a comment that is never closed
        return match[0]
    return " " + "\n" * match[0].count("\n")


def _advice(found: str) -> str:
    if re.search(r"\d,\d", found):
        return "; write a decimal point, not a comma, and no separators between digits or numbers"
    if "\r" in found:
        return "; a lone CR does not end a line, so save the file with LF or CRLF"
    if re.match(r"[-+.\deE]+\s", found):
        return "; a file without XML tags must have one number per line, and nothing else"
    return ""
