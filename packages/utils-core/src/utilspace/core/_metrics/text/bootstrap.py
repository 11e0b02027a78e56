"""Confidence intervals and significance by paired bootstrap resampling."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .bleu.formula import BleuScore, bleu_score, evaluate
from .bleu.settings import Settings
from .bleu.statistics import corpus_rows
from .corpus import Corpus, Hypotheses, References, require_stream

Floats = NDArray[np.float64]

_BLOCK = 80_000  # sentences drawn at a time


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
    tokenize: str = "13a",
    lowercase: bool = False,
    smooth_method: str = "exp",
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
    return bootstrap_systems(Corpus.checked(named, references), settings, n_samples, seed)


def bootstrap_systems(
    corpus: Corpus,
    settings: Settings,
    n_samples: int,
    seed: int,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[BootstrapResult]:
    """Run the test on a corpus, telling `on_progress` the share of resamples that is done."""
    if operator.index(n_samples) < 1:
        raise ValueError(f"n_samples is {n_samples}; expected at least 1")
    if operator.index(seed) < 0:
        raise ValueError(f"seed is {seed}; expected an integer from 0 up")
    table, reference_counts = _sentence_table(corpus, settings)
    signature = settings.signature(reference_counts, f"bs:{n_samples}", f"seed:{seed}")
    sums = table.sum(axis=0).astype(np.int64).reshape(corpus.systems, -1)
    scores = [bleu_score(row, settings, signature) for row in sums.tolist()]

    resampled = _resampled_sums(table, n_samples, seed, on_progress)
    rows = resampled.reshape(n_samples * corpus.systems, -1).tolist()
    samples = np.array([evaluate(row, settings)[0] for row in rows]).reshape(n_samples, -1).T
    results: list[BootstrapResult] = []
    for bleu, sample in zip(scores, samples, strict=True):
        low, high = np.sort(sample)[[n_samples // 40, -1 - n_samples // 40]].tolist()
        p_value = _p_value(sample - samples[0], bleu.score - scores[0].score) if results else None
        results.append(BootstrapResult(bleu, float(sample.mean()), low, high, p_value))
    return results


def _sentence_table(corpus: Corpus, settings: Settings) -> tuple[Floats, set[int]]:
    """Return all systems' rows side by side, and how many references the sentences had."""
    parts, reference_counts = [], set()
    for rows, counts in corpus_rows(corpus, settings):
        parts.append(np.hstack(list(rows)).astype(np.min_scalar_type(rows.max())))
        reference_counts |= counts
    if not parts:
        raise ValueError("the corpus is empty; resampling needs at least one sentence")
    # Floats multiply far quicker than integers, and in double precision the sums stay exact.
    return np.concatenate(parts, dtype=np.float64), reference_counts


def _resampled_sums(
    table: Floats, n_samples: int, seed: int, on_progress: Callable[[float], None]
) -> Floats:
    generator = np.random.default_rng(seed)
    sentences = len(table)
    sums = np.empty((n_samples, table.shape[1]))
    step = max(1, _BLOCK // sentences)
    for start in range(0, n_samples, step):
        on_progress(start / n_samples)
        draws = generator.integers(sentences, size=(min(step, n_samples - start), sentences))
        draws += np.arange(0, draws.size, sentences)[:, None]  # each resample gets its own bins
        times = np.zeros(draws.shape)
        np.add.at(times.ravel(), draws.ravel(), 1.0)
        sums[start : start + step] = times @ table
    return sums


def _p_value(differences: Floats, observed: float) -> float:
    # Centred, the resampled differences stand for those that chance alone would bring.
    sizes = np.abs(differences)
    as_large = np.count_nonzero(sizes - sizes.mean() >= abs(observed))
    return (int(as_large) + 1) / (len(sizes) + 1)
