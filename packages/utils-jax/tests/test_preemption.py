"""Two real JAX processes: stopping together, and moving arrays that span them."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from utilspace.jax import Preemption

WORKER = """
import contextlib, json, signal, sys
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from utilspace.core import threaded_generator
from utilspace.jax import Preemption, move_to_device

address, rank = sys.argv[1], int(sys.argv[2])
report = {"stops": []}
jax.config.update("jax_cpu_collectives_implementation", "gloo")  # older JAX has no default

def train(preemption, number):
    for step in range(9):
        if step == 3 and rank == 1:
            signal.raise_signal(number)
        if preemption.requested():
            report["stops"].append(step)
            return

if rank == 1:  # JAX replaces this rank's handler
    with Preemption() as preemption:
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        train(preemption, signal.SIGTERM)
else:
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    with Preemption() as preemption:
        train(preemption, signal.SIGTERM)
set_mesh = getattr(jax, "set_mesh", contextlib.nullcontext)
with set_mesh(Mesh(np.array(jax.devices()[::-1]), ("model",))), Preemption() as preemption:
    train(preemption, signal.SIGUSR1)

mesh = Mesh(np.array(jax.devices()), ("d",))
everywhere, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("d"))
second = jax.local_devices()[1]
tree = {"x": jax.device_put(jnp.array([0, 1, 2, jnp.nan]), second), "key": jax.random.key(7)}
with set_mesh(mesh):
    replicated = move_to_device(tree, everywhere)
local = move_to_device(replicated, second)
with set_mesh(mesh):
    sharded = move_to_device(local["x"], split)
report["moves"] = [
    all(leaf.sharding == everywhere for leaf in replicated.values()),
    all(leaf.devices() == {second} for leaf in local.values()),
    move_to_device(sharded, split) is sharded,
    str(local["x"].tolist()),
    jax.random.key_data(local["key"]).tolist(),
    sharded.addressable_data(0).tolist(),
]
batch = move_to_device(np.arange(4), split)
report["numpy"] = [batch.sharding == split, batch.addressable_data(0).tolist()]
for name, array, target in [
    ("part", sharded, "cpu"),
    ("differ", jnp.full(4, rank), split),
    ("numpy differs", np.full(4, rank << 40), split),
    ("shapes differ", np.zeros((4, 8)[::1 - 2 * rank]), split),
]:
    try:
        move_to_device(array, target)
    except ValueError as error:
        report[name] = str(error).split(",")[0]
with jax.default_device(second):
    [batch] = threaded_generator(jnp.ones(1) for _ in range(1))
report["prefetched"] = batch.device == second

if rank == 0:
    signal.raise_signal(signal.SIGTERM)  # fatal, unless JAX has its handler back
with open(f"{rank}.json", "w") as file:
    json.dump(report, file)
jax.distributed.shutdown()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGUSR1")
def test_two_processes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith(("_proxy", "rank"))}
    env.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    # jax 0.12.1 hangs in a collective that the ranks reach from different lines.
    env["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
    processes = [
        subprocess.Popen([sys.executable, "-c", WORKER, address, str(rank)], cwd=tmp_path, env=env)
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "stops": [3, 3],
            "moves": [True, True, True, "[0.0, 1.0, 2.0, nan]", [0, 7], [2 * rank]],
            "part": "expected an array that this process holds whole",
            "differ": "expected the same values in every process",
            "numpy": [True, [2 * rank]],
            "numpy differs": "expected the same values in every process",
            "shapes differ": "expected the same values in every process",
            "prefetched": True,
        }


def test_one_process():
    with Preemption() as preemption:
        assert preemption.requested() is False
        signal.raise_signal(signal.SIGTERM)
        assert preemption.requested() is True
