"""The running sum of a text metric's rows, over batches, shards or ranks."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, Self, SupportsIndex

from ..versioning import checked_state
from .functions import function_in, with_function
from .metric import Metric, Score

# Version 2 added WER's `normalize`, and the name of a function as the value of a setting.
_STATE_VERSION = 2  # of `state_dict`
_PICKLE_VERSION = 2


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
            ValueError: Its settings differ. Two functions count as the same if they have one name,
                and give the same result for a fixed sentence.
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

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the sums as plain values, for a checkpoint or `all_reduce`.

        A function is there by its name. Copies keep the function itself, and so do pickles if it
        can be pickled; else the unpickled object can be scored and merged, but not updated. None
        of them holds attributes that a subclass adds.
        """
        # The structure is the same whatever was added, so a new accumulator can serve as `like`.
        return {
            "version": _STATE_VERSION,
            "metric": self._kind,
            "settings": self._stored_settings(),
            "sums": list(self._sums),
            "min_references": min(self._reference_counts, default=0),
            "max_references": max(self._reference_counts, default=0),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace all that was added by a result of `state_dict`.

        Raises:
            ValueError: The state is of another metric, other settings or a newer release, or is
                incomplete. Nothing has changed then.
        """
        if state.get("metric") != self._kind:
            raise ValueError(
                f"expected the state of a {self._kind}, found metric={state.get('metric')!r}"
            )
        fields = checked_state(dict(state), self._kind, _STATE_VERSION)
        try:
            metric = self._metric_from(with_function(fields["settings"]))
            sums = [operator.index(number) for number in fields["sums"]]
            counts = {int(fields["min_references"]), int(fields["max_references"])}
        except (KeyError, TypeError) as error:
            raise ValueError(f"this is not a whole state of a {self._kind}: {error!r}") from error
        differences = self._differences(metric)
        if differences:
            raise ValueError(f"cannot load a {self._kind} with different settings: {differences}")
        if len(sums) != metric.width or min(sums) < 0:
            raise ValueError(f"expected {metric.width} sums from 0 up, found {sums}")
        self._sums = sums
        self._reference_counts = frozenset(counts - {0})

    def _update(self, hypotheses: object, references: object) -> None:
        totals = self._metric.totals(hypotheses, references)
        self._add(totals.sums[0].tolist(), totals.reference_counts)

    def _add(self, sums: list[int], reference_counts: Iterable[int]) -> None:
        self._sums = [a + b for a, b in zip(self._sums, sums, strict=True)]
        self._reference_counts = self._reference_counts.union(reference_counts)

    def _stored_settings(self) -> dict[str, Any]:
        settings = self._metric.settings._asdict()
        return {key: str(value) if callable(value) else value for key, value in settings.items()}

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

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # The function joins the state only here, since `all_reduce` sends that as plain values.
        reduced: Any = super().__reduce_ex__(protocol)
        function = function_in(self._metric.settings._asdict().values())
        if function is None:
            return reduced
        return *reduced[:2], {**reduced[2], "function": function}

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _PICKLE_VERSION,
            "settings": self._stored_settings(),
            "sums": list(self._sums),
            "reference_counts": sorted(self._reference_counts),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = checked_state(state, self._kind, _PICKLE_VERSION)
        metric = self._metric_from(with_function(fields["settings"], fields.get("function")))
        if not hasattr(self, "_metric") or self._differences(metric):  # else keep our function
            self._metric = metric
        self._sums = list(fields["sums"])
        self._reference_counts = frozenset(fields["reference_counts"])
