"""The ranks of the jobs `runs` and `buckets`. Each prints its samples as one line of JSON."""

import gc
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TENSORS, SHAPE = 300, (652, 512)  # 400 MB of float32


class Samples:
    """Elapsed and CPU seconds, and the rise of a count, by name. All ranks start together."""

    def __init__(self, barrier: Callable[[], object], count: Callable[[], int] = int) -> None:
        self._barrier, self._count = barrier, count
        self._samples: dict[str, list[list[float]]] = defaultdict(list)

    @contextmanager
    def timing(self, name: str, per: int = 1) -> Iterator[None]:
        """Time a block of `per` operations."""
        gc.collect()
        self._barrier()
        with self.timing_part(name, per):
            yield

    @contextmanager
    def timing_part(self, name: str, per: int = 1) -> Iterator[None]:
        """Time a block inside another."""
        count, elapsed, cpu = self._count(), time.perf_counter(), time.process_time()
        yield
        elapsed, cpu = time.perf_counter() - elapsed, time.process_time() - cpu
        self._samples[name].append([elapsed / per, cpu / per, self._count() - count])

    def print(self) -> None:
        """Print all samples."""
        print(json.dumps(self._samples), flush=True)


def check(agrees: bool, name: str) -> None:
    """Stop unless a contestant has loaded what was saved."""
    if not agrees:
        raise RuntimeError(f"{name} did not load what was saved")
