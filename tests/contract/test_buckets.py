"""An FSDP2 run whose ranks share only a bucket is killed in a save, and resumes bit for bit."""

import os
import sys

import pytest

from utilspace import core

TORCH = """
import os, signal, sys, tempfile, traceback
import torch, torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from utilspace import torch as utils
from utilspace.core._stores.bucket.store import BucketStore

URL, MEETING = sys.argv[1], tempfile.mkdtemp(dir=os.getcwd())
BucketStore.segment_bytes = 20_000  # several objects for each rank
torch.optim.AdamW([nn.Parameter(torch.ones(1))])  # its imports, once for all ranks

def launch(size, work, *arguments):
    pids = []
    for rank in range(size):
        pids.append(os.fork())
        if not pids[-1]:
            try:
                torch.set_num_threads(1)  # after a fork, torch's threads race to renew its pool
                os.setsid()
                os.chdir(tempfile.mkdtemp(dir=MEETING))
                store = f"file://{MEETING}/{size}-" + "-".join(map(str, arguments))
                dist.init_process_group("gloo", store, rank=rank, world_size=size)
                work(*arguments)
                dist.barrier()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
    codes = []
    for pid in reversed(pids):
        if any(codes):  # as a launcher does
            os.killpg(pid, signal.SIGKILL)
        codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    return codes

def new_state():
    utils.seed_all(0)
    model = nn.Sequential(nn.Linear(8, 99), nn.Dropout(0.1), nn.Linear(99, 99), nn.Linear(99, 3))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    utils.seed_all(1 + dist.get_rank())
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), lr=0.01)}

def die_within_step_4(put):
    def last_put(store, path, data):
        put(store, path, data)
        if "00004/" in path:
            os.killpg(0, signal.SIGKILL)
    return last_put

def train(name, first_step, dies):
    if dies and dist.get_rank() == 1:
        BucketStore.put = die_within_step_4(BucketStore.put)
    data = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))
    with utils.Checkpoints(f"{URL}/{name}", keep=2) as run:
        done, state = run.resume(new_state())
        if done + 1 != first_step:
            raise ValueError(f"resumed after step {done}")
        for step in range(first_step, 7):
            if step % 2:  # so the workers are forked while a save is under way
                options = {"num_workers": 1, "multiprocessing_context": "fork"}
                batches = iter(utils.step_loader(data, 8, start=step - 1, **options))
            state["optimizer"].zero_grad()
            state["model"](next(batches)).square().mean().backward()
            state["optimizer"].step()
            if step % 2 == 0:
                run.save(step, state)

def reshard():
    with utils.Checkpoints(f"{URL}/broken") as run, utils.Checkpoints(f"{URL}/three") as copy:
        copy.save(6, run.load(like=new_state()))

print(launch(2, train, "unbroken", 1, False), flush=True)
print(launch(2, train, "broken", 1, True)[:1], flush=True)
print(launch(2, train, "broken", 3, False), flush=True)
print(launch(3, reshard))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
def test_a_torch_run_resumes_from_a_bucket_and_loads_anywhere(s3, tmp_path, run_python):
    pytest.importorskip("torch", minversion="2.6")
    jax = pytest.importorskip("jax")
    from utilspace.core._stores.lookup import store_of
    from utilspace.jax import load_tree

    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    codes = run_python(TORCH, s3, cwd=tmp_path, env=env, timeout=200)
    assert codes.splitlines() == ["[0, 0]", "[-9]", "[0, 0]", "[0, 0, 0]"]

    expected = core.load_tree(f"{s3}/unbroken")
    for name in "broken", "three":
        core.assert_trees_close(core.load_tree(f"{s3}/{name}"), expected, rtol=0, atol=0)
    weights = load_tree(f"{s3}/broken", select="model")
    assert isinstance(weights["0.weight"], jax.Array)
    core.assert_trees_close(weights, expected["model"], rtol=0, atol=0)

    def objects_by_folder(run):
        store = store_of(run)
        return {name: len(store.list(f"{run}/{name}")) for name in store.list(run)}

    assert objects_by_folder(f"{s3}/broken") == objects_by_folder(f"{s3}/unbroken")
