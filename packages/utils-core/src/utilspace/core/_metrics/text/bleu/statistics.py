"""What each sentence adds to standard BLEU: a row of matches by order, totals, reference length."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ..corpus import Corpus
from ..ngrams import Integers, chunk_matches, ngram_totals, sentence_matches
from .scanner import scan
from .settings import Settings
from .tokenizers import TOKENIZERS

_MISSING = 1 << 40  # a reference length that is never the closest


def corpus_rows(corpus: Corpus, settings: Settings) -> Iterator[tuple[Integers, set[int]]]:
    """Yield, by chunk, rows as `(systems, sentences, row)` and how many references they had."""
    for chunk in corpus.chunks():
        streams = len(chunk) - corpus.systems
        lines = list(chain.from_iterable(chunk))
        missing = np.zeros((streams, len(chunk[0])), np.bool_)
        if None in lines:
            missing[:] = [[line is None for line in each] for each in chunk[corpus.systems :]]
        tokens, lengths = scan(_cleaned(lines, settings), TOKENIZERS[settings.tokenize])
        rows = _chunk_rows(
            tokens, lengths.reshape(len(chunk), -1), missing, settings.max_ngram_order
        )
        yield rows, set((streams - missing.sum(axis=0)).tolist())


def sum_rows(corpus: Corpus, settings: Settings) -> tuple[list[list[int]], set[int]]:
    """Return each system's summed row, and how many references the sentences had."""
    sums = np.zeros((corpus.systems, 2 * settings.max_ngram_order + 1), np.int64)
    reference_counts: set[int] = set()
    for rows, counts in corpus_rows(corpus, settings):
        sums += rows.sum(axis=1)
        reference_counts |= counts
    return sums.tolist(), reference_counts


def sentence_row(hypothesis: str, references: Sequence[str], settings: Settings) -> list[int]:
    """Return the row of one sentence: the plain form of `corpus_rows`."""
    split = TOKENIZERS[settings.tokenize].split
    tokens, *known = map(split, _cleaned([hypothesis, *references], settings))
    length, orders = len(tokens), settings.max_ngram_order
    _, closest = min((abs(len(other) - length), len(other)) for other in known)
    totals = [max(length - order, 0) for order in range(orders)]
    return [*sentence_matches(tokens, known, orders), *totals, closest]


def _cleaned(lines: Iterable[str | None], settings: Settings) -> list[str]:
    stripped = [line.rstrip() if line else "" for line in lines]
    if settings.lowercase:
        stripped = list(map(str.lower, stripped))
    return TOKENIZERS[settings.tokenize].clean(stripped)


def _chunk_rows(
    tokens: Integers, lengths: Integers, missing: NDArray[np.bool_], orders: int
) -> Integers:
    systems = len(lengths) - len(missing)
    *hypotheses, references = np.split(tokens, lengths[:systems].sum(axis=1).cumsum())
    candidates = np.where(missing, _MISSING, lengths[systems:])
    rows = np.empty((systems, lengths.shape[1], 2 * orders + 1), np.int64)
    for row, hypothesis, length in zip(rows, hypotheses, lengths[:systems], strict=True):
        row[:, :orders] = chunk_matches(
            np.concatenate([hypothesis, references]), np.vstack([length, lengths[systems:]]), orders
        )
        row[:, orders:-1] = ngram_totals(length, orders)
        distances = np.abs(candidates - length)
        row[:, -1] = np.where(distances == distances.min(axis=0), candidates, _MISSING).min(axis=0)
    return rows
