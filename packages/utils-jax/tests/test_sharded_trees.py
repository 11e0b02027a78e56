"""Arrays that are spread over two real processes of two devices each, in the tree functions."""

import json
import os
import socket
import subprocess
import sys

import pytest

WORKER = """
import json, sys
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import utilspace.jax as uj

rank, address, path = sys.argv[1:]
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
mesh, report = Mesh(np.reshape(jax.devices(), (2, 2)), ("host", "chip")), {}

def refusal(call):
    try:
        call()
    except ValueError as error:
        return str(error)

def load(spec, dtype=np.float32, **options):
    sharding = NamedSharding(mesh, spec)
    like = {
        "w": jax.ShapeDtypeStruct((4, 2), dtype, sharding=sharding),
        "keys": jax.ShapeDtypeStruct((4,), saved["keys"].dtype, sharding=sharding),
    }
    found = uj.load_tree(path, like=like, **options)
    fits = [x.sharding.is_equivalent_to(sharding, x.ndim) for x in found.values()]
    return found, fits + [found[key].dtype == like[key].dtype for key in like]

saved = {"w": np.float32([[0, 1], [2, 3], [4, 5], [6, np.nan]])}
saved["keys"] = jax.random.split(jax.random.key(0), 4)
uj.save_tree(path, saved)

report["placed"] = load(P("host"), jnp.bfloat16, cast=True)[1]
for spec in P(), P("chip"):  # every process has all values
    found, placed = load(spec)
    report["placed"] += placed
    uj.save_tree(path, found)
    uj.assert_trees_close([found, uj.to_numpy(found), uj.load_tree(path)], [saved] * 3)

parts = load(P("host"))[0]
report["local"] = str(parts["w"].addressable_data(0)[:, 0].tolist())
report["refusals"] = [
    refusal(lambda: uj.save_tree(path, parts)),
    refusal(lambda: uj.to_numpy(parts)),
    refusal(lambda: uj.assert_trees_close(parts, saved)),
    refusal(lambda: uj.pp("w", parts["w"])),
]
report["summary"] = str(uj.tree_summary(parts))

uj.save_tree(path, np.int64([2**40] * 2))
like = jax.ShapeDtypeStruct((2,), np.int32, sharding=NamedSharding(mesh, P("host")))
report["wide"] = uj.load_tree(path, like=like).tolist()

if hasattr(jax, "set_mesh"):
    uj.save_tree(path, saved["w"])
    explicit = Mesh(mesh.devices, mesh.axis_names, axis_types=(jax.sharding.AxisType.Explicit,) * 2)
    with jax.set_mesh(explicit):
        like = jax.eval_shape(lambda: jnp.zeros((4, 2), out_sharding=P("host", None)))
        found = uj.load_tree(path, like=like)
    report["placed"].append(found.sharding == NamedSharding(explicit, P("host", None)))
print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("needs gloo on loopback")
    folder = tmp_path_factory.mktemp("processes")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    env |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    commands = [[sys.executable, "-c", WORKER, rank, address, folder / rank] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=env) for command in commands]
    try:
        return [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_like_gives_its_sharding_also_to_keys_and_nan(reports):
    assert all(reports[0]["placed"] + reports[1]["placed"])
    assert [report["local"] for report in reports] == ["[0.0, 2.0]", "[4.0, 6.0]"]


def test_nothing_is_narrowed_for_the_sake_of_a_sharding(reports):
    assert reports[0]["wide"] == [2**40] * 2


def test_what_needs_all_values_names_the_leaf_and_says_what_to_do(reports):
    for message in reports[0]["refusals"] + reports[1]["refusals"]:
        assert " w: expected all values on this rank" in message
        assert "process_allgather" in message


def test_a_summary_shows_the_sharding_and_this_ranks_values(reports):
    for report, cells in zip(reports, ["0 .. 3 0", "4 .. 6 1"], strict=True):
        assert f"{cells} P('host') on host=2, chip=2" in " ".join(report["summary"].split())
        assert "only this rank's part of 1 sharded array, from w on" in report["summary"]
