"""Two real JAX processes, on loopback."""

import json
import os
import socket
import subprocess
import sys

import jax.numpy as jnp

from utilspace.core import NumbersDict, Stats, corpus_bleu
from utilspace.jax import all_reduce

REFERENCES = ["the cat sat on the mat .", "a dog barks at the moon", "it rains a lot in spring"]
HYPOTHESES = ["the cat sat on a mat .", "the dog barks at the moon", "it rains a lot"]

WORKER = """
import contextlib, io, json, logging, sys
import jax, jax.numpy as jnp, numpy as np
import utilspace.jax as uj
from utilspace.core import BleuStats, NumbersDict, Stats
from utilspace.jax._group import JaxGroup

address, rank, hypotheses, references = json.loads(sys.argv[1])
sys.stdout = log = io.StringIO()
uj.setup_logging()
report = {"before": [uj.get_rank(), uj.get_world_size()]}
jax.config.update("jax_cpu_collectives_implementation", "gloo")  # older JAX has no default
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
report["after"] = [uj.get_rank(), uj.get_world_size()]
logging.getLogger("app").info("info")
logging.getLogger("app").warning("warning")
report["log"] = [s.split("\\t")[-1] for s in log.getvalue().splitlines() if "\\tapp:" in s]

stats, bleu = Stats(format_str="{:.12g}".format), BleuStats()
share = slice(uj.get_rank(), None, uj.get_world_size())
for hypothesis, reference in zip(hypotheses[share], references[share]):
    stats.collect(jnp.array([len(word) for word in hypothesis.split()]))
    bleu.update([hypothesis], [[reference]])
report["stats"] = str(uj.all_reduce(stats))
report["bleu"] = uj.all_reduce(bleu).score().score

numbers = NumbersDict({
    f"only {rank}": jnp.array(7),
    "big": 2**70 + rank,
    "double": 0.1,
    "half": jnp.full(2, 256.0 if rank else 1.0, jnp.bfloat16),
    "count": jnp.array(2**31 - 1),
})
report["numbers"] = [
    [k, v.tolist(), str(v.dtype), isinstance(v, jax.Array)] if hasattr(v, "dtype") else [k, v]
    for k, v in uj.all_reduce(numbers).items()
]
report["lonely"] = uj.all_reduce(numbers if rank else NumbersDict())["big"]
try:
    uj.all_reduce(Stats() if rank else numbers)
except TypeError as error:
    report["error"] = str(error)
report["tree"] = jax.tree.map(int, uj.all_reduce({"a": [rank, jnp.array(2)]}))

mesh = jax.sharding.Mesh(jax.devices(), ("x",))
def spread(*axes):
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    return jax.make_array_from_callback((4,), sharding, lambda index: np.ones(4, np.int32)[index])
collected = Stats()
collected.collect(spread())
report["whole"] = [collected.total_data_len, uj.all_reduce(spread()).tolist()]
totals = NumbersDict()
for _ in range(5):
    totals.update({"loss": spread() * 2e9, "tokens": spread() * (10**9 + 1), "own": 1})
totals, stats = uj.all_reduce((totals, collected))
loss, tokens = uj.all_reduce((jnp.float32(4e9), np.int64(2 * 10**9)))
report["totals"] = [
    stats.total_data_len,
    totals["tokens"].tolist(),
    np.round(totals["loss"] / totals["tokens"], 3).tolist(),
    totals["own"],
    float(loss / tokens),
]
report["sharded sum"] = int((NumbersDict({"n": spread("x")}) + {"n": spread("x")})["n"].sum())
try:
    uj.all_reduce({"losses": spread("x")})
except ValueError as error:
    report["shard"] = str(error).startswith("rank 0: cannot send losses: ")

group, set_mesh = JaxGroup(), getattr(jax, "set_mesh", contextlib.nullcontext)
halves = jnp.full(rank, 0.5, jnp.bfloat16)
with set_mesh(jax.make_mesh((2, 2), ("a", "b"))), jax.transfer_guard("disallow_explicit"):
    gathered = uj.all_gather((["a"] * (rank + 1), halves))
    report["group"] = [
        [list(data) for data in group.all_gather(bytes([rank, 255, 7]))],
        [list(group.broadcast(bytes([200 + rank]) * n)) for n in (0, 1, 5)],
        [group.any(rank == 1), group.any(False)],
    ]
report["gathered"] = [[s, x.tolist(), x.dtype.name, x.is_fully_addressable] for s, x in gathered]
with open(f"{rank}.json", "w") as file:
    json.dump(report, file)
jax.distributed.shutdown()
"""


def test_two_processes_get_what_one_would(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith(("_proxy", "rank"))}
    # Two devices each, so that processes and devices cannot be mistaken for one another.
    env.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    commands = [
        [sys.executable, "-c", WORKER, json.dumps([address, rank, HYPOTHESES, REFERENCES])]
        for rank in range(2)
    ]
    processes = [subprocess.Popen(command, cwd=tmp_path, env=env) for command in commands]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()

    stats = Stats(format_str="{:.12g}".format)  # the order of merging shows in the last bit
    for hypothesis in HYPOTHESES:
        stats.collect([len(word) for word in hypothesis.split()])
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "before": [0, 1],
            "after": [rank, 2],
            "log": ["warning"] if rank else ["info", "warning"],
            "stats": str(stats),
            "bleu": corpus_bleu(HYPOTHESES, [REFERENCES]).score,
            "numbers": [
                ["only 0", 7, "int32", True],
                ["big", 2**71 + 1],
                ["double", 0.2],
                ["half", [257.0, 257.0], "float32", True],
                ["count", 2**32 - 2, "float64", False],
                ["only 1", 7, "int32", True],
            ],
            "lonely": 2**70 + 1,
            "error": "at <root>, rank 1 has a Stats, but rank 0 has a NumbersDict",
            "tree": {"a": [1, 4]},
            "whole": [4, [1, 1, 1, 1]],
            "totals": [4, [5 * 10**9 + 5] * 4, [2.0] * 4, 10, 2.0],
            "gathered": [[["a"], [], "bfloat16", True], [["a", "a"], [0.5], "bfloat16", True]],
            "sharded sum": 8,
            "shard": True,
            "group": [[[0, 255, 7], [1, 255, 7]], [[], [200], [200] * 5], [True, False]],
        }


def test_without_a_group_it_is_a_copy():
    x = NumbersDict({"loss": jnp.ones(2, jnp.bfloat16)})
    result = all_reduce(x)
    assert result.dict is not x.dict
    assert (result["loss"].dtype, result["loss"].tolist()) == (jnp.bfloat16, [1, 1])


def test_the_private_names_that_tell_the_rank_on_a_pod_are_there():
    jnp.ones(1)
    assert sys.modules["jax._src.xla_bridge"]._default_backend is not None
    assert sys.modules["jax._src.cloud_tpu_init"].running_in_cloud_tpu_vm is False
