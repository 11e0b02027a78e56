"""Which steps of a run stay."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Retention:
    """The options of `Checkpoints` of the same names."""

    keep: int | None
    keep_every: int | None
    best: str | None
    mode: str

    def best_step(self, intact: Mapping[int, Metrics]) -> int | None:
        """Return the step with the best metric, the earliest among equals."""
        if self.best is None:
            return None
        scores = {}
        for step in sorted(intact):
            score = intact[step].get(self.best, math.nan)
            if not math.isnan(score):
                scores[step] = score
        if self.mode == "min":
            return min(scores, key=scores.__getitem__, default=None)
        return max(scores, key=scores.__getitem__, default=None)

    def kept(self, intact: Mapping[int, Metrics]) -> set[int]:
        """Return the steps that stay, of those that are not known to be damaged."""
        if self.keep is None:
            return set(intact)
        steps = set(sorted(intact)[-self.keep :])
        if self.keep_every is not None:
            steps.update(step for step in intact if step % self.keep_every == 0)
        best = self.best_step(intact)
        if best is not None:
            steps.add(best)
        return steps
