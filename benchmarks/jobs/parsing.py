"""Transcriptions and call syntax."""

import random
import string
from collections.abc import Callable, Iterator
from functools import partial

from utilspace.core import parse_function_call, parse_orthography

from ..harness import Growth, Options, Race, job


def _transcriptions(count: int) -> list[str]:
    """Return lines of 8 to 20 words; three in ten have a special symbol."""
    rng = random.Random(0)
    lines = []
    for number in range(count):
        lengths = rng.choices(range(2, 9), k=rng.randint(8, 20))
        words = ["".join(rng.choices(string.ascii_lowercase, k=length)) for length in lengths]
        if number % 10 < 3:
            words.insert(rng.randrange(len(words)), rng.choice(["[noise]", "[hesitation]"]))
        lines.append(" ".join(words))
    return lines


def _parse_all(parse: Callable[[str], list[str]], lines: list[str]) -> list[list[str]]:
    return [parse(line) for line in lines]


@job
def orthography(options: Options) -> Iterator[Race | Growth]:
    """Ordinary lines, and the inputs that would show quadratic time."""
    from returnn.util.basic import parse_orthography as original

    lines = _transcriptions(1000)
    yield Race(
        "parse_orthography, 1,000 lines, 30 % with a special",
        partial(_parse_all, parse_orthography, lines),
        {"RETURNN": partial(_parse_all, original, lines)},
    )
    yield Growth(
        "parse_orthography, brackets nested 50,000 deep",
        lambda scale: partial(parse_orthography, "[" * 50_000 * scale + "]" * 50_000 * scale),
    )


@job
def function_calls(options: Options) -> Iterator[Growth]:
    """The input that would show quadratic time."""
    yield Growth(
        "parse_function_call, 100,000 blanks",
        lambda scale: partial(parse_function_call, f"f(a={' ' * 100_000 * scale}1)"),
    )
