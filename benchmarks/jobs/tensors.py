"""Storage checks, device moves and prefetching, against olmo_core.utils."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..harness import Call, Options, Race, job

ITEMS = 50_000


@job
def tensors(options: Options) -> Iterator[Race]:
    """Measure the helpers that a torch training loop calls on every step."""
    import olmo_core.utils as olmo
    import torch

    import utilspace.torch as ours

    a, b = torch.zeros(10_000), torch.zeros(10_000)
    view, twin = a.view(100, 100), a.detach()

    def three_pairs(same_storage: Callable[[Any, Any], bool]) -> Call:
        return lambda: (same_storage(a, view), same_storage(a, twin), same_storage(a, b))

    yield Race(
        "same_storage, three pairs of 10,000 elements",
        three_pairs(ours.same_storage),
        {"olmo-core": three_pairs(olmo.same_storage)},
    )

    def example() -> dict[str, Any]:
        ids, mask, *features = (torch.zeros(4) for _ in range(8))
        return {"ids": ids, "mask": mask, "features": features[:4], "span": tuple(features[4:])}

    cpu = torch.device("cpu")
    batch = [example() for _ in range(20)]
    yield Race(
        "move_to_device, 160 nested tensors already in place",
        partial(ours.move_to_device, batch, cpu),
        {"olmo-core": partial(olmo.move_to_device, batch, cpu)},
    )

    def drain(module: Any) -> Call:
        return lambda: sum(module.threaded_generator(n for n in range(ITEMS)))

    yield Race(
        "threaded_generator, default queue size, per item",
        drain(ours),
        {"olmo-core": drain(olmo)},
        clock=time.perf_counter,
        per=ITEMS,
    )
