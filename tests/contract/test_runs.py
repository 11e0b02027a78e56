"""A sharded bfloat16 state goes from torch to JAX and NumPy, and back."""

import os
import socket
import subprocess
import sys

import pytest

from utilspace import core

TORCH = """
import os, subprocess, sys, traceback
import torch, torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from utilspace.torch import Checkpoints

WHOLE = (torch.arange(120).reshape(10, 12) - 60).bfloat16() / 8

def launch(size, work):
    pids = []
    for rank in range(size):
        pids.append(os.fork())
        if not pids[-1]:
            try:
                torch.set_num_threads(1)  # after a fork, torch's threads race to renew its pool
                store = f"file://{os.getcwd()}/{work.__name__}"
                dist.init_process_group("gloo", store, rank=rank, world_size=size)
                mesh = init_device_mesh("cpu", (size,))
                with Checkpoints("run") as run:
                    work(run, lambda x, dim: distribute_tensor(x, mesh, [Shard(dim)]))
                dist.barrier()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    if any([os.waitpid(pid, 0)[1] for pid in pids]):
        sys.exit(1)

def check(run, shard, step, dim):
    found = run.load(step, like={"w": shard(0 * WHOLE, dim)})["w"]
    torch.testing.assert_close(found.full_tensor(), WHOLE, rtol=0, atol=0)

def on_four(run, shard):
    run.save(1, {"w": shard(WHOLE, 0)})

def on_three(run, shard):
    check(run, shard, 1, 1)

def back_on_four(run, shard):
    check(run, shard, 2, 0)
    check(run, shard, 3, 1)

launch(4, on_four)
launch(3, on_three)
print("saved", flush=True)
input()
launch(4, back_on_four)
"""

JAX = """
import sys, jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from utilspace.jax import Checkpoints

jax.config.update("jax_cpu_collectives_implementation", "gloo")  # older JAX has no default
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
sharding = NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec(None, "x"))
with Checkpoints("run") as run:
    state = run.load(like={"w": jax.ShapeDtypeStruct((10, 12), jnp.bfloat16, sharding=sharding)})
    whole = ((np.arange(120).reshape(10, 12) - 60) / 8).astype(jnp.bfloat16)
    for shard in state["w"].addressable_shards:
        if (shard.data.dtype, shard.data.tolist()) != (whole.dtype, whole[shard.index].tolist()):
            sys.exit(f"wrong values: {shard.data}")
    run.save(2, state)
jax.distributed.shutdown()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the ranks are forked")
def test_between_torch_jax_and_numpy(tmp_path):
    pytest.importorskip("torch", minversion="2.5")
    pytest.importorskip("jax")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith(("_proxy", "rank"))}
    env.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    env.setdefault("GLOO_SOCKET_IFNAME", {"darwin": "lo0"}.get(sys.platform, "lo"))

    def start(source, *arguments, **options):
        command = [sys.executable, "-c", source, *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **options)

    with start(TORCH, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as torch_ranks:
        assert "saved\n" in torch_ranks.stdout
        jax_ranks = [start(JAX, address, rank) for rank in "01"]
        assert [rank.wait() for rank in jax_ranks] == [0, 0]
        with core.Checkpoints(tmp_path / "run") as run:
            state = run.load(1)
            assert state["w"].dtype.name == "bfloat16"
            assert state["w"].astype(float).flatten().tolist() == [n / 8 for n in range(-60, 60)]
            run.save(3, state)
        torch_ranks.communicate("\n")
    assert torch_ranks.returncode == 0
