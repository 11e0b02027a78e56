from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core._metrics.text import ngrams


def by_definition(hypothesis, references, max_order):
    def grams(tokens, n):
        return Counter(tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1))

    matches = []
    for n in range(1, max_order + 1):
        most = Counter()
        for reference in references:
            most |= grams(reference, n)
        matches.append((grams(hypothesis, n) & most).total())
    return matches


def by_sorting(rows, max_order):
    streams = list(zip(*rows, strict=True))
    tokens = np.array([t for stream in streams for sentence in stream for t in sentence], np.int64)
    lengths = np.array([[len(sentence) for sentence in stream] for stream in streams])
    return ngrams.chunk_matches(tokens, lengths, max_order).tolist()


SENTENCES = st.lists(st.sampled_from([0, 1, 2, 2**32 - 1]), max_size=12)
ROWS = st.integers(2, 4).flatmap(
    lambda streams: st.lists(st.tuples(*[SENTENCES] * streams), min_size=1, max_size=5)
)


@given(ROWS, st.integers(1, 6))
def test_both_counters_follow_the_definition(rows, max_order):
    expected = [by_definition(first, rest, max_order) for first, *rest in rows]
    assert [ngrams.sentence_matches(first, rest, max_order) for first, *rest in rows] == expected
    assert by_sorting(rows, max_order) == expected


def test_tokens_are_numbered_by_their_first_occurrence():
    words = [str(number) for number in range(25_000)]
    assert ngrams.number_tokens(words * 2).tolist() == [*range(25_000)] * 2


def test_no_ngram_spans_two_sentences():
    assert by_sorting([([1], [1]), ([2], [2])], 2) == [[1, 0], [1, 0]]


@pytest.mark.parametrize("spare", [2, 0], ids=["widest key", "too wide"])
def test_the_limits_of_the_sort_key(spare):
    top, length = 2**32 - 1, (ngrams._MAX_TOKENS - spare) // 2
    lengths = np.zeros((2, 1024), np.int64)
    lengths[:, -1] = length
    tokens = np.full(2 * length, top)
    tokens[-1] = 0
    matches = ngrams.chunk_matches(tokens, lengths, 2)
    assert matches[-1].tolist() == [length - 1, length - 2]
    assert not matches[:-1].any()
