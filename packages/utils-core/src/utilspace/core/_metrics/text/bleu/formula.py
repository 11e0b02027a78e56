"""From summed statistics to standard BLEU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .settings import Settings

_ROUNDING = 1e-12  # logarithms would make a perfect score 100.00000000000004


@dataclass(frozen=True)
class BleuScore:
    """Standard BLEU, with the statistics and the settings that it came from.

    Attributes:
        score: From 0 to 100.
        counts: The hypotheses' n-grams that match, by order.
        totals: All n-grams of the hypotheses, by order. As in sacreBLEU, this and `counts` hold
            integers, except that `"add-k"` smoothing shows in them.
        precisions: In per cent, by order, after smoothing.
        bp: The brevity penalty, from 0 to 1.
        sys_len: The tokens in the hypotheses.
        ref_len: The tokens in the references, taking for each sentence the one that is closest in
            length to its hypothesis, and the shorter of two equally close.
        signature: The settings and our version. Report it with the score.

    Examples:
        >>> print(corpus_bleu(["The cat sat on a mat."], [["The cat sat on the mat."]]))
        BLEU = 48.89 85.7/66.7/40.0/25.0 (BP = 1.000 ratio = 1.000 hyp_len = 7 ref_len = 7)
    """

    __module__ = "utilspace.core"

    score: float
    counts: list[float]
    totals: list[float]
    precisions: list[float]
    bp: float
    sys_len: int
    ref_len: int
    signature: str

    def __str__(self) -> str:
        precisions = "/".join(f"{precision:.1f}" for precision in self.precisions)
        ratio = self.sys_len / self.ref_len if self.ref_len else 0.0
        return (
            f"BLEU = {self.score:.2f} {precisions} (BP = {self.bp:.3f} ratio = {ratio:.3f} "
            f"hyp_len = {self.sys_len} ref_len = {self.ref_len})"
        )


def bleu_score(sums: list[int], settings: Settings, signature: str) -> BleuScore:
    """Return the score of a row of statistics: matches by order, totals, reference length."""
    score, precisions, penalty = evaluate(sums, settings)
    orders = settings.max_ngram_order
    smoothed = list(_with_added_k(sums, settings))
    return BleuScore(
        score=score,
        counts=smoothed[:orders],
        totals=smoothed[orders:-1],
        precisions=precisions + [0.0] * (orders - len(precisions)),
        bp=penalty,
        sys_len=sums[orders],
        ref_len=sums[-1],
        signature=signature,
    )


def evaluate(sums: Sequence[float], settings: Settings) -> tuple[float, list[float], float]:
    """Return the score, the precisions of the orders that have one, and the brevity penalty."""
    orders = settings.max_ngram_order
    penalty = _brevity_penalty(sums[orders], sums[-1])
    if not sums[0]:
        return 0.0, [], penalty
    precisions = _precisions(_with_added_k(sums, settings), settings)
    too_short = len(precisions) < orders and not settings.use_effective_order
    if too_short or not all(precisions):
        return 0.0, precisions, penalty

    # The order of the operations gives sacreBLEU's last digit, which decides how 28.75 is rounded.
    score = penalty * math.exp(sum(map(math.log, precisions)) / len(precisions))
    if abs(score - 100) < _ROUNDING:
        score = 100.0
    return score, precisions, penalty


def _brevity_penalty(length: float, reference_length: float) -> float:
    if length >= reference_length:
        return 1.0
    return 0.0 if length == 0 else math.exp(1 - reference_length / length)


def _precisions(sums: Sequence[float], settings: Settings) -> list[float]:
    orders = settings.max_ngram_order
    precisions = []
    misses = 0
    for order in range(orders):
        found, total = sums[order], sums[orders + order]
        if not total:
            break
        if not found and settings.smooth_method == "exp":
            misses += 1
            found = 0.5**misses
        elif not found:
            found = settings.smooth_value or 0  # the floor, if there is one
        precisions.append(100 * found / total)
    return precisions


def _with_added_k(sums: Sequence[float], settings: Settings) -> Sequence[float]:
    """Apply add-k smoothing, except to the first order and to a text without any match."""
    k, orders = settings.smooth_value, settings.max_ngram_order
    if settings.smooth_method != "add-k" or not k or not sums[0]:
        return sums
    smoothed = list(sums)
    for order in range(1, orders):
        smoothed[order] += k
        smoothed[orders + order] += k
    return smoothed
