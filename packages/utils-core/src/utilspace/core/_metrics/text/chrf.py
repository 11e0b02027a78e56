"""chrF and chrF++, the F-score of character and word n-grams, equal to sacreBLEU's."""

import operator
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .accumulator import Accumulator
from .corpus import Chunk, Hypotheses, References, require_text, sentence_references
from .metric import Metric, case_field
from .ngrams import Integers, chunk_matches, ngram_totals, number_tokens

_PUNCTUATION = frozenset(string.punctuation)
_MAX_BETA = 1_000_000  # by then the score is the recall


@dataclass(frozen=True)
class ChrfScore:
    """chrF, with the two means and the settings that it came from.

    Attributes:
        score: From 0 to 100.
        precision: In per cent, the mean over the orders that both sides have n-grams of.
        recall: Likewise.
        name: `chrF`, then beta, then a plus for each order of words: `chrF2` or `chrF2++`.
        signature: The settings and our version. Report it with the score.

    Examples:
        >>> print(corpus_chrf(["It was late."], [["It was very late."]], word_order=2))
        chrF2++ = 49.02
    """

    __module__ = "utilspace.core"

    score: float
    precision: float
    recall: float
    name: str
    signature: str

    def __str__(self) -> str:
        return f"{self.name} = {self.score:.2f}"


def corpus_chrf(
    hypotheses: Hypotheses,
    references: References,
    *,
    char_order: int = 6,
    word_order: int = 0,
    beta: float = 2,
    lowercase: bool = False,
) -> ChrfScore:
    """Score raw translations with chrF, or with `word_order=2` chrF++, as sacreBLEU does.

    Characters are code points, white space aside. Of several references, each sentence takes the
    one that scores it best. Streams are read once, so they may be generators. An empty corpus
    scores 0.

    Args:
        hypotheses: The translations, one string each, not tokenised.
        references: As for `corpus_bleu`: a list of streams, each with one string for every
            hypothesis; `[references]` for a single one. None marks a missing reference.
        char_order: The length of the longest character n-grams.
        word_order: The length of the longest word n-grams. One ASCII punctuation mark is split off
            a word's end, or else its start.
        beta: How many times as much recall counts as precision.
        lowercase: Whether to ignore case.

    Raises:
        TypeError: `references` is a flat list of strings, or a sentence is not a string.
        ValueError: The streams differ in length, a sentence has no reference, or a setting is
            not valid.

    Examples:
        >>> hypotheses = ["The cat sat on a mat.", "It was late."]
        >>> references = ["The cat sat on the mat.", "It was very late."]
        >>> round(corpus_chrf(hypotheses, [references]).score, 2)
        56.39
    """
    return Chrf(char_order, word_order, beta, lowercase).score_corpus(hypotheses, references)


def sentence_chrf(
    hypothesis: str,
    references: Iterable[str | None],
    *,
    char_order: int = 6,
    word_order: int = 0,
    beta: float = 2,
    lowercase: bool = False,
) -> ChrfScore:
    """Score one raw translation against a list of its references.

    The settings are those of `corpus_chrf`. The mean of such scores is not the score of the corpus.

    Raises:
        TypeError: `references` is one string, or a sentence is not a string.
        ValueError: There is no reference, or a setting is not valid.

    Examples:
        >>> sentence_chrf("ab", ["ab", "abc"]).score
        100.0
    """
    metric = Chrf(char_order, word_order, beta, lowercase)
    metric.check_sentence(hypothesis, "hypothesis")
    present = sentence_references(references, metric.check_sentence)
    rows = metric.rows(Chunk([[hypothesis]], [[reference] for reference in present]))
    return metric.result(rows[0, 0].tolist(), metric.signature({len(present)}))


class ChrfStats(Accumulator[ChrfScore]):
    """Adds up batches, shards or ranks to exactly the `corpus_chrf` of them all.

    It takes the settings of `corpus_chrf`, and holds a few integers however much text it has seen.

    Examples:
        >>> first, second = ChrfStats(), ChrfStats()
        >>> first.update(["The cat sat on a mat."], [["The cat sat on the mat."]])
        >>> second.update(["It was late."], [["It was very late."]])
        >>> print(first.merge(second).score())
        chrF2 = 56.39
    """

    __module__ = "utilspace.core"
    _kind = "ChrfStats"

    def __init__(
        self, *, char_order: int = 6, word_order: int = 0, beta: float = 2, lowercase: bool = False
    ) -> None:
        super().__init__(Chrf(char_order, word_order, beta, lowercase))

    @staticmethod
    def _metric_from(settings: dict[str, Any]) -> Metric[ChrfScore]:
        return Chrf(**settings)

    def update(self, hypotheses: Hypotheses, references: References) -> None:
        """Add a batch, given as to `corpus_chrf`.

        Raises:
            TypeError: As for `corpus_chrf`. After any error, nothing of the batch has been added.
            ValueError: As for `corpus_chrf`.
        """
        self._update(hypotheses, references)


class _Settings(NamedTuple):
    char_order: int
    word_order: int
    beta: float
    lowercase: bool


