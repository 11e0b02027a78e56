"""Settings written like calls, such as `Momentum(mu=0.9)`. Nothing is evaluated."""

import re
from collections.abc import Iterator

_CALL = re.compile(r"(\w+)(?:\((.*)\))?", re.DOTALL)
# A quotation starts before a word, and ends after one.
_MARK = re.compile(r"""[][(){},=]|(?<![\w'"\\])['"]""")
_QUOTE_ENDS = {quote: re.compile(rf"{quote}(?!\w)") for quote in "'\""}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class _Omitted(str):
    """An empty string that can be told from one that the caller passed."""


_OMITTED = _Omitted()


class FunctionCall:
    """A name with its arguments as text, as `parse_function_call` returns it.

    Attributes:
        name: What is called.
        arguments: The values by key. A lone positional value has the key `""`.

    Examples:
        >>> call = FunctionCall("Momentum", {"mu": "0.9"})
        >>> call.as_scalar("mu"), call.as_string("kind", "plain")
        (0.9, 'plain')
    """

    __module__ = "utilspace.core"

    def __init__(self, name: str, arguments: dict[str, str]) -> None:
        self.name = name
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.arguments!r})"

    def has_key(self, key: str) -> bool:
        """Tell whether an argument has this key; a positional value does not count for others."""
        return key in self.arguments

    def get_value(self, key: str) -> str:
        """Return the value for `key`, else the lone positional value, else `""`."""
        if key in self.arguments:
            return self.arguments[key]
        if len(self.arguments) == 1:
            return self.arguments.get("", "")
        return ""

    def as_scalar(self, key: str, default_value: float | None = None) -> float:
        """Return `get_value(key)` as a float, or the default if that is empty.

        Raises:
            RuntimeError: There is no value, and the default is None.
            ValueError: The value is no number.
        """
        value = self.get_value(key)
        if value == "":
            if default_value is None:
                raise _missing(key)
            return default_value
        try:
            return float(value)
        except ValueError:
            raise ValueError(
                f'expected a number for "{key}" of {self.name}, found {value!r}'
            ) from None

    def as_string(self, key: str, default_value: str | None = _OMITTED) -> str:
        """Return `get_value(key)`, or the default if that is empty.

        Raises:
            RuntimeError: There is no value, and the default is omitted or None. An explicit
                `""` is a default like any other.
        """
        value = self.get_value(key)
        if value != "":
            return value
        if default_value is None or default_value is _OMITTED:
            raise _missing(key)
        return default_value


def parse_function_call(text: str) -> FunctionCall:
    """Read `NAME`, `NAME(value)` or `NAME(key=value, ...)` into a `FunctionCall`.

    Keys and values are stripped and otherwise kept as they are written, quotes included. Commas,
    `=` and brackets belong to the value if they stand inside brackets or quotes. A quote within
    a word, as in `it's`, or one that is never closed, is an ordinary character. A backslash
    escapes nothing.

    Raises:
        RuntimeError: The name is missing, a key is repeated, a positional value is not alone, an
            argument has two `=`, a bracket is unbalanced, or text follows the call.
            The exception's cause says which.
        TypeError: The text is no `str`.

    Examples:
        >>> parse_function_call("Schedule(rate=0.1, steps=[10, 20])")
        FunctionCall('Schedule', {'rate': '0.1', 'steps': '[10, 20]'})
        >>> parse_function_call("Momentum(0.9)").as_scalar("mu")
        0.9
    """
    if not isinstance(text, str):
        raise TypeError(f"expected the function call as a str, found {type(text).__name__}")
    text = text.strip()
    call = _CALL.fullmatch(text)
    try:
        if not call:
            raise ValueError("expected NAME or NAME(...), and nothing after it")
        name, body = call.groups("")
        return FunctionCall(name, _parse_arguments(body))
    except ValueError as reason:
        raise RuntimeError(f'Could not parse function call "{text}"') from reason


def _parse_arguments(body: str) -> dict[str, str]:
    if not body.strip():
        return {}
    arguments: dict[str, str] = {}
    key = None
    for piece, separator in _split(body):
        if separator == "=":
            if key is not None:
                raise ValueError(f"the argument {key!r} has a second '='")
            key = piece
            continue
        if arguments and (not key or "" in arguments):
            raise ValueError("a value without a key must be the only argument")
        if key in arguments:
            raise ValueError(f"the key {key!r} is repeated")
        arguments[key or ""] = piece
        key = None
    return arguments


def _split(body: str) -> Iterator[tuple[str, str]]:
    """Cut at each `,` and `=` outside brackets and quotes; yield each piece and what ended it."""
    awaited = []
    quote_ends = _QUOTE_ENDS.copy()
    start = position = 0
    while found := _MARK.search(body, position):
        mark, position = found[0], found.end()
        if mark in _CLOSERS:
            awaited.append(_CLOSERS[mark])
        elif mark in (")", "]", "}"):
            if not awaited or awaited.pop() != mark:
                raise ValueError(f"{mark!r} closes no bracket of its kind")
        elif mark in quote_ends:
            end = quote_ends[mark].search(body, position)
            if end:
                position = end.end()
            else:
                del quote_ends[mark]  # searching in vain for each later one would be quadratic
        elif mark in (",", "=") and not awaited:
            yield body[start : found.start()].strip(), mark
            start = position
    if awaited:
        raise ValueError(f"{awaited[-1]!r} is missing")
    yield body[start:].strip(), ""


def _missing(key: str) -> RuntimeError:
    return RuntimeError(f'Could not find an argument named "{key}"')
