"""Clipped n-gram matches: by sets for one sentence, by sorting for a chunk of them.

A hypothesis' n-gram matches at most as often as it occurs in any one reference.

The sort key, by example. Take one sentence with the hypothesis `7 9 7` and the reference `7 9`, at
the positions 0 to 4 of the chunk. A unigram's key has three bit fields, (sentence, token,
position), so one plain sort brings the equal unigrams of a sentence together:

    sorted keys   (0,7,0) (0,7,2) (0,7,3) (0,9,1) (0,9,4)
    group            1       1       1       2       2

Group 1 has two positions in the hypothesis and one in the reference, so one match; group 2 has one
too. A bigram's key is (group at its position, group at the next position, position):

    sorted keys   (1,2,0) (1,2,3) (2,1,1)
    group            1       1       2

Here group 1 is `7 9`, a match, and group 2 is `9 7`, which the reference lacks. Each further order
pairs the groups of the order below in the same way, so keys are exact and never grow.
"""

# ruff: noqa: B905  (the tails of a sentence differ in length by design)

from array import array
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[Hashable]
Integers = NDArray[np.int64]

# What the fields of a 63-bit sort key can hold; the remaining 10 bits number the sentences.
_MAX_TOKENS = 1 << 21
_TOKEN_BITS = 32

# Creating an int for every token would take a fifth of the time of numbering them.
_INDICES = tuple(range(20_000))


def sentence_matches(hypothesis: Tokens, references: Sequence[Tokens], max_order: int) -> list[int]:
    """Return the matches of one sentence, by order."""
    matches = [0] * max_order
    matches[0] = len(hypothesis) - _unmatched(hypothesis, references)
    # Zipping a sentence with its own tails, each one shorter, gives its n-grams.
    own, others = [hypothesis], [[reference] for reference in references]
    for order in range(1, max_order):
        if not matches[order - 1]:
            break
        own.append(hypothesis[order:])
        known = []
        for tails in others:
            tails.append(tails[0][order:])
            known.append(zip(*tails))
        total = len(hypothesis) - order
        grams = set(zip(*own))
        if len(grams) == total:  # none is repeated, so there is nothing to clip
            grams.difference_update(*known)
            matches[order] = total - len(grams)
        else:
            matches[order] = total - _unmatched(zip(*own), known)
    return matches


def _unmatched(grams: Iterable[Hashable], known: Iterable[Iterable[Hashable]]) -> int:
    counts: dict[Hashable, int] = {}  # a Counter is slower on a sentence's worth
    for gram in grams:
        counts[gram] = counts.get(gram, 0) + 1
    leftovers = []
    for reference in known:
        left = counts.copy()
        for gram in reference:
            if left.get(gram):
                left[gram] -= 1
        leftovers.append(left.values())
    return sum(leftovers[0]) if len(leftovers) == 1 else sum(map(min, *leftovers))


def chunk_matches(tokens: Integers, lengths: Integers, max_order: int) -> Integers:
    """Return the matches of many sentences, with the shape `(sentences, max_order)`.

    Args:
        tokens: Numbers in `range(2**32)`: those of all hypotheses, then those of each stream of
            references.
        lengths: The tokens in each sentence, with the shape `(streams, sentences)`. There may be
            1,024 columns at most.
        max_order: The length of the longest n-grams.
    """
    streams, sentences = lengths.shape
    ends = lengths.cumsum()
    if len(tokens) >= _MAX_TOKENS:
        rows = [row.tolist() for row in np.split(tokens, ends[:-1])]
        columns = (rows[index::sentences] for index in range(sentences))
        return np.array([sentence_matches(first, rest, max_order) for first, *rest in columns])

    bits = len(tokens).bit_length()
    stream_at = np.arange(streams).repeat(lengths.sum(axis=1))
    matches = np.zeros((max_order, sentences), np.int64)
    positions = np.arange(len(tokens))
    # Each sentence has its own range of n-gram numbers, from its floor up to the next one.
    floors = np.arange(sentences + 1, dtype=np.int64) << _TOKEN_BITS
    grams = np.concatenate([floors[:-1]] * streams).repeat(lengths.ravel()) | tokens
    for order in range(max_order):
        if not len(grams):
            break
        # The position goes in the low bits, since a plain sort is far quicker than argsort.
        grams <<= bits
        grams |= positions
        grams.sort()
        positions = grams & ((1 << bits) - 1)
        grams >>= bits
        opens_group = np.concatenate(([True], grams[1:] != grams[:-1]))
        group = opens_group.cumsum(dtype=np.int64)  # equal n-grams share a number, from 1 up
        groups = int(group[-1]) + 1
        counts = np.bincount(stream_at[positions] * groups + group, minlength=streams * groups)
        own, *known = counts.reshape(streams, groups)
        clipped = np.minimum(own, reduce(np.maximum, known))

        # A sentence's groups are contiguous, so its matches are a difference of cumulative sums.
        rank = grams.searchsorted(floors)
        groups_below = np.where(rank > 0, group[rank - 1], 0)
        running = clipped.cumsum()[groups_below]
        matches[order] = running[1:] - running[:-1]
        if order + 1 == max_order:
            break

        # A longer n-gram is exactly the pair of the two that overlap in it, and can match only
        # where both did.
        group_at = np.zeros(len(tokens) + 1, np.int64)
        group_at[positions] = group
        follows = (clipped > 0).take(group_at)
        leads = follows[:-1].copy()
        follows[ends] = False  # a sentence's first token continues nothing
        positions = (leads & follows[1:]).nonzero()[0]
        grams = group_at[positions] << bits | group_at[1:][positions]
        floors = (groups_below + 1) << bits
    return matches.T


def ngram_totals(lengths: Integers, max_order: int) -> Integers:
    """Return how many n-grams sentences of these lengths hold, as `(sentences, max_order)`."""
    totals: Integers = np.maximum(lengths - np.arange(max_order)[:, None], 0)
    return totals.T


def number_tokens(tokens: Iterable[Hashable]) -> Integers:
    """Give each token the index of its first occurrence."""
    first: dict[Hashable, int] = {}
    indices = chain(_INDICES, count(len(_INDICES)))
    return np.array(array("I", list(map(first.setdefault, tokens, indices))), np.int64)
