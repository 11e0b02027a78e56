"""What each sentence adds to standard BLEU: a row of matches by order, totals, reference length."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ..corpus import Chunk
from ..functions import TextFunction
from ..ngrams import Integers, chunk_matches, ngram_totals, sentence_matches
from .scanner import scan
from .settings import Settings
from .tokenizers import spaced_tokens, tokenizer_for

_MISSING = 1 << 40  # a reference length that is never the closest


def chunk_rows(chunk: Chunk, settings: Settings) -> Integers:
    """Return the rows of a chunk, with the shape `(systems, sentences, row)`."""
    systems, orders = len(chunk.systems), settings.max_ngram_order
    lines = _cleaned(chain(*chunk.systems, *chunk.references), settings)
    tokens, lengths = scan(lines, tokenizer_for(settings.tokenize))
    lengths = lengths.reshape(systems + len(chunk.references), -1)
    system_lengths, reference_lengths = lengths[:systems], lengths[systems:]
    *hypotheses, references = np.split(tokens, system_lengths.sum(axis=1).cumsum())
    candidates = np.where(chunk.missing(), _MISSING, reference_lengths)

    rows = np.empty((systems, lengths.shape[1], 2 * orders + 1), np.int64)
    for row, hypothesis, length in zip(rows, hypotheses, system_lengths, strict=True):
        row[:, :orders] = chunk_matches(
            np.concatenate([hypothesis, references]), np.vstack([length, reference_lengths]), orders
        )
        row[:, orders:-1] = ngram_totals(length, orders)
        # The closest reference length, and the shorter of two equally close.
        distances = np.abs(candidates - length)
        row[:, -1] = np.where(distances == distances.min(axis=0), candidates, _MISSING).min(axis=0)
    return rows


def sentence_row(hypothesis: str, references: Sequence[str], settings: Settings) -> list[int]:
    """Return the row of one sentence: the plain form of `chunk_rows`."""
    split = tokenizer_for(settings.tokenize).split
    tokens, *others = map(split, _cleaned([hypothesis, *references], settings))
    length, orders = len(tokens), settings.max_ngram_order
    _, closest = min((abs(len(other) - length), len(other)) for other in others)
    totals = [max(length - order, 0) for order in range(orders)]
    return [*sentence_matches(tokens, others, orders), *totals, closest]


def _cleaned(lines: Iterable[str | None], settings: Settings) -> list[str]:
    stripped = [(line or "").rstrip() for line in lines]
    if settings.lowercase:
        stripped = list(map(str.lower, stripped))
    if isinstance(settings.tokenize, TextFunction):
        return [line and spaced_tokens(settings.tokenize, line) for line in stripped]
    return tokenizer_for(settings.tokenize).clean(stripped)
