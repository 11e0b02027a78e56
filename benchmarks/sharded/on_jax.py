"""One process of Checkpoints beside Orbax."""

import shutil
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import sync_global_devices

from utilspace.jax import Checkpoints

from . import SHAPE, TENSORS, Samples, check

Arrays = dict[str, jax.Array]


def _equal(first: Arrays, second: Arrays) -> bool:
    return all(
        np.array_equal(first[name].addressable_data(0), second[name].addressable_data(0))
        for name in first
    )


def main(folder: Path, address: str, rank: int, size: int, turns: int) -> None:
    """Save and load 400 MB, each contestant in turn."""
    jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)
    import orbax.checkpoint as ocp

    samples = Samples(lambda: sync_global_devices("sample"))
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    rng, local_shape = np.random.default_rng(rank), (SHAPE[0] // size, SHAPE[1])
    state = {
        f"layer{i}": jax.make_array_from_process_local_data(
            sharding, rng.standard_normal(local_shape, np.float32)
        )
        for i in range(TENSORS)
    }
    like = dict.fromkeys(state, jax.ShapeDtypeStruct(SHAPE, np.float32, sharding=sharding))

    with Checkpoints(folder / "ours") as run, ocp.StandardCheckpointer() as orbax:
        for step in range(turns):
            with samples.timing("save"):
                with samples.timing_part("blocked"):
                    run.save(step, state)
                run.wait()
            with samples.timing("load"):
                loaded = jax.block_until_ready(run.load(like=like))
            check(_equal(state, loaded), "Checkpoints")
            del loaded

            path = folder / f"orbax{step}"
            with samples.timing("Orbax save"):
                with samples.timing_part("Orbax blocked"):
                    orbax.save(path, state)
                orbax.wait_until_finished()
            with samples.timing("Orbax load"):
                loaded = jax.block_until_ready(orbax.restore(path, like))
            check(_equal(state, loaded), "Orbax")
            del loaded

            sync_global_devices("loaded")
            if rank == 0:
                shutil.rmtree(path)
                shutil.rmtree(run.path(step))
    samples.print()
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
