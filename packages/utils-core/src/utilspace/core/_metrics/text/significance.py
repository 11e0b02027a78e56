"""Confidence intervals and significance by paired bootstrap resampling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from .accumulator import Accumulator
from .bleu.formula import BleuScore
from .bleu.metric import Bleu
from .bleu.scores import BleuStats
from .bleu.settings import Settings, SmoothMethod, Tokenize
from .bootstrap import Bootstrap, BootstrapScore
from .chrf import ChrfScore, ChrfStats
from .corpus import Hypotheses, References, require_stream
from .metric import Metric, Scored
from .wer import Transcripts, WerScore, WerStats


@dataclass(frozen=True)
class BootstrapResult:
    """One system's BLEU, with what `paired_bootstrap` found out about it.

    Attributes:
        bleu: The score on the whole corpus. Its signature also names the resamples and the seed.
        mean: The mean score over the resamples.
        low: The lower end of the 95 % confidence interval.
        high: Its upper end. sacreBLEU reports half of `high - low`, after a plus-minus sign.
        p_value: The chance of a difference from the baseline as large as this one, in either
            direction, if the two were equally good. None for the baseline itself.
    """

    __module__ = "utilspace.core"

    bleu: BleuScore
    mean: float
    low: float
    high: float
    p_value: float | None

    @property
    def result(self) -> BleuScore:
        """`bleu`, under the name that it has for every metric."""
        return self.bleu

    @property
    def score(self) -> float:
        """The score on the whole corpus."""
        return self.bleu.score


@overload
def paired_bootstrap(
    systems: Iterable[Hypotheses],
    references: References,
    *,
    metric: BleuStats | None = None,
    n_samples: int = 1000,
    seed: int = 12345,
    tokenize: Tokenize = "13a",
    lowercase: bool = False,
    smooth_method: SmoothMethod = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = False,
    max_ngram_order: int = 4,
) -> list[BootstrapResult]: ...


@overload
def paired_bootstrap(
    systems: Iterable[Hypotheses],
    references: References,
    *,
    metric: ChrfStats,
    n_samples: int = 1000,
    seed: int = 12345,
) -> list[BootstrapScore[ChrfScore]]: ...


@overload
def paired_bootstrap(
    systems: Iterable[Transcripts],
    references: Transcripts,
    *,
    metric: WerStats,
    n_samples: int = 1000,
    seed: int = 12345,
) -> list[BootstrapScore[WerScore]]: ...


def paired_bootstrap(
    systems: Iterable[Transcripts],
    references: References | Transcripts,
    *,
    metric: BleuStats | ChrfStats | WerStats | None = None,
    n_samples: int = 1000,
    seed: int = 12345,
    tokenize: Tokenize = "13a",
    lowercase: bool = False,
    smooth_method: SmoothMethod = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = False,
    max_ngram_order: int = 4,
) -> Sequence[BootstrapResult | BootstrapScore[Scored]]:
    """Give each system a confidence interval, and a p-value against the first.

    `systems` holds each system's hypotheses, beginning with the baseline, and the results come in
    that order. All are scored on the same `n_samples` resamples of the sentences, drawn from a
    generator of their own with `seed`.

    Without `metric` the score is BLEU, and the remaining arguments are those of `corpus_bleu`.
    With one, such as `ChrfStats(word_order=2)` or `WerStats()`, its settings count, and
    `references` is as for its `update`. What it has accumulated is neither used nor changed.

    The defaults give the figures of sacreBLEU's paired bootstrap, except that a system with the
    same output as the baseline gets the p-value 1. The smallest is `1 / (n_samples + 1)`.

    Returns:
        A list of `BootstrapResult` for BLEU, or else of `BootstrapScore`. Both have `score`,
        `result`, `mean`, `low`, `high` and `p_value`.

    Raises:
        TypeError: `systems` is a flat list of strings, `metric` comes with settings of BLEU, or
            as for the metric's `update`.
        ValueError: There is no system, sentence or resample, or as for the metric's `update`.

    Examples:
        >>> references = [f"Train {n} leaves at noon." for n in range(40)]
        >>> old = [f"Train {n} departs at noon." for n in range(40)]
        >>> new = references[:20] + old[20:]
        >>> baseline, system = paired_bootstrap([old, new], [references])
        >>> baseline.high < system.low, system.p_value < 0.05
        (True, True)
        >>> paired_bootstrap([old, new], [references], metric=ChrfStats())[1].result.name
        'chrF2'
    """
    settings = Settings.checked(
        tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
    )
    scorer = _choose_metric(metric, settings)
    expected = "a list with each system's hypotheses: [baseline, system, ...]"
    require_stream(systems, "systems", expected)
    named = {f"systems[{index}]": system for index, system in enumerate(systems)}
    if not named:
        raise ValueError(f"systems is empty; pass {expected}")
    for name, system in named.items():
        require_stream(system, name, f"as systems {expected}")
    corpus = scorer.corpus(named, references)
    bootstrap = Bootstrap(scorer, n_samples, seed)
    for chunk in scorer.chunks(corpus):
        bootstrap.add(chunk)
    tests = bootstrap.results()
    if isinstance(scorer, Bleu):
        return [BootstrapResult(t.result, t.mean, t.low, t.high, t.p_value) for t in tests]
    return tests


def _choose_metric(metric: object, settings: Settings) -> Metric[Any]:
    if metric is None:
        return Bleu(settings)
    if not isinstance(metric, Accumulator):
        raise TypeError(
            f"expected as metric BleuStats(), ChrfStats() or WerStats(), found {metric!r}"
        )
    if settings != Settings.checked("13a", False, "exp", None):
        raise TypeError(
            "with a metric, paired_bootstrap takes no settings of its own; give them to the "
            f"metric, as in metric={metric._kind}(lowercase=True)"
        )
    return metric._metric
