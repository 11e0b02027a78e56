"""Scoring the files of a command line with any text metrics, in one pass."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

from .._metrics.text.bootstrap import Bootstrap, BootstrapScore
from .._metrics.text.corpus import Chunk, Corpus
from .._metrics.text.metric import Metric, Scored, Totals
from .text_inputs import TextInputs

_WHAT_COUNTS = " (an empty line is a sentence too, and only LF or CRLF ends a line)"


class Collector(Protocol):
    """Something that sees every chunk of the corpus."""

    def add(self, chunk: Chunk) -> None:
        """Take in the next chunk."""


class Scores(NamedTuple):
    """One metric's result for each system, and their tests if any were asked for."""

    name: str
    results: Sequence[Scored]
    tests: Sequence[BootstrapScore[Scored]] = ()


def corpus_of_files(inputs: TextInputs, systems: list[str], references: list[str]) -> Corpus:
    """Open the files as streams of lines."""
    streams = [inputs.lines(path) for path in systems + references]
    return Corpus(streams, inputs.names, len(systems), _WHAT_COUNTS)


def score(
    args: argparse.Namespace,
    metrics: Sequence[Metric[Scored]],
    corpus: Corpus,
    inputs: TextInputs,
    others: Sequence[Collector] = (),
) -> list[Scores]:
    """Return the scores of each metric. `others` see the corpus as well."""
    if not (args.paired_bs or args.confidence):
        totals = [Totals(metric, corpus.systems) for metric in metrics]
        _read(corpus, metrics, [*totals, *others])
        return [Scores(total.metric.name, total.results()) for total in totals]

    bootstraps = [Bootstrap(metric, args.paired_bs_n, args.seed) for metric in metrics]
    _read(corpus, metrics, [*bootstraps, *others])
    scores = []
    for bootstrap in bootstraps:
        tests = bootstrap.results(partial(inputs.progress.show, "resampling"))
        scores.append(Scores(bootstrap.metric.name, [test.result for test in tests], tests))
    return scores


def _read(
    corpus: Corpus, metrics: Sequence[Metric[Scored]], collectors: Sequence[Collector]
) -> None:
    with_smallest_chunks = min(metrics, key=lambda metric: metric.chunk_size)
    is_empty = True
    for chunk in with_smallest_chunks.chunks(corpus):
        is_empty = False
        for collector in collectors:
            collector.add(chunk)
    if is_empty:
        raise ValueError(f"there is nothing to score: {' and '.join(corpus.names)} are empty")
