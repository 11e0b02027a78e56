"""The text to score: its shape checked at once, its sentences as they are read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from operator import length_hint
from typing import Any, NamedTuple

from .chunks import aligned_chunks

Hypotheses = Iterable[str]
References = Iterable[Iterable[str | None]]

_CHUNK_CHARACTERS = 150_000
_ONE_LIST_PER_SENTENCE = (
    ". If you have a list of references for each hypothesis, pass "
    "itertools.zip_longest(*references); if you have a list of tokens for each, pass "
    "[[' '.join(tokens) for tokens in references]]"
)


class Corpus(NamedTuple):
    """Parallel streams of sentences: first those of the systems, then the references."""

    streams: Sequence[Iterable[Any]]
    names: Sequence[str]
    systems: int
    advice: str = ""  # ends the message about streams of unequal length

    @classmethod
    def checked(cls, systems: Mapping[str, Hypotheses], references: References) -> "Corpus":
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
        everything = {**systems, **streams}
        advice = ""
        if any(length_hint(hypotheses) == len(streams) for hypotheses in systems.values()):
            advice = _ONE_LIST_PER_SENTENCE
        return cls([*everything.values()], [*everything], len(systems), advice)

    def chunks(self) -> Iterator[list[list[Any]]]:
        """Yield the next few sentences of each stream: strings, or None for a missing reference."""
        return aligned_chunks(self.streams, self.names, _CHUNK_CHARACTERS, self.advice, self._check)

    def _check(self, chunk: list[list[Any]], start: int) -> None:
        if all(set(map(type, sentences)) == {str} for sentences in chunk):
            return
        for column, (name, sentences) in enumerate(zip(self.names, chunk, strict=True)):
            for index, sentence in enumerate(sentences, start):
                if sentence is not None or column < self.systems:
                    require_text(sentence, f"{name}[{index}]")
        for index, references in enumerate(zip(*chunk[self.systems :], strict=False), start):
            if all(reference is None for reference in references):
                raise ValueError(f"every reference of sentence {index} is None; pass at least one")


def require_stream(stream: object, name: str, expected: str) -> None:
    """Refuse what is not iterable, is one string, or has no order that could be aligned."""
    if isinstance(stream, str | bytes | Mapping | Set) or not isinstance(stream, Iterable):
        raise TypeError(f"{name} is of type {type(stream).__name__}; pass {expected}")


def require_text(sentence: object, name: str) -> None:
    """Refuse a sentence that is not a string, such as a list of tokens."""
    if not isinstance(sentence, str):
        advice = ""
        if isinstance(sentence, bytes):
            advice = ": decode it first"
        elif isinstance(sentence, Iterable):
            advice = ". For tokens, pass ' '.join(tokens) with tokenize='none', or use compute_bleu"
        raise TypeError(
            f"{name} is of type {type(sentence).__name__}; pass each sentence as one string{advice}"
        )
