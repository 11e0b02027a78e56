"""Standard BLEU of raw text, equal to sacreBLEU's."""

from collections.abc import Iterable
from typing import Any

from ..accumulator import Accumulator
from ..corpus import Hypotheses, References, sentence_references
from .formula import BleuScore
from .metric import Bleu
from .settings import Settings, SmoothMethod, Tokenize
from .statistics import sentence_row


def corpus_bleu(
    hypotheses: Hypotheses,
    references: References,
    *,
    tokenize: Tokenize = "13a",
    lowercase: bool = False,
    smooth_method: SmoothMethod = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = False,
    max_ngram_order: int = 4,
) -> BleuScore:
    """Score raw translations with standard BLEU, as sacreBLEU does.

    Streams are read once, a few hundred sentences at a time, so they may be generators. An empty
    string is a sentence like any other. Without any matching token the score is 0. Unlike in
    sacreBLEU, an empty corpus scores 0 too, and a perfect one exactly 100.

    Args:
        hypotheses: The translations, one string each, not tokenised.
        references: A list of streams, each with one string for every hypothesis; `[references]`
            for a single one. None marks a sentence for which a stream has no reference.
        tokenize: `"13a"` (the WMT standard), `"none"` (at white space), `"char"`, `"zh"` (Chinese
            by character) or `"intl"` (at Unicode punctuation and symbols, by the tables of the
            running Python, so characters newer than those may differ from sacreBLEU). Or a function
            from a line to its tokens, as a list or as a string with spaces, such as
            SentencePiece's `encode_as_pieces` or MeCab's `parse`. White space always ends a token.
            The signature has its name, and a checksum of its result for one fixed sentence.
        lowercase: Whether to ignore case.
        smooth_method: For an order without a match, `"exp"` counts 1/2 match, then 1/4 for the
            next; `"floor"` counts `smooth_value`; `"none"` makes the score 0. `"add-k"` adds
            `smooth_value` to the matches and totals of every order but the first.
        smooth_value: By default 0.1 for `"floor"` and 1 for `"add-k"`. Other methods ignore it.
        use_effective_order: Whether to leave out orders for which the hypotheses are too short,
            which otherwise make the score 0.
        max_ngram_order: The length of the longest n-grams.

    Raises:
        TypeError: `references` is a flat list of strings, an argument is a whole DataFrame, or a
            sentence is not a string.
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
    return Bleu(settings).score_corpus(hypotheses, references)


def sentence_bleu(
    hypothesis: str,
    references: Iterable[str | None],
    *,
    tokenize: Tokenize = "13a",
    lowercase: bool = False,
    smooth_method: SmoothMethod = "exp",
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
    metric = Bleu(settings)
    metric.check_sentence(hypothesis, "hypothesis")
    present = sentence_references(references, metric.check_sentence)
    row = sentence_row(hypothesis, present, settings)
    return metric.result(row, metric.signature({len(present)}))


class BleuStats(Accumulator[BleuScore]):
    """Adds up batches, shards or ranks to exactly the `corpus_bleu` of them all.

    It takes the settings of `corpus_bleu`, and holds a few integers however much text it has seen.

    Examples:
        >>> first, second = BleuStats(), BleuStats()
        >>> first.update(["The cat sat on a mat."], [["The cat sat on the mat."]])
        >>> second.update(["It was late."], [["It was very late."]])
        >>> round(first.merge(second).score().score, 2)
        39.39
    """

    __module__ = "utilspace.core"
    _kind = "BleuStats"

    def __init__(
        self,
        *,
        tokenize: Tokenize = "13a",
        lowercase: bool = False,
        smooth_method: SmoothMethod = "exp",
        smooth_value: float | None = None,
        use_effective_order: bool = False,
        max_ngram_order: int = 4,
    ) -> None:
        settings = Settings.checked(
            tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
        )
        super().__init__(Bleu(settings))

    @staticmethod
    def _metric_from(settings: dict[str, Any]) -> Bleu:
        return Bleu(Settings.checked(**settings))

    def update(self, hypotheses: Hypotheses, references: References) -> None:
        """Add a batch, given as to `corpus_bleu`.

        Raises:
            TypeError: As for `corpus_bleu`. After any error, nothing of the batch has been added.
            ValueError: As for `corpus_bleu`.
        """
        self._update(hypotheses, references)
