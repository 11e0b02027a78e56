"""NumbersDict and Stats."""

import itertools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from utilspace.core import NumbersDict, Stats

from ..harness import Figure, Options, Race, job

_REPEATS = 1000  # operations per call, so that the harness's own cost does not count


def _add_in_place(a: Any, b: Any) -> Any:
    result = a.copy()
    for _ in itertools.repeat(None, _REPEATS):
        result += b
    return result


def _maximum(a: Any, b: Any) -> Any:
    cls = type(a)
    for _ in itertools.repeat(None, _REPEATS):
        result = cls.max([a, b])
    return result


_OPERATIONS = {"+=": _add_in_place, "max": _maximum}


@job
def numbers_dict(options: Options) -> Iterator[Race]:
    """Arithmetic on few and on many keys."""
    from returnn.util.basic import NumbersDict as Original

    rng = random.Random(0)

    def entries(keys: int) -> dict[str, float]:
        return {sys.intern(f"loss_{i}"): rng.random() for i in range(keys)}  # as literals are

    for keys in 3, 50:
        a, b = entries(keys), entries(keys)
        for name, operation in _OPERATIONS.items():
            yield Race(
                f"NumbersDict {name}, {keys} keys",
                partial(operation, NumbersDict(a), NumbersDict(b)),
                {"RETURNN": partial(operation, Original(a), Original(b))},
                agree=lambda ours, theirs: ours.dict == theirs.dict,
                per=_REPEATS,
            )


def _collect(cls: Callable[[], Any], batches: Sequence[Any]) -> Any:
    stats = cls()
    for batch in batches:
        stats.collect(batch)
    return np.stack([stats.get_mean(), stats.get_std_dev(), stats.min, stats.max])


@job
def stats(options: Options) -> Iterator[Race | Figure]:
    """Collecting large and tiny batches, and the accuracy far from zero."""
    from returnn.util.basic import Stats as Original

    rng = np.random.default_rng(0)

    def batches(count: int, shape: tuple[int, int], mean: float = 0) -> list[Any]:
        return list(rng.normal(mean, 1, (count, *shape)).astype(np.float32))

    for name, data in (
        ("(1000, 80)", batches(50, (1000, 80))),
        ("(4, 3)", batches(5000, (4, 3))),
    ):
        yield Race(
            f"Stats.collect, float32 {name}, with a final read",
            partial(_collect, Stats, data),
            {"RETURNN": partial(_collect, Original, data)},
            agree=partial(np.allclose, atol=1e-4),
            per=len(data),
        )

    data = batches(50, (1000, 80), mean=1e5)
    exact = np.concatenate(data).std(axis=0, dtype=np.float64)
    ours, theirs = (abs(_collect(cls, data)[1] / exact - 1).max() for cls in (Stats, Original))
    yield Figure(
        "Stats, relative error of the deviation at mean 1e5",
        f"{ours:.1e}",
        "RETURNN",
        f"{theirs:.1e}",
    )
