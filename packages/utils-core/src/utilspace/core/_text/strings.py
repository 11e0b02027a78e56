"""Converting, escaping and making strings."""

import re

_TRUTH_OF_WORD = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_C_ESCAPES = {"\\": r"\\", '"': r"\"", "'": r"\'", "\n": r"\n", "\r": r"\r"}
# Those, control characters other than tab, and the middle of a trigraph such as ??/.
_C_SPECIAL = r"""[\\"'\x00-\x08\x0a-\x1f\x7f]|(?<=\?)\?(?=[-=/'()!<>])"""

_WORD_START = r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])"


def as_str(s: str | bytes) -> str:
    r"""Return a string as it is, and bytes decoded as UTF-8.

    Raises:
        TypeError: For any other type.
        UnicodeDecodeError: If the bytes are not UTF-8.

    Examples:
        >>> as_str(b"caf\xc3\xa9") == as_str("caf\xe9")
        True
    """
    if isinstance(s, str):
        return s
    if isinstance(s, bytes):
        return s.decode("utf-8")
    raise TypeError(f"expected str or bytes, found {type(s).__name__}")


def unicode_to_str(s: str | bytes) -> str:
    """Do what `as_str` does; the two differed only on Python 2, so prefer `as_str`.

    Examples:
        >>> unicode_to_str(b"text")
        'text'
    """
    return as_str(s)


def to_bool(v: float | str | bytes) -> bool:
    """Read a switch from a command line, a variable or a config.

    Args:
        v: A number, the text of an integer, or one of true, yes, on, false, no and off, in
            any case. Every number but zero is true.

    Raises:
        ValueError: For any other text, the empty string included, and for NaN.
        TypeError: For anything that is neither text nor a number, None included.

    Examples:
        >>> [to_bool(v) for v in ("Yes", "off", "2", "0", 0.5)]
        [True, False, True, False, True]
    """
    if isinstance(v, str | bytes):
        word = as_str(v).lower()
        if word in _TRUTH_OF_WORD:
            return _TRUTH_OF_WORD[word]
        try:
            return bool(int(word))
        except ValueError:
            words = ", ".join(_TRUTH_OF_WORD)
            raise ValueError(f"expected an integer or one of {words}, found {v!r}") from None
    if not hasattr(type(v), "__float__"):
        raise TypeError(f"expected a number or a string, found {type(v).__name__}")
    if v != v:
        raise ValueError("NaN is neither true nor false")
    return bool(v)


def str_is_number(s: str) -> bool:
    """Return whether `float` can read the string.

    Examples:
        >>> [str_is_number(s) for s in ("-1e5", " .3 ", "nan", "1,5", "")]
        [True, True, True, False, False]
    """
    try:
        float(s)
    except ValueError:
        return False
    return True


def escape_c_str(s: str) -> str:
    r"""Return the C string literal for `s`, with its quotes.

    Characters beyond ASCII stay as they are, so write the source file as UTF-8.

    Examples:
        >>> print(escape_c_str('say "hi"\n'))
        "say \"hi\"\n"
    """

    def escape(match: re.Match[str]) -> str:
        # Octal ends after three digits, whereas \x would swallow the digits that follow.
        return _C_ESCAPES.get(match[0]) or f"\\{ord(match[0]):03o}"

    return f'"{re.sub(_C_SPECIAL, escape, s)}"'


def camel_case_to_snake_case(name: str) -> str:
    """Turn `CamelCase` into `camel_case`.

    An ASCII capital starts a new word if it has a small letter on either side, or a digit on
    its left. Saved parameter names depend on this rule, so it will not change.

    Examples:
        >>> camel_case_to_snake_case("HTTPServer"), camel_case_to_snake_case("Conv2DLayer")
        ('http_server', 'conv2_d_layer')
    """
    return re.sub(_WORD_START, "_", name).lower()


def generate_uuid() -> str:
    """Return a random version-4 UUID as 36 characters; seeding has no effect on it.

    Examples:
        >>> len(generate_uuid())
        36
    """
    import uuid

    return str(uuid.uuid4())
