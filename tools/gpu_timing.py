"""The rows of `gpu_check`'s table for one framework: elapsed time, the best of several turns."""

import importlib
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from utilspace.core import assert_trees_close

TENSORS, TURNS = 300, 4
LATER = "a later `save`"

seconds: dict[str, float] = {}


@contextmanager
def timing(name: str) -> Iterator[None]:
    """Keep the shortest time of a block."""
    start = time.perf_counter()
    yield
    seconds[name] = min(time.perf_counter() - start, seconds.get(name, float("inf")))


def on_torch(folder: Path, length: int, simulate: bool) -> str:
    """Time a bare pinned copy, our saves and DCP's, and return the name of the device."""
    import torch
    import torch.distributed.checkpoint as dcp

    from utilspace.torch import Checkpoints

    if simulate:
        importlib.import_module("tools.simulated_gpu")
    elif not torch.cuda.is_available():
        sys.exit("torch sees no GPU; install its CUDA wheel, or pass --simulate")
    device = "sim" if simulate else "cuda"
    wait = getattr(torch, device).synchronize
    state = {f"layer{n}": torch.randn(length, device=device) for n in range(TENSORS)}

    whole = torch.cat(list(state.values()))
    pinned = torch.empty(whole.shape, pin_memory=True)
    for _ in range(TURNS):
        wait()
        with timing("one bare copy into pinned memory"):
            pinned.copy_(whole, non_blocking=True)
            wait()

    # Both stay open, or torch's cache would hand the first one's pinned memory to the second.
    with Checkpoints(folder, keep=1) as run, Checkpoints(folder / "resumed") as resumed:
        with timing("a first `save`, without `resume`"):
            run.save(0, state)
        run.wait()
        resumed.resume(state)
        while any(thread.name == "utilspace-pin" for thread in threading.enumerate()):
            time.sleep(0.01)  # as training would take its time
        with timing("a first `save`, after `resume`"):
            resumed.save(0, state)
        resumed.wait()
        for step in range(1, TURNS + 1):
            for tensor in state.values():
                tensor += 1
            wait()
            with timing(LATER):
                run.save(step, state)
            run.wait()
        assert_trees_close(run.load(), state, rtol=0, atol=0)

    if hasattr(dcp.staging, "DefaultStager"):  # since torch 2.9
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        options = dcp.staging.StagingOptions(use_shared_memory=False, use_async_staging=False)
        options.use_pinned_memory = not simulate  # it pins through CUDA itself
        stager = dcp.staging.DefaultStager(options)
        for _ in range(2 if simulate else TURNS + 1):
            writer = dcp.FileSystemWriter(folder / "dcp", per_thread_copy_ahead=0)  # all is staged
            with timing("a later `async_save` of DCP, with pinned staging"):
                done = dcp.async_save(state, storage_writer=writer, async_stager=stager)
            done.result()
            shutil.rmtree(folder / "dcp")
        stager.close()
    return f"{'simulated' if simulate else torch.cuda.get_device_name()}, torch {torch.__version__}"


def on_jax(folder: Path, length: int, simulate: bool) -> str:
    """Time a bare copy and our saves, and return the name of the device."""
    import jax

    from utilspace.jax import Checkpoints

    if jax.default_backend() == "cpu" and not simulate:
        sys.exit("JAX sees no GPU; install its CUDA plugin, or pass --simulate")
    device = jax.local_devices()[0]
    host = jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host")
    state = [jax.random.normal(jax.random.key(n), (length,)) for n in range(TENSORS)]
    with Checkpoints(folder, keep=1) as run:
        for step in range(TURNS + 1):
            state = jax.block_until_ready([array + 1 for array in state])
            whole = jax.numpy.concatenate(state).block_until_ready()
            with timing("one bare copy into pinned memory"):
                jax.device_put(whole, host).block_until_ready()
            with timing(LATER if step else "a first `save`"):
                run.save(step, state)
            run.wait()
        assert_trees_close(run.load(), state, rtol=0, atol=0)
    return f"{device.device_kind}, JAX {jax.__version__}"


def main(framework: str, folder: str, megabytes: str, simulate: str = "") -> None:
    """Print the rows. The first is the bare copy."""
    measure = {"torch": on_torch, "jax": on_jax}[framework]
    length = int(float(megabytes) * 1e6) // (4 * TENSORS)
    device = measure(Path(folder), length, bool(simulate))
    bare, *_ = seconds.values()
    for name, taken in seconds.items():
        print(f"| {device} | {name} | {1000 * taken:.1f} | {taken / bare:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
