"""Confidence intervals and significance by paired bootstrap resampling."""

from collections.abc import Iterable
from dataclasses import dataclass

from .bleu.formula import BleuScore
from .bleu.metric import Bleu
from .bleu.settings import Settings, SmoothMethod, TokenizerName
from .bootstrap import bootstrap_systems
from .corpus import Hypotheses, References, require_stream


@dataclass(frozen=True)
class BootstrapResult:
    """One system's score, with what `paired_bootstrap` found out about it.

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


def paired_bootstrap(
    systems: Iterable[Hypotheses],
    references: References,
    *,
    n_samples: int = 1000,
    seed: int = 12345,
    tokenize: TokenizerName | str = "13a",
    lowercase: bool = False,
    smooth_method: SmoothMethod | str = "exp",
    smooth_value: float | None = None,
    use_effective_order: bool = False,
    max_ngram_order: int = 4,
) -> list[BootstrapResult]:
    """Give each system a confidence interval, and a p-value against the first.

    `systems` holds each system's hypotheses, beginning with the baseline, and the results come in
    that order. All are scored on the same `n_samples` resamples of the sentences, drawn from a
    generator of their own with `seed`. The other arguments are those of `corpus_bleu`.

    The defaults give the figures of sacreBLEU's paired bootstrap, except that a system with the
    same output as the baseline gets the p-value 1.

    Raises:
        TypeError: `systems` is a flat list of strings, or as for `corpus_bleu`.
        ValueError: There is no system, sentence or resample, or as for `corpus_bleu`.

    Examples:
        >>> references = [f"Train {n} leaves at noon." for n in range(40)]
        >>> old = [f"Train {n} departs at noon." for n in range(40)]
        >>> new = references[:20] + old[20:]
        >>> baseline, system = paired_bootstrap([old, new], [references])
        >>> baseline.high < system.low, system.p_value < 0.05
        (True, True)
    """
    settings = Settings.checked(
        tokenize, lowercase, smooth_method, smooth_value, use_effective_order, max_ngram_order
    )
    expected = "a list with each system's hypotheses: [baseline, system, ...]"
    require_stream(systems, "systems", expected)
    named = {f"systems[{index}]": system for index, system in enumerate(systems)}
    if not named:
        raise ValueError(f"systems is empty; pass {expected}")
    for name, system in named.items():
        require_stream(system, name, f"as systems {expected}")
    metric = Bleu(settings)
    tested = bootstrap_systems(metric, metric.corpus(named, references), n_samples, seed)
    return [BootstrapResult(t.result, t.mean, t.low, t.high, t.p_value) for t in tested]
