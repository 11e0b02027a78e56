"""What every text metric is: a row of integers per sentence, summed, then a formula."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ..._python.extras import core_version
from .corpus import Chunk, Corpus, corpus_of_streams
from .ngrams import Integers

_version = functools.cache(core_version)


class Scored(Protocol):
    """What the results of all metrics have in common."""

    @property
    def score(self) -> float:
        """The score, on the scale of 100."""

    @property
    def signature(self) -> str:
        """The settings and our version."""


class Settings(Protocol):
    """A named tuple of plain values: all but the text that a score depends on."""

    def _asdict(self) -> dict[str, Any]: ...


Score = TypeVar("Score", bound=Scored, covariant=True)


class Metric(ABC, Generic[Score]):
    """A metric with its settings. Accumulators, the bootstrap and the command work on this."""

    name: str  # as in the heading of a table
    settings: Settings
    width: int  # the integers in a row
    chunk_size = 150_000  # the characters that `rows` takes at a time

    @abstractmethod
    def check_sentence(self, sentence: object, name: str) -> None:
        """Raise a `TypeError` for a sentence that cannot be scored, calling it `name`."""

    @abstractmethod
    def rows(self, chunk: Chunk) -> Integers:
        """Return what each sentence adds, with the shape `(systems, sentences, width)`."""

    @abstractmethod
    def formula(self, sums: Sequence[float]) -> float:
        """Return the bare score of a sum of rows."""

    @abstractmethod
    def result(self, sums: list[int], signature: str) -> Score:
        """Return the score of a sum of rows, with all that the metric reports beside it."""

    @abstractmethod
    def signature_fields(self) -> list[str]:
        """Name the settings, each as `key:value`."""

    def corpus(self, systems: Mapping[str, Any], references: Any) -> Corpus:
        """Return the corpus of a caller's arguments, or say how they should have been given."""
        return corpus_of_streams(systems, references)

    def signature(self, reference_counts: Collection[int], *extra: str) -> str:
        """Name the settings in sacreBLEU's notation, given how many references sentences had."""
        count = "var" if len(reference_counts) > 1 else max(reference_counts, default=0)
        version = f"version:utilspace-{_version()}"
        return "|".join([f"nrefs:{count}", *extra, *self.signature_fields(), version])

    def chunks(self, corpus: Corpus) -> Iterator[Chunk]:
        """Yield the corpus in checked chunks of the size that suits this metric."""
        return corpus.chunks(self.chunk_size, self.check_sentence)

    def totals(self, hypotheses: object, references: object) -> "Totals[Score]":
        """Sum the rows of one system, given as a caller's arguments."""
        totals = Totals(self, systems=1)
        for chunk in self.chunks(self.corpus({"hypotheses": hypotheses}, references)):
            totals.add(chunk)
        return totals

    def score_corpus(self, hypotheses: object, references: object) -> Score:
        """Score one system, given as a caller's arguments."""
        return self.totals(hypotheses, references).results()[0]


class Totals(Generic[Score]):
    """Each system's sum of rows."""

    def __init__(self, metric: Metric[Score], systems: int) -> None:
        self.metric = metric
        self.sums = np.zeros((systems, metric.width), np.int64)
        self.reference_counts: set[int] = set()

    def add(self, chunk: Chunk) -> None:
        """Add the rows of a chunk."""
        self.sums += self.metric.rows(chunk).sum(axis=1)
        self.reference_counts |= chunk.reference_counts()

    def results(self) -> list[Score]:
        """Return each system's score."""
        signature = self.metric.signature(self.reference_counts)
        return [self.metric.result(row, signature) for row in self.sums.tolist()]


def case_field(lowercase: bool) -> str:
    """Return the field of a signature that says whether case counts."""
    return "case:lc" if lowercase else "case:mixed"
