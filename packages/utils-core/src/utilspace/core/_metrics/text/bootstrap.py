"""Paired bootstrap resampling of any metric's rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from .corpus import Chunk
from .metric import Metric, Score

Floats = NDArray[np.float64]
Rows = NDArray[np.unsignedinteger[Any]]  # one for each sentence, in the smallest type that fits
Table = list[Rows]  # kept in parts, since joining them would double the memory

_BLOCK = 80_000  # sentences drawn at a time
_ROWS = 4096  # about this many rows of the table are turned into floats at a time


@dataclass(frozen=True)
class BootstrapScore(Generic[Score]):
    """One system's chrF or error rate, with what `paired_bootstrap` found out about it.

    Attributes:
        result: The `ChrfScore` or `WerScore` of the whole corpus. Its signature also names the
            resamples and the seed.
        mean: The mean score over the resamples.
        low: The lower end of the 95 % confidence interval.
        high: Its upper end.
        p_value: As in `BootstrapResult`; None for the baseline.
    """

    __module__ = "utilspace.core"

    result: Score
    mean: float
    low: float
    high: float
    p_value: float | None

    @property
    def score(self) -> float:
        """The score on the whole corpus."""
        return self.result.score


class Bootstrap(Generic[Score]):
    """Keeps every sentence's rows, and then resamples them."""

    def __init__(self, metric: Metric[Score], n_samples: int, seed: int) -> None:
        if operator.index(n_samples) < 1:
            raise ValueError(f"n_samples is {n_samples}; expected at least 1")
        if operator.index(seed) < 0:
            raise ValueError(f"seed is {seed}; expected an integer from 0 up")
        self.metric = metric
        self._n_samples = n_samples
        self._seed = seed
        self._table: Table = []
        self._reference_counts: set[int] = set()

    def add(self, chunk: Chunk) -> None:
        """Keep the rows of a chunk, those of all systems side by side."""
        rows = self.metric.rows(chunk)
        part = np.hstack(list(rows)).astype(np.min_scalar_type(rows.max()))
        if self._table and len(self._table[-1]) < _ROWS:
            part = np.concatenate([self._table.pop(), part])
        self._table.append(part)
        self._reference_counts |= chunk.reference_counts()

    def results(
        self, on_progress: Callable[[float], None] = lambda share: None
    ) -> list[BootstrapScore[Score]]:
        """Run the test, telling `on_progress` the share of resamples that is done."""
        if not self._table:
            raise ValueError("the corpus is empty; resampling needs at least one sentence")
        metric, table, n_samples, seed = self.metric, self._table, self._n_samples, self._seed
        signature = metric.signature(self._reference_counts, f"bs:{n_samples}", f"seed:{seed}")
        sums_of_parts = [part.sum(axis=0, dtype=np.int64) for part in table]
        sums = np.sum(sums_of_parts, axis=0).reshape(-1, metric.width)
        results = [metric.result(row, signature) for row in sums.tolist()]

        resampled = _resampled_sums(table, n_samples, seed, on_progress).reshape(-1, metric.width)
        scores = np.array([metric.formula(row) for row in resampled.tolist()])
        samples = scores.reshape(n_samples, len(results)).T
        tail = n_samples // 40  # 2.5 % at either end
        tested = []
        for system, (result, sample) in enumerate(zip(results, samples, strict=True)):
            low, high = np.sort(sample)[[tail, -1 - tail]].tolist()
            observed = result.score - results[0].score
            p_value = _p_value(sample - samples[0], observed) if system else None
            tested.append(BootstrapScore(result, float(sample.mean()), low, high, p_value))
        return tested


def _resampled_sums(
    table: Table, n_samples: int, seed: int, on_progress: Callable[[float], None]
) -> Floats:
    generator = np.random.default_rng(seed)
    sentences = sum(map(len, table))
    sums = np.empty((n_samples, table[0].shape[1]))
    step = max(1, _BLOCK // sentences)
    for start in range(0, n_samples, step):
        on_progress(start / n_samples)
        draws = generator.integers(sentences, size=(min(step, n_samples - start), sentences))
        draws += np.arange(0, draws.size, sentences)[:, None]  # each resample gets its own bins
        times = np.zeros(draws.shape)
        np.add.at(times.ravel(), draws.ravel(), 1.0)
        sums[start : start + step] = _product(times, table)
    return sums


def _product(times: Floats, table: Table) -> Floats:
    """Return `times @ table` without a copy of the whole table."""
    # Floats multiply far quicker than integers, and in double precision the sums stay exact.
    product = np.zeros((len(times), table[0].shape[1]))
    start = 0
    for part in table:
        product += times[:, start : start + len(part)] @ part.astype(np.float64)
        start += len(part)
    return product


def _p_value(differences: Floats, observed: float) -> float:
    # Shifted to a mean of 0, the resampled differences follow the null hypothesis.
    sizes = np.abs(differences)
    as_large = np.count_nonzero(sizes - sizes.mean() >= abs(observed))
    return (int(as_large) + 1) / (len(sizes) + 1)
