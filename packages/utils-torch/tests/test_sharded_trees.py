"""DTensors in the tree functions, on two real ranks."""

import json
import os
import subprocess
import sys

import pytest
import torch

WORKER = """
import json, sys
import torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
import utilspace.core, utilspace.torch as ut

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
mesh, path, report = init_device_mesh("cpu", (2,)), f"{folder}/{rank}.npz", {}

def refusal(call):
    try:
        call()
    except ValueError as error:
        return str(error)

def place(x, placement):
    return distribute_tensor(x, mesh, [placement])

whole = [torch.arange(15.0).reshape(5, 3)] * 3 + [torch.ones(1), torch.tensor(2.0)]
placements = [Shard(0), Shard(1), Replicate(), Shard(0), Replicate()]
like = [place(torch.zeros_like(x).bfloat16(), p) for x, p in zip(whole, placements)]
ut.save_tree(path, whole)
report["like"] = [
    x.placements == (p,) and x.dtype == dtype and torch.equal(x.full_tensor().float(), y)
    for cast, dtype in [(False, torch.float32), (True, torch.bfloat16)]
    for x, y, p in zip(ut.load_tree(path, like=like, cast=cast), whole, placements)
]

copies = {"w": place(whole[0], Replicate())}
ut.save_tree(path, copies)
ut.assert_trees_close([copies, ut.to_numpy(copies)], [ut.load_tree(path)] * 2)
parts = {"m": [place(whole[0], Shard(0))]}
sums = {"m": [DTensor.from_local(whole[0], mesh, [Partial()])]}
report["refusals"] = [
    refusal(lambda: ut.save_tree(path, parts)),
    refusal(lambda: ut.to_numpy(parts)),
    refusal(lambda: ut.to_numpy(sums)),
    refusal(lambda: ut.assert_trees_close(parts, parts)),
]
report["summary"] = str(ut.tree_summary(parts))
report["summary of sums"] = str(ut.tree_summary(sums))

def make(shard):
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1))
    if shard:
        fully_shard(model, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters())

def train(model, optimizer):
    model(whole[0]).pow(2).sum().backward()
    optimizer.step()
    optimizer.zero_grad()

report["resumed"] = []
for compress in False, True:
    torch.manual_seed(0)
    unbroken, resumed = make(False), make(True)
    train(*unbroken)
    ut.save_tree(path, unbroken, compress=compress)
    ut.load_tree(path, like=resumed)
    train(*unbroken)
    train(*resumed)
    gathered = ut.tree_map(
        lambda x: x.full_tensor() if isinstance(x, DTensor) else x,
        [part.state_dict() for part in resumed],
    )
    report["resumed"].append(ut.assert_trees_close(gathered, unbroken) is None)
report["in core"] = refusal(lambda: utilspace.core.load_tree(path, like=resumed))
print(json.dumps(report))
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    if torch.__version__ < "2.6" or sys.platform != "linux":
        pytest.skip("needs the public fully_shard, and gloo on loopback")
    folder = tmp_path_factory.mktemp("ranks")
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    commands = [[sys.executable, "-c", WORKER, str(rank), folder] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env=env) for command in commands]
    try:
        return [json.loads(rank.communicate(timeout=300)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def test_like_gives_its_placements_with_uneven_and_empty_shards(reports):
    assert [report["like"] for report in reports] == [[True] * 10] * 2


def test_a_sharded_model_and_its_fresh_optimizer_go_on_from_a_whole_one(reports):
    assert [report["resumed"] for report in reports] == [[True, True]] * 2
    assert reports[0]["in core"] is None


def test_what_needs_all_values_names_the_leaf_and_says_what_to_do(reports):
    for message in reports[0]["refusals"] + reports[1]["refusals"]:
        assert "m[0]: expected all values on this rank, found a DTensor" in message
        assert "full_tensor()" in message


def test_a_summary_shows_the_sharding_and_this_ranks_values(reports):
    for report, extent in zip(reports, ["0 .. 8", "9 .. 14"], strict=True):
        _, row, total, remark = report["summary"].splitlines()
        assert extent in row and row.endswith("Shard(dim=0) on 2")
        assert "15 elements" in total and "only this rank's part" in remark
