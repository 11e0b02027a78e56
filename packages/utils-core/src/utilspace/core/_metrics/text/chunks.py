"""Parallel streams of sentences, cut into chunks that stay in the processor's cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import TypeVar

T = TypeVar("T")

_SENTENCES = 400  # `chunk_matches` takes up to 1,024


def aligned_chunks(
    streams: Sequence[Iterable[T]],
    names: Sequence[str],
    max_size: int,
    advice: str = "",
    check: Callable[[list[list[T]], int], None] = lambda chunk, start: None,
) -> Iterator[list[list[T]]]:
    """Yield the next few sentences of every stream, until all end together.

    A chunk of more than one sentence has at most `max_size` tokens or characters in all.
    `check` sees the sentences, with the index of the first, before the streams' lengths are
    compared: those often differ only because the sentences were given in the wrong form.

    Raises:
        ValueError: The streams differ in length. The message uses `names` and adds `advice`.
    """
    iterators = [iter(stream) for stream in streams]
    done = 0
    while True:
        chunk = [list(islice(iterator, _SENTENCES)) for iterator in iterators]
        if not any(chunk):
            return
        check(chunk, done)
        for index, sentences in enumerate(chunk):
            if len(sentences) != len(chunk[0]):
                first = done + len(chunk[0]) + _count(iterators[0])
                other = done + len(sentences) + _count(iterators[index])
                raise ValueError(
                    f"{names[0]} has {_sentences(first)} but {names[index]} has {other}; "
                    f"pass the same number in each, in the same order{advice}"
                )
        yield from _halved(chunk, max_size)
        done += len(chunk[0])


def _count(rest: Iterator[object]) -> int:
    return sum(1 for _ in rest)


def _sentences(count: int) -> str:
    return "1 sentence" if count == 1 else f"{count} sentences"


def _halved(chunk: list[list[T]], max_size: int) -> Iterator[list[list[T]]]:
    half = len(chunk[0]) // 2
    if half and sum(map(length_hint, chain.from_iterable(chunk))) > max_size:
        yield from _halved([sentences[:half] for sentences in chunk], max_size)
        yield from _halved([sentences[half:] for sentences in chunk], max_size)
    else:
        yield chunk