class Chrf(Metric[ChrfScore]):
    """For each order a row holds the n-grams of the hypothesis, of the reference, and of both."""

    settings: _Settings
    chunk_size = 25_000  # every character is a token

    def __init__(self, char_order: int, word_order: int, beta: float, lowercase: bool) -> None:
        char_order, word_order = operator.index(char_order), operator.index(word_order)
        if min(char_order, word_order) < 0 or char_order + word_order == 0:
            raise ValueError(
                "expected orders from 0 up, at least one of them positive, "
                f"found char_order={char_order} and word_order={word_order}"
            )
        if not 0 <= beta <= _MAX_BETA:
            raise ValueError(f"beta is {beta}; expected a number from 0 to {_MAX_BETA:,}")
        self.settings = _Settings(char_order, word_order, float(beta), bool(lowercase))
        self.name = f"chrF{self._beta_text()}" + "+" * word_order
        self.width = 3 * (char_order + word_order)

    def check_sentence(self, sentence: object, name: str) -> None:
        """Take strings only."""
        require_text(sentence, name, "pass the text that they spell, such as ' '.join(tokens)")

    def rows(self, chunk: Chunk) -> Integers:
        """Count each system's n-grams against every reference, and keep the best reference."""
        lines = [line or "" for line in chain(*chunk.systems, *chunk.references)]
        if self.settings.lowercase:
            lines = [line.lower() for line in lines]
        parts = []
        if self.settings.char_order:
            parts.append(_count(chunk, *_characters(lines), self.settings.char_order))
        if self.settings.word_order:
            parts.append(_count(chunk, *_words(lines), self.settings.word_order))
        candidates = np.concatenate(parts, axis=-1)
        if len(chunk.references) == 1:
            return candidates[:, 0]

        scores = np.array(
            [self.formula(row) for row in candidates.reshape(-1, self.width).tolist()]
        )
        scores = np.where(chunk.missing(), -1, scores.reshape(candidates.shape[:-1]))
        best = scores.argmax(axis=1)  # the first of equals, as in sacreBLEU
        return np.take_along_axis(candidates, best[:, None, :, None], axis=1)[:, 0]

    def formula(self, sums: Sequence[float]) -> float:
        """Return the F-score of the mean precision and the mean recall."""
        precision, recall = _precision_and_recall(sums)
        if not precision:
            return 0.0
        # Rounding decides between references that are equally good, so keep this order.
        weight = self.settings.beta**2
        return 100 * ((1 + weight) * precision * recall / (weight * precision + recall))

    def result(self, sums: list[int], signature: str) -> ChrfScore:
        """Return the score with its precision and recall."""
        precision, recall = _precision_and_recall(sums)
        return ChrfScore(self.formula(sums), 100 * precision, 100 * recall, self.name, signature)

    def signature_fields(self) -> list[str]:
        """Name the settings as sacreBLEU does, and beta, which it leaves out."""
        char_order, word_order, beta, lowercase = self.settings
        fields = [case_field(lowercase), "eff:yes", f"nc:{char_order}", f"nw:{word_order}"]
        fields.append("space:no")
        if beta != 2:
            fields.append(f"beta:{self._beta_text()}")
        return fields

    def _beta_text(self) -> str:
        return str(self.settings.beta).removesuffix(".0")


def _characters(lines: list[str]) -> tuple[Integers, list[int]]:
    """Return the code points of all lines without white space, and how many each line has."""
    squeezed = ["".join(line.split()) for line in lines]
    codes = np.frombuffer("".join(squeezed).encode("utf-32-le", "surrogatepass"), "<u4")
    return codes.astype(np.int64), list(map(len, squeezed))


def _words(lines: list[str]) -> tuple[Integers, list[int]]:
    """Return a number for each word of all lines, and how many each line has."""
    sentences = list(map(_split_words, lines))
    return number_tokens(chain.from_iterable(sentences)), list(map(len, sentences))


def _split_words(line: str) -> list[str]:
    """Split at white space, and take one punctuation mark off a word's end, or else its start."""
    words = []
    for word in line.split():
        if word[-1] in _PUNCTUATION and len(word) > 1:
            words += [word[:-1], word[-1]]
        elif word[0] in _PUNCTUATION and len(word) > 1:
            words += [word[0], word[1:]]
        else:
            words.append(word)
    return words


def _count(chunk: Chunk, tokens: Integers, line_lengths: list[int], orders: int) -> Integers:
    """Return rows for one kind of token, as `(systems, references, sentences, 3 * orders)`."""
    systems, references = len(chunk.systems), len(chunk.references)
    lengths = np.array(line_lengths, np.int64).reshape(systems + references, -1)
    streams = np.split(tokens, lengths.sum(axis=1).cumsum()[:-1])
    totals = [ngram_totals(stream_lengths, orders) for stream_lengths in lengths]
    rows = np.empty((systems, references, lengths.shape[1], orders, 3), np.int64)
    for system, reference in np.ndindex(systems, references):
        other = systems + reference
        pair = np.concatenate([streams[system], streams[other]])
        row = rows[system, reference]
        # A hypothesis' n-grams of an order count only where its reference has some.
        row[..., 0] = np.where(totals[other] > 0, totals[system], 0)
        row[..., 1] = totals[other]
        row[..., 2] = chunk_matches(pair, lengths[[system, other]], orders)
    return rows.reshape(systems, references, -1, 3 * orders)


def _precision_and_recall(sums: Sequence[float]) -> tuple[float, float]:
    precision = recall = 0.0
    orders = 0
    for start in range(0, len(sums), 3):
        in_hypotheses, in_references, matches = sums[start : start + 3]
        if in_hypotheses and in_references:
            precision += matches / in_hypotheses
            recall += matches / in_references
            orders += 1
    return (precision / orders, recall / orders) if orders else (0.0, 0.0)
