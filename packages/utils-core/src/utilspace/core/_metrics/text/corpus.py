"""The text to score: its shape checked at once, its sentences as they are read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .chunks import aligned_chunks

Hypotheses = Iterable[str]
References = Iterable[Iterable[str | None]]
Sentence = Any  # whatever the metric's `check_sentence` accepts, or None for a missing reference
SentenceCheck = Callable[[object, str], None]

_ONE_LIST_PER_SENTENCE = (
    ". If you have a list of references for each hypothesis, pass "
    "itertools.zip_longest(*references); if you have a list of tokens for each, pass "
    "[[' '.join(tokens) for tokens in references]]"
)


class Chunk(NamedTuple):
    """The same few sentences from each system and from each stream of references."""

    systems: list[list[Sentence]]
    references: list[list[Sentence]]
    start: int = 0  # the index of the first sentence in the corpus

    def missing(self) -> NDArray[np.bool_]:
        """Return where a reference is None, with the shape `(streams, sentences)`."""
        return np.array([[line is None for line in stream] for stream in self.references])

    def reference_counts(self) -> set[int]:
        """Return the different numbers of references that the sentences have."""
        if len(self.references) == 1:
            return {1}
        return set(np.count_nonzero(~self.missing(), axis=0).tolist())


class Corpus(NamedTuple):
    """Parallel streams of sentences: first those of the systems, then the references."""

    streams: Sequence[Iterable[Sentence]]
    names: Sequence[str]
    systems: int
    advice: str = ""  # ends the message about streams of unequal length

    def chunks(self, max_size: int, check_sentence: SentenceCheck) -> Iterator[Chunk]:
        """Yield checked chunks of at most `max_size` characters, or of one sentence."""

        def check(chunk: list[list[Sentence]], start: int) -> None:
            if not all(set(map(type, sentences)) == {str} for sentences in chunk):
                self._check_each(chunk, start, check_sentence)

        start = 0
        for chunk in aligned_chunks(self.streams, self.names, max_size, self.advice, check):
            yield Chunk(chunk[: self.systems], chunk[self.systems :], start)
            start += len(chunk[0])

    def _check_each(
        self, chunk: list[list[Sentence]], start: int, check_sentence: SentenceCheck
    ) -> None:
        for stream, (name, sentences) in enumerate(zip(self.names, chunk, strict=True)):
            is_reference = stream >= self.systems
            for index, sentence in enumerate(sentences, start):
                if sentence is None and is_reference:
                    continue
                check_sentence(sentence, f"{name}[{index}]")
        for index, references in enumerate(zip(*chunk[self.systems :], strict=False), start):
            if all(reference is None for reference in references):
                raise ValueError(
                    f"every reference of sentence {index} is None; pass at least one, "
                    "which may be an empty string"
                )


def corpus_of_streams(systems: Mapping[str, Hypotheses], references: References) -> Corpus:
    """Return the corpus of a caller's arguments, or say how they should have been given."""
    for name, hypotheses in systems.items():
        require_stream(hypotheses, name, "a list of strings, one for each sentence")
    expected = (
        "a list of reference streams, each with one string for every hypothesis: "
        "[references] if each has a single reference"
    )
    require_stream(references, "references", expected)
    streams = {f"references[{index}]": stream for index, stream in enumerate(references)}
    if not streams:
        raise ValueError(f"references is empty; pass {expected}")
    for name, stream in streams.items():
        require_stream(stream, name, f"as references {expected}")
    seems_transposed = any(length_hint(system) == len(streams) for system in systems.values())
    advice = _ONE_LIST_PER_SENTENCE if seems_transposed else ""
    everything = {**systems, **streams}
    return Corpus(list(everything.values()), list(everything), len(systems), advice)


def sentence_references(
    references: Iterable[str | None], check_sentence: SentenceCheck
) -> list[str]:
    """Return the references of one sentence, checked and without the missing ones."""
    expected = "a list of strings: [reference] for a single one"
    require_stream(references, "references", expected)
    present = []
    for index, reference in enumerate(references):
        if reference is not None:
            check_sentence(reference, f"references[{index}]")
            present.append(reference)
    if not present:
        raise ValueError(f"references holds no sentence; pass {expected}")
    return present


def require_stream(stream: object, name: str, expected: str) -> None:
    """Refuse what is not iterable, is one string, or has no order that could be aligned."""
    refuse_table(stream, name)
    if isinstance(stream, str | bytes | Mapping | Set) or not isinstance(stream, Iterable):
        raise TypeError(f"{name} is of type {type(stream).__name__}; pass {expected}")


def refuse_table(stream: object, name: str) -> None:
    """Refuse a DataFrame or the like, whose items are its columns or their names."""
    if hasattr(type(stream), "columns"):
        raise TypeError(
            f"{name} is a whole {type(stream).__name__}; pass one of its columns, as table['text']"
        )


def require_text(sentence: object, name: str, for_tokens: str) -> None:
    """Refuse a sentence that is not a string. `for_tokens` says what to do with a list."""
    if isinstance(sentence, str):
        return
    message = f"{name} is of type {type(sentence).__name__}; pass each sentence as one string"
    if isinstance(sentence, bytes):
        message += ": decode it first"
    elif isinstance(sentence, Iterable):
        message += f". For tokens, {for_tokens}"
    raise TypeError(message)
