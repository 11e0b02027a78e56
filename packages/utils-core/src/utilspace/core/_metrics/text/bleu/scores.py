"""Standard BLEU of raw text, equal to sacreBLEU's."""

from collections.abc import Iterable
from typing import Any, Self

from ...versioning import checked_state
from ..corpus import Corpus, Hypotheses, References, require_stream, require_text
from .formula import BleuScore, bleu_score
from .settings import Settings
from .statistics import sentence_row, sum_rows

__all__ = ["BleuScore", "BleuStats", "corpus_bleu", "sentence_bleu"]

_STATE_VERSION = 1


def corpus_bleu(
    hypotheses: Hypotheses,
    references: References,
    *,
    tokenize: str = "13a",
    lowercase: bool = False,
    smooth_method: str = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = False,
    max_ngram_order: int = 4,
) -> BleuScore:
    """Score raw translations with standard BLEU, as sacreBLEU does.

    Streams are read once, a few hundred sentences at a time, so they may be generators. An empty
    string is a sentence like any other. An empty corpus scores 0.

    Args:
        hypotheses: The translations, one string each, not tokenised.
        references: A list of streams, each with one string for every hypothesis; `[references]`
            for a single one. None marks a sentence for which a stream has no reference.
        tokenize: `"13a"` (the WMT standard), `"none"` (at white space), `"char"`, `"zh"` (Chinese
            by character) or `"intl"` (at Unicode punctuation and symbols, by the tables of the
            running Python, so characters newer than those may differ from sacreBLEU).
        lowercase: Whether to ignore case.
        smooth_method: For an order without a match, `"exp"` counts 1/2 match, then 1/4 for the
            next; `"floor"` counts `smooth_value`; `"none"` makes the score 0. `"add-k"` adds
            `smooth_value` to the matches and totals of every order but the first.
        smooth_value: By default 0.1 for `"floor"` and 1 for `"add-k"`. Other methods ignore it.
        use_effective_order: Whether to leave out orders for which the hypotheses are too short,
            which otherwise make the score 0.
        max_ngram_order: The length of the longest n-grams.

    Raises:
        TypeError: `references` is a flat list of strings, or a sentence is not a string.
        ValueError: The streams differ in length, a sentence has no reference, or a setting is
            not valid.

    Examples:
        >>> hypotheses = ["The cat sat on a mat.", "It was late."]
        >>> references = ["The cat sat on the mat.", "It was very late."]
        >>> bleu = corpus_bleu(hypotheses, [references])
        >>> round(bleu.score, 2), bleu.counts, bleu.totals
        (39.39, [10, 6, 2, 1], [11, 9, 7, 5])
    """
    settings = Settings.checked(
        tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
    )
    return score_systems(Corpus.checked({"hypotheses": hypotheses}, references), settings)[0]


def score_systems(corpus: Corpus, settings: Settings) -> list[BleuScore]:
    """Score each system of a corpus, in one pass over it."""
    sums, reference_counts = sum_rows(corpus, settings)
    return [bleu_score(row, settings, settings.signature(reference_counts)) for row in sums]


def sentence_bleu(
    hypothesis: str,
    references: Iterable[str | None],
    *,
    tokenize: str = "13a",
    lowercase: bool = False,
    smooth_method: str = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = True,
    max_ngram_order: int = 4,
) -> BleuScore:
    """Score one raw translation against a list of its references.

    The settings are those of `corpus_bleu`, but the effective order is on, so that a sentence of
    under four tokens can score. The mean of such scores is not the score of the corpus.

    Raises:
        TypeError: `references` is one string, or a sentence is not a string.
        ValueError: There is no reference, or a setting is not valid.

    Examples:
        >>> sentence_bleu("Good morning!", ["Good morning!", "Morning!"]).score
        100.0
    """
    settings = Settings.checked(
        tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
    )
    expected = "a list of strings: [reference] for a single one"
    require_text(hypothesis, "hypothesis")
    require_stream(references, "references", expected)
    present = []
    for index, reference in enumerate(references):
        if reference is not None:
            require_text(reference, f"references[{index}]")
            present.append(reference)
    if not present:
        raise ValueError(f"references holds no sentence; pass {expected}")
    row = sentence_row(hypothesis, present, settings)
    return bleu_score(row, settings, settings.signature({len(present)}))


class BleuStats:
    """Adds up batches, shards or ranks to exactly the `corpus_bleu` of them all.

    It takes the settings of `corpus_bleu`, holds a few integers however much text it has seen,
    and can be pickled.

    Examples:
        >>> first, second = BleuStats(), BleuStats()
        >>> first.update(["The cat sat on a mat."], [["The cat sat on the mat."]])
        >>> second.update(["It was late."], [["It was very late."]])
        >>> round(first.merge(second).score().score, 2)
        39.39
    """

    __module__ = "utilspace.core"

    def __init__(
        self,
        *,
        tokenize: str = "13a",
        lowercase: bool = False,
        smooth_method: str = "exp",
        smooth_value: float | None = None,
        use_effective_order: bool = False,
        max_ngram_order: int = 4,
    ) -> None:
        self._settings = Settings.checked(
            tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
        )
        self._sums = [0] * (2 * self._settings.max_ngram_order + 1)
        self._reference_counts: frozenset[int] = frozenset()

    def update(self, hypotheses: Hypotheses, references: References) -> None:
        """Add a batch, given as to `corpus_bleu`.

        Raises:
            TypeError: As for `corpus_bleu`. After any error, nothing of the batch has been added.
            ValueError: As for `corpus_bleu`.
        """
        corpus = Corpus.checked({"hypotheses": hypotheses}, references)
        (sums,), reference_counts = sum_rows(corpus, self._settings)
        self._add(sums, reference_counts)

    def merge(self, other: "BleuStats") -> Self:
        """Add all that `other` has seen, leaving it as it is, and return this object.

        Raises:
            TypeError: `other` is not a `BleuStats`.
            ValueError: Its settings differ.
        """
        if not isinstance(other, BleuStats):
            raise TypeError(f"cannot merge {type(other).__name__} into BleuStats")
        pairs = zip(Settings._fields, self._settings, other._settings, strict=True)
        if odd := [f"{name} is {a!r} here and {b!r} there" for name, a, b in pairs if a != b]:
            raise ValueError(f"cannot merge BleuStats with different settings: {', '.join(odd)}")
        self._add(other._sums, other._reference_counts)
        return self

    def score(self) -> BleuScore:
        """Return the score of all that was added so far; 0 if that is nothing."""
        signature = self._settings.signature(self._reference_counts)
        return bleu_score(self._sums, self._settings, signature)

    def _add(self, sums: list[int], reference_counts: Iterable[int]) -> None:
        self._sums = [a + b for a, b in zip(self._sums, sums, strict=True)]
        self._reference_counts = self._reference_counts.union(reference_counts)

    def __repr__(self) -> str:
        score = self.score()
        return f"<BleuStats {score} {score.signature}>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "settings": self._settings._asdict(),
            "sums": list(self._sums),
            "reference_counts": sorted(self._reference_counts),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = checked_state(state, "BleuStats", _STATE_VERSION)
        self._settings = Settings.checked(**fields["settings"])
        self._sums = list(fields["sums"])
        self._reference_counts = frozenset(fields["reference_counts"])
