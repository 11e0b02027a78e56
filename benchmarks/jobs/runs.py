"""Checkpoints of a run on two ranks, beside torch.distributed.checkpoint (DCP) and Orbax.

Elapsed time is that of the slower rank, and CPU time the sum over both. Loads read from the page
cache. With `--charts FOLDER`, the job also draws checkpoints.svg there.
"""

from collections.abc import Iterator

from ..chart import bar_chart
from ..harness import Figure, Options, compare, job
from ..sharded.launch import launch


@job
def runs(options: Options) -> Iterator[Figure]:
    """Save and load 400 MB in 300 tensors on 2 ranks, and 5,000 tiny tensors on one."""
    torch, torch_cpu, _ = launch("on_torch", 2, options)
    _, tiny, _ = launch("on_torch", 1, options)
    jax, jax_cpu, _ = launch("on_jax", 2, options)

    name = "Loop blocked by a later background save, torch, elapsed"
    yield compare(name, torch["blocked"], "a memcpy of the rank's share", torch["memcpy"])
    yield compare(name, torch["blocked"], "DCP", torch["DCP blocked"])
    name, rival = "Loop blocked under DDP, torch, elapsed", "a memcpy of the whole state"
    yield compare(name, torch["replicas blocked"], rival, torch["replicas memcpy"])
    name = "Loop blocked by a later background save, JAX, elapsed"
    yield compare(name, jax["blocked"], "Orbax", jax["Orbax blocked"])
    yield compare("Sharded save, torch", torch_cpu["save"], "DCP", torch_cpu["DCP save"])
    yield compare("Sharded save, JAX", jax_cpu["save"], "Orbax", jax_cpu["Orbax save"])
    name = "Sharded save, torch, elapsed"
    yield compare(name, torch["save"], "safetensors with fsync", torch["safetensors save"])
    name = "Sharded load into a live model, torch, elapsed"
    yield compare(name, torch["load"], "DCP", torch["DCP load"])
    name = "Sharded load into new tensors, torch, elapsed"
    yield compare(name, torch["load anew"], "DCP, into existing ones", torch["DCP load alone"])
    yield compare("Sharded load, JAX, elapsed", jax["load"], "Orbax", jax["Orbax load"])
    for verb in "save", "load":
        name = f"5,000 tiny tensors, one rank, {verb}"
        yield compare(name, tiny[f"tiny {verb}"], "DCP", tiny[f"DCP tiny {verb}"])
    name = "Preemption.requested(), 2 ranks on gloo, elapsed"
    yield compare(name, torch["requested"], "one all_reduce", torch["all_reduce"])

    if options.charts is not None:
        titles = {
            "blocked": "Training loop blocked by a background save",
            "save": "Save, until it is on the disk",
            "load": "Load",
        }
        panels = {
            f"{title} (400 MB, 2 ranks, elapsed)": {
                "utilspace.torch": torch[verb],
                "DCP": torch[f"DCP {verb}"],
                "utilspace.jax": jax[verb],
                "Orbax": jax[f"Orbax {verb}"],
            }
            for verb, title in titles.items()
        }
        (options.charts / "checkpoints.svg").write_text(bar_chart(panels))
