"""BLEU of token sequences, with RETURNN's numbers."""

import math
from array import array
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from ..chunks import aligned_chunks
from ..corpus import refuse_table
from ..ngrams import Integers, chunk_matches, ngram_totals, number_tokens, sentence_matches
from ..tokens import by_value, refuse_sentences, token_list

_Corpus = Iterable[Iterable[Hashable]]
_Counts = tuple[list[int], list[int], int]  # matches and totals by order; the references' length

_CHUNK_TOKENS = 30_000
_FEW_SENTENCES = 8  # up to here, sets beat the fixed cost of the array operations
_NAMES = ("translation_corpus", "reference_corpus")
_SPLIT_THEM = "Pass [sentence.split() for sentence in corpus], or use corpus_bleu"


def compute_bleu(
    reference_corpus: Iterable[Iterable[Hashable]],
    translation_corpus: Iterable[Iterable[Hashable]],
    max_order: int = 4,
    use_bp: bool = True,
) -> np.float32:
    """RETURNN's inherited BLEU of tokens, from 0 to 1; `corpus_bleu` is the standard one.

    Use this to follow a training run, and `corpus_bleu` for a figure to publish. They differ in
    scale, in the order of the arguments, and in that an order for which the translations have no
    n-gram counts here as fully precise. Smoothing is `"exp"`: where an order finds nothing, half a
    match is counted, then a quarter, and so on. Without any matching token the score is 0.
    Moses' `multi-bleu.perl` does not smooth, so it agrees only once every order has a match.

    The last float32 digit may differ from RETURNN's.

    Args:
        reference_corpus: One reference for each translation. A sentence is a sequence of hashable
            tokens, such as a list of words, a row of ids or a list of a tensor's elements.
        translation_corpus: The sentences to score.
        max_order: The length of the longest n-grams.
        use_bp: Whether translations that are shorter in total than their references lose points.

    Raises:
        ValueError: The corpora differ in length, their tokens are whole sentences, or `max_order`
            is below 1.
        TypeError: A corpus is a DataFrame, or a sentence is not a sequence of hashable tokens.

    Examples:
        >>> reference = "the cat sat on the mat".split()
        >>> round(float(compute_bleu([reference], ["the cat sat on a mat".split()])), 4)
        0.5373
    """
    if max_order < 1:
        raise ValueError(f"max_order is {max_order!r}; expected at least 1")
    for name, corpus in zip(_NAMES, (translation_corpus, reference_corpus), strict=True):
        refuse_table(corpus, name)
    few = (
        isinstance(translation_corpus, list)
        and isinstance(reference_corpus, list)
        and len(translation_corpus) == len(reference_corpus) <= _FEW_SENTENCES
    )
    count = _count_few if few else _count_many
    try:
        matches, totals, reference_length = count(translation_corpus, reference_corpus, max_order)
    except TypeError as error:
        raise TypeError(
            "compute_bleu takes two lists of sentences, each sentence a sequence of hashable "
            f"tokens, with one reference for each translation ({error})"
        ) from error
    if not matches[0]:
        return np.float32(0)

    log_precision, misses = 0.0, 0
    for order, total in enumerate(totals):
        if matches[order]:
            log_precision += math.log(matches[order] / total)
        elif total:
            misses += 1
            log_precision -= math.log(total * 2**misses)
    is_penalised = use_bp and totals[0] < reference_length
    log_penalty = 1 - reference_length / totals[0] if is_penalised else 0.0
    return np.float32(math.exp(log_precision / max_order + log_penalty))


def _count_few(translations: _Corpus, references: _Corpus, max_order: int) -> _Counts:
    matches, totals, reference_length = [0] * max_order, [0] * max_order, 0
    sides = [[by_value(token_list(item)) for item in side] for side in (translations, references)]
    for side in sides:
        refuse_sentences(side, _SPLIT_THEM)
    for translation, reference in zip(*sides, strict=True):
        found = sentence_matches(translation, [reference], max_order)
        for order in range(min(max_order, len(translation))):
            matches[order] += found[order]
            totals[order] += len(translation) - order
        reference_length += len(reference)
    return matches, totals, reference_length


def _count_many(translations: _Corpus, references: _Corpus, max_order: int) -> _Counts:
    matches, totals = np.zeros((2, max_order), np.int64)
    reference_length = 0
    for left, right in aligned_chunks([translations, references], _NAMES, _CHUNK_TOKENS):
        sentences = list(map(token_list, left + right))
        if not reference_length:  # the start tells, and a short last chunk might mislead
            for side in sentences[: len(left)], sentences[len(left) :]:
                refuse_sentences(side, _SPLIT_THEM)
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences)).reshape(2, -1)
        tokens = _as_numbers(sentences)
        matches += chunk_matches(tokens, lengths, max_order).sum(axis=0)
        totals += ngram_totals(lengths[0], max_order).sum(axis=0)
        reference_length += int(lengths[1].sum())
    return matches.tolist(), totals.tolist(), reference_length


def _as_numbers(sentences: list[list[Any]]) -> Integers:
    ids = array("I")
    try:
        for sentence in sentences:
            ids.fromlist(sentence)
    except (TypeError, OverflowError):  # not all are integers that fit in 32 bits
        return number_tokens(by_value(list(chain.from_iterable(sentences))))
    return np.array(ids, np.int64)
