"""What a job can ask to have measured, and how it is measured."""

import gc
import operator
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Call = Callable[[], Any]

_MIN_SAMPLE = 0.05  # seconds; faster calls are repeated until they fill this
_ENOUGH = 4.0  # seconds; a slow contestant stops after two turns once it has used this


@dataclass(frozen=True)
class Options:
    """What the command line gives each job."""

    scratch: Path
    corpus: Sequence[Path] = ()
    """A reference file, then system outputs. Empty: jobs generate their own text."""
    turns: int = 7
    charts: Path | None = None
    """The folder that jobs draw their charts into, if any."""


@dataclass(frozen=True)
class Figure:
    """One row of the results. A job yields one for what it measured itself, such as a file size."""

    name: str
    ours: str
    rival: str = ""
    theirs: str = ""
    ratio: float | None = None
    """Their cost over ours."""

    def measure(self, options: Options) -> Iterator["Figure"]:
        """Yield the figure as it was given."""
        yield self

    def cells(self) -> list[str]:
        """Return the row as text."""
        cells = [self.name, self.ours, self.rival, self.theirs, ""]
        if self.ratio is not None:
            cells[-1] = _digits(self.ratio)
        return cells


def compare(name: str, ours: float, rival: str, theirs: float) -> Figure:
    """Return the row for two times in seconds."""
    return Figure(name, duration(ours), rival, duration(theirs), theirs / ours)


@dataclass(frozen=True)
class Race:
    """Ours against rivals, in turns, once their results are shown to agree."""

    name: str
    ours: Call
    rivals: Mapping[str, Call]
    agree: Callable[[Any, Any], Any] = operator.eq
    """Takes our result and a rival's."""
    before: Call | None = None
    """Runs untimed before every call, to clear caches."""
    clock: Callable[[], float] = time.process_time
    per: int = 1
    """How many operations one call makes; times are shown per operation."""

    def measure(self, options: Options) -> Iterator[Figure]:
        """Yield our best time beside each rival's."""
        calls = {"ours": self.ours, **self.rivals}
        expected = self.ours()
        for rival, call in self.rivals.items():
            if not self.agree(expected, call()):
                raise RuntimeError(f"{self.name}: our result differs from that of {rival}")
        del expected
        samples: dict[str, list[float]] = {name: [] for name in calls}
        for turn in range(options.turns):
            for name, call in calls.items():
                if turn < 2 or sum(samples[name]) < _ENOUGH:
                    samples[name].append(_sample(call, self.clock, self.before))
        best = {name: min(times) / self.per for name, times in samples.items()}
        for rival in self.rivals:
            yield compare(self.name, best["ours"], rival, best[rival])


@dataclass(frozen=True)
class Growth:
    """One workload at its usual size and at ten times that."""

    name: str
    prepare: Callable[[int], Call]
    """Takes 1 or 10, builds an input of that many times the usual size, returns the call."""

    def measure(self, options: Options) -> Iterator[Figure]:
        """Yield how much longer the larger takes, and the memory that it allocates at its peak."""
        calls = [self.prepare(1), self.prepare(10)]
        turns = [[_sample(call, time.process_time) for call in calls] for _ in range(3)]
        usual, larger = (min(samples) for samples in zip(*turns, strict=True))
        yield Figure(f"{self.name}, 10 times the size", f"{larger / usual:.1f} times as long")
        tracemalloc.start()
        calls[1]()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Figure(f"{self.name}, 10 times the size, peak memory", f"{peak / 1e6:,.1f} MB")


Job = Callable[[Options], Iterator[Race | Growth | Figure]]
JOBS: dict[str, Job] = {}


def job(function: Job) -> Job:
    """Register a generator of measurements under its own name."""
    JOBS[function.__name__] = function
    return function


def duration(seconds: float) -> str:
    """Format a time to three digits."""
    if seconds >= 1:
        return f"{_digits(seconds)} s"
    if seconds >= 1e-3:
        return f"{_digits(seconds * 1e3)} ms"
    return f"{_digits(seconds * 1e6)} us"


def _digits(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def _sample(call: Call, clock: Callable[[], float], before: Call | None = None) -> float:
    """Return the mean time of one call, over as many as fill a sample."""
    gc.collect()
    spent, count, batch = 0.0, 0, 1
    while spent < _MIN_SAMPLE:
        if before:
            before()
        start = clock()
        for _ in range(batch):
            call()
        spent += clock() - start
        count += batch
        if not before:
            batch = count
    return spent / count
