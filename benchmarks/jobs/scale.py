"""Checkpoints of a 70B model on thousands of simulated ranks."""

from collections.abc import Iterator

from ..harness import Figure, Options, duration, job


@job
def scale(options: Options) -> Iterator[Figure]:
    """Save three times, and resume on as many ranks and on half as many."""
    import torch._dynamo  # noqa: F401  (an optimizer imports it, and each rank would take seconds)

    from ..simulated import phases
    from ..simulated.llama import Layout

    workloads = {
        "FSDP on 64 ranks": (Layout(), 64),
        "FSDP on 512 ranks": (Layout(), 512),
        "FSDP on 4,096 ranks": (Layout(), 4096),
        "HSDP, 2 x 2,048 ranks": (Layout(replicas=2), 4096),
        "FSDP and TP, 512 x 8 ranks": (Layout(tp=8), 4096),
    }
    for name, (layout, size) in workloads.items():
        folder = options.scratch / name
        saves = phases.save(folder, layout, size)
        first, *later = map(max, zip(*(each.blocked for each in saves.values()), strict=True))
        _, seconds, memory, stall = saves[0]
        yield Figure(f"70B, {name}: loop blocked by the first save", duration(first))
        yield Figure(f"70B, {name}: loop blocked by a later save", duration(min(later)))
        yield Figure(f"70B, {name}: rank 0, each save", _cost(seconds, memory))
        yield Figure(f"70B, {name}: rank 0, longest hold of the GIL", duration(stall))
        for ranks, words in (size, "as many"), (size // 2, "half as many"):
            cost = phases.resume(folder, layout, ranks, ranks == size)
            yield Figure(f"70B, {name}: resume on {words}", _cost(*cost))


def _cost(seconds: float, memory: int) -> str:
    return f"{duration(seconds)}, {memory / 1e6:,.0f} MB"
