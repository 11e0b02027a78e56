"""Paired bootstrap resampling of any metric's rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from .corpus import Corpus
from .metric import Metric, Score, Scored

Floats = NDArray[np.float64]

_BLOCK = 80_000  # sentences drawn at a time


@dataclass(frozen=True)
class BootstrapScore(Generic[Score]):
    """One system's result, with its confidence interval and its p-value against the first."""

    result: Score
    mean: float
    low: float
    high: float
    p_value: float | None


def bootstrap_systems(
    metric: Metric[Score],
    corpus: Corpus,
    n_samples: int,
    seed: int,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[BootstrapScore[Score]]:
    """Run the test on a corpus, telling `on_progress` the share of resamples that is done."""
    if operator.index(n_samples) < 1:
        raise ValueError(f"n_samples is {n_samples}; expected at least 1")
    if operator.index(seed) < 0:
        raise ValueError(f"seed is {seed}; expected an integer from 0 up")
    table, reference_counts = _sentence_table(metric, corpus)
    signature = metric.signature(reference_counts, f"bs:{n_samples}", f"seed:{seed}")
    sums = table.sum(axis=0).astype(np.int64).reshape(corpus.systems, metric.width)
    results = [metric.result(row, signature) for row in sums.tolist()]

    resampled = _resampled_sums(table, n_samples, seed, on_progress).reshape(-1, metric.width)
    scores = np.array([metric.formula(row) for row in resampled.tolist()])
    samples = scores.reshape(n_samples, corpus.systems).T
    tail = n_samples // 40  # 2.5 % at either end
    tested = []
    for system, (result, sample) in enumerate(zip(results, samples, strict=True)):
        low, high = np.sort(sample)[[tail, -1 - tail]].tolist()
        p_value = None
        if system > 0:
            p_value = _p_value(sample - samples[0], result.score - results[0].score)
        tested.append(BootstrapScore(result, float(sample.mean()), low, high, p_value))
    return tested


def _sentence_table(metric: Metric[Scored], corpus: Corpus) -> tuple[Floats, set[int]]:
    """Return all systems' rows side by side, and how many references the sentences had."""
    parts, reference_counts = [], set()
    for rows, counts in metric.corpus_rows(corpus):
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
    # Shifted to a mean of 0, the resampled differences follow the null hypothesis.
    sizes = np.abs(differences)
    as_large = np.count_nonzero(sizes - sizes.mean() >= abs(observed))
    return (int(as_large) + 1) / (len(sizes) + 1)
