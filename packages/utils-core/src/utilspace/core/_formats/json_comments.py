"""JSON with `//` and `/* */` comments."""

import json
import os
import re
import sys
from array import array
from itertools import accumulate
from typing import Any

from .._files.paths import StrPath
from .._files.text import read_text

MAX_DEPTH = 512

# Every pattern takes linear time: none backtracks, and what is not closed runs to the end.
# A string's first alternative is three times as fast, and exact: a quote after anything but a
# backslash always closes.
_STRING = r'"(?:[^"]*+(?<!\\)"|[^"\\]*+(?:\\.?[^"\\]*+)*+"?)'
_CODE_THEN_COMMENT = re.compile(
    rf"""(
        (?: /(?![/*]) | /\*(?!.*?\*/).* )?  # a stray slash or unclosed comment stays, to be refused
        [^"/]*+ (?: {_STRING} [^"/]*+ )*+
    ) (?: //[^\r\n]*+ | /\*.*?\*/ )?""",
    re.DOTALL | re.VERBOSE,
)
_WITHOUT_SPACE = re.compile(rf'(?:[^" \t\r\n]++|{_STRING})++', re.DOTALL)
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_BRACKET_OR_QUOTE = bytes(set(range(256)) - set(b'[{]}"'))


def json_remove_comments(string: str, strip_space: bool = True) -> str:
    """Remove `// ...` and `/* ... */` comments from JSON text, leaving strings as they are.

    Comments do not nest. The text is not checked: a comment that is never closed stays, for the
    parser to refuse. To parse, prefer `load_json`, which does not join `1/**/2` into `12`.

    Without `strip_space`, every line break stays except those inside a `/* ... */`.

    Args:
        string: The text.
        strip_space: Whether to remove spaces, tabs and line breaks outside strings too.

    Examples:
        >>> json_remove_comments('{"url": "s3://a b", /* retries */ "n": 3}  // done')
        '{"url":"s3://a b","n":3}'
    """
    text = "".join(_CODE_THEN_COMMENT.findall(string))
    if strip_space:
        text = "".join(_WITHOUT_SPACE.findall(text))
    return text


def load_json(filename: StrPath | None = None, content: str | None = None) -> Any:
    """Parse JSON that may have `// ...` and `/* ... */` comments.

    Comments aside, the rules are those of `json.loads`: `NaN` is a number, the last of two equal
    keys counts, and a trailing comma is an error. Values may be nested 512 levels deep.

    Args:
        filename: A file in UTF-8, UTF-16 or UTF-32.
        content: The text itself, in place of a file.

    Raises:
        ValueError: If the text is not valid; it names file, line, column and cause.
        TypeError: Unless exactly one of the two arguments is given.

    Examples:
        >>> load_json(content='{"layers": [512, /* was 128 */ 256]}  // tuned')
        {'layers': [512, 256]}
    """
    if filename is not None and content is None:
        name, text = os.fsdecode(filename), read_text(filename)
    elif filename is None and isinstance(content, str):
        name, text = "the JSON text", content.removeprefix("\ufeff")
    else:
        raise TypeError(
            "expected either a filename or a str as content, "
            f"found filename={filename!r} and content of type {type(content).__name__}"
        )
    code = text
    if "/" in text:
        code = " ".join(_CODE_THEN_COMMENT.findall(text))
    try:
        if _depth(code) <= MAX_DEPTH:
            return json.loads(code)
    except (ValueError, RecursionError):
        pass
    # Parse again with comments blanked out, so that line and column are those of the file.
    code = _CODE_THEN_COMMENT.sub(_blank_comment, text)
    position, cause = _find_fault(code)
    line = code.count("\n", 0, position) + 1
    column = position - code.rfind("\n", 0, position)
    raise ValueError(f"{name}, line {line}, column {column}: {cause}")


def _depth(code: str) -> int:
    """Return how deeply brackets nest. The parser recurses, so this has to be known before."""
    data = code.encode(errors="replace")
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Dropping two adjacent quotes moves no bracket into a string or out of one.
    marks = data.translate(_BRACKETS_AS_STEPS, _NO_BRACKET_OR_QUOTE).replace(b'""', b"")
    steps = b"".join(marks.split(b'"')[::2])
    return max(accumulate(array("b", steps)), default=0)


def _blank_comment(match: re.Match[str]) -> str:
    code = match[1]
    comment = match[0][len(code) :]
    return code + "\n".join(" " * len(line) for line in comment.split("\n"))


def _find_fault(code: str) -> tuple[int, str]:
    """Return the position and the cause of the first fault in JSON without comments."""
    end, cause = _find_excess(code)
    try:
        json.loads(code[:end])
    except json.JSONDecodeError as error:
        if error.pos < end or not cause:
            return _explain(code, error)
    except RecursionError:
        pass
    if cause:
        return end, cause
    return 0, "nested too deeply for what is left of Python's stack"


def _find_excess(code: str) -> tuple[int, str]:
    """Return where the text first passes a limit, and which; else its length and no cause."""
    depth, max_digits = 0, sys.get_int_max_str_digits()
    tokens = rf"{_STRING}|([\[{{])|([\]}}])|([0-9]++)(\.[0-9]|[eE][-+]?[0-9])?[-+.0-9eE]*+"
    for token in re.finditer(tokens, code, re.DOTALL):
        opens, closes, digits, fraction = token.groups()
        if opens:
            depth += 1
        elif closes:
            depth -= 1
        if depth > MAX_DEPTH:
            return token.start(), f"nested deeper than the limit of {MAX_DEPTH} levels"
        if digits and not fraction and 0 < max_digits < len(digits):
            return token.start(), f"an integer longer than Python's limit of {max_digits} digits"
    return len(code), ""


def _explain(code: str, error: json.JSONDecodeError) -> tuple[int, str]:
    """Name the usual slips, which the parser describes only by what it expected."""
    before, rest = code[: error.pos].rstrip(" \t\r\n"), code[error.pos :]
    comma = error.pos  # Python 3.13 points at a trailing comma, and older ones past it
    if before.endswith(","):
        comma = len(before) - 1
    if re.match(r",[ \t\r\n]*[\]}]", code[comma:]):
        return comma, "a trailing comma, which JSON does not allow"
    if re.match(r"\d,\d", code[max(error.pos - 2, 0) : error.pos + 1]):
        return error.pos - 1, "a decimal comma; write a point"
    if rest.startswith("/*"):
        return error.pos, "a comment that is never closed"
    expected = error.msg.removesuffix(" at").removesuffix(" starting")
    if rest:
        found = repr(rest[:20].split("\n")[0] or rest[0])
    else:
        found = "the end of the text"
    return error.pos, f"{expected[0].lower()}{expected[1:]}, found {found}"
