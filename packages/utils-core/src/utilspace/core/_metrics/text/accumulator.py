"""The running sum of a text metric's rows, over batches, shards or ranks."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, Self

from ..versioning import checked_state
from .metric import Metric, Score

_STATE_VERSION = 1


class Accumulator(Generic[Score]):
    """What `BleuStats` and its kin share. Each adds its settings and the types of `update`."""

    _kind: ClassVar[str]  # the public class's name, which a user's subclass keeps

    def __init__(self, metric: Metric[Score]) -> None:
        self._metric = metric
        self._sums = [0] * metric.width
        self._reference_counts: frozenset[int] = frozenset()

    @staticmethod
    def _metric_from(settings: dict[str, Any]) -> Metric[Score]:
        """Return the metric with these stored settings."""
        raise NotImplementedError

    def merge(self, other: "Accumulator[Score]") -> Self:
        """Add all that `other` has seen, leaving it as it is, and return this object.

        Raises:
            TypeError: `other` is of another metric.
            ValueError: Its settings differ.
        """
        if not isinstance(other, Accumulator) or other._kind != self._kind:
            raise TypeError(f"cannot merge {type(other).__name__} into {self._kind}")
        differences = self._differences(other._metric)
        if differences:
            raise ValueError(f"cannot merge {self._kind} with different settings: {differences}")
        self._add(other._sums, other._reference_counts)
        return self

    def score(self) -> Score:
        """Return the score of all that was added so far; 0 if that is nothing."""
        return self._metric.result(self._sums, self._metric.signature(self._reference_counts))

    def _update(self, hypotheses: object, references: object) -> None:
        corpus = self._metric.corpus({"hypotheses": hypotheses}, references)
        (sums,), reference_counts = self._metric.sum_rows(corpus)
        self._add(sums, reference_counts)

    def _add(self, sums: list[int], reference_counts: Iterable[int]) -> None:
        self._sums = [a + b for a, b in zip(self._sums, sums, strict=True)]
        self._reference_counts = self._reference_counts.union(reference_counts)

    def _differences(self, other: Metric[Score]) -> str:
        theirs = other.settings._asdict()
        differences = []
        for name, value in self._metric.settings._asdict().items():
            if value != theirs[name]:
                differences.append(f"{name} is {value!r} here and {theirs[name]!r} there")
        return ", ".join(differences)

    def __repr__(self) -> str:
        score = self.score()
        return f"<{self._kind} {score} {score.signature}>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "settings": self._metric.settings._asdict(),
            "sums": list(self._sums),
            "reference_counts": sorted(self._reference_counts),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = checked_state(state, self._kind, _STATE_VERSION)
        self._metric = self._metric_from(fields["settings"])
        self._sums = list(fields["sums"])
        self._reference_counts = frozenset(fields["reference_counts"])
