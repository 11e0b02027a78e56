"""Which steps of a run stay."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

Metrics = Mapping[str, float]

_WORD = re.compile(r"[Ff]1|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LOWER_IS_BETTER = frozenset(
    {"loss", "losses", "error", "errors", "err", "perplexity", "ppl", "wer", "cer"}
    | {"nll", "mse", "mae", "rmse"}
)
_TURNS_IT_AROUND = frozenset(
    {"neg", "negative", "minus", "inv", "inverse", "no", "non", "free", "reduction", "decrease"}
    | {"drop", "gain", "improvement", "acc", "accuracy", "score", "f1", "auc"}
    | {"precision", "recall"}
)
_QUALIFIERS = frozenset(
    {"train", "val", "valid", "validation", "dev", "test", "eval", "clean", "other"}
    | {"rate", "mean", "avg", "total", "ema", "epoch", "step", "top", "per", "token"}
)


def mode_for(best: str | None, mode: str | None) -> str:
    """Return the mode, which may be left out if a name plainly says that lower is better."""
    if mode is not None:
        if mode not in ("min", "max"):
            raise ValueError(f"expected 'min' or 'max' as mode, found {mode!r}")
        return mode
    if best is not None and not _says_lower_is_better(best):
        raise ValueError(
            f"expected mode='max' or mode='min' with best={best!r}: its name does not tell "
            "whether higher or lower is better"
        )
    return "min"


def _says_lower_is_better(name: str) -> bool:
    """Go by the last noun of each part: "val/word_error_rate" is an error, "loss_scale" no loss."""
    parts = [_WORD.findall(part) for part in name.split("/")]
    nouns = [[word.lower() for word in part if word.lower() not in _QUALIFIERS] for part in parts]
    if name.startswith(("-", "1")) or any(_TURNS_IT_AROUND.intersection(part) for part in nouns):
        return False
    return any(part[-1] in _LOWER_IS_BETTER for part in nouns if part)


@dataclass(frozen=True)
class Retention:
    """The options of `Checkpoints` of the same names."""

    keep: int | None
    keep_every: int | None
    best: str | None
    mode: str

    def best_step(self, steps: Mapping[int, Metrics], name: str) -> int | None:
        """Return the step with the best value of a metric, the earliest among equals."""
        scores = {step: steps[step].get(name, math.nan) for step in sorted(steps)}
        numbered = [step for step, score in scores.items() if not math.isnan(score)]
        return (min if self.mode == "min" else max)(numbered, key=scores.__getitem__, default=None)

    def kept(self, steps: Mapping[int, Metrics | None], damaged: Collection[int]) -> set[int]:
        """Return the steps that stay. Damage never costs a step: it only adds a sound one.

        Args:
            steps: The metrics of each; None where they cannot be read.
            damaged: Those that were found so.
        """
        if self.keep is None:
            return set(steps)
        known = {step: metrics or {} for step, metrics in steps.items()}
        sound = {step: metrics for step, metrics in known.items() if step not in damaged}
        maybe_best = {step for step, metrics in steps.items() if metrics is None and self.best}
        return self._kept(known, self.keep) | self._kept(sound, self.keep) | maybe_best

    def _kept(self, steps: Mapping[int, Metrics], keep: int) -> set[int]:
        kept = set(sorted(steps)[-keep:])
        if self.keep_every is not None:
            kept.update(step for step in steps if step % self.keep_every == 0)
        if self.best is not None:
            # A name that never comes together with `best` may be a misspelling of it.
            beside = {name for each in steps.values() if self.best in each for name in each}
            names = {name for each in steps.values() for name in each} - beside | {self.best}
            winners = (self.best_step(steps, name) for name in names)
            kept.update(step for step in winners if step is not None)
        return kept
