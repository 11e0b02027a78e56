"""The ranks of the job `runs`. Each prints its samples as one line of JSON."""

import gc
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TENSORS, SHAPE = 300, (652, 512)  # 400 MB of float32


class Samples:
    """Elapsed and CPU seconds by name, with all ranks starting together."""

    def __init__(self, barrier: Callable[[], object]) -> None:
        self._barrier = barrier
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
        elapsed, cpu = time.perf_counter(), time.process_time()
        yield
        elapsed, cpu = time.perf_counter() - elapsed, time.process_time() - cpu
        self._samples[name].append([elapsed / per, cpu / per])

    def print(self) -> None:
        """Print all samples."""
        print(json.dumps(self._samples), flush=True)


def check(agrees: bool, name: str) -> None:
    """Stop unless a contestant has loaded what was saved."""
    if not agrees:
        raise RuntimeError(f"{name} did not load what was saved")
