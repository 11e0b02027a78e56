"""Real signals to real ranks and their loader workers."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from utilspace.torch import Preemption

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")

RANK = """
import itertools, json, os, signal, sys, time
import torch, torch.distributed as dist
from torch.utils.data import DataLoader
from utilspace.torch import Preemption, step_loader, threaded_generator

backend, rank, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if "nccl" in backend:
    torch.cuda.set_device(rank)
dist.init_process_group(backend, "file://" + os.path.abspath("store"), rank=rank, world_size=size)
workers = {"num_workers": 2, "multiprocessing_context": "fork"}
stops = []

def train(batches, number):
    with Preemption() as preemption:
        for step, _ in enumerate(batches()):
            if step in (3, 4) and rank == size - 1:
                os.killpg(0, number)  # to this rank and its workers
                time.sleep(0.05)
            if preemption.requested():
                stops.append(step)
            if step == 12:  # past the prefetched batches
                break

started_early = iter(step_loader(range(99), 2, **workers))
next(started_early), next(started_early)
for number in signal.SIGTERM, signal.SIGUSR1:
    train(lambda: started_early, number)
    train(lambda: DataLoader(range(99), **workers), number)
print(json.dumps(stops))
dist.destroy_process_group()

# Neither these workers nor this thread may hold up or abort the exit.
def busy():
    for _ in itertools.count():
        yield torch.randn(64, 3, 64, 64).std()
prefetched = threaded_generator(busy(), maxsize=0)
next(prefetched)
"""


def run_ranks(folder, backend, size):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    options = {"cwd": folder, "env": env, "stdout": subprocess.PIPE, "start_new_session": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, backend, str(rank), str(size)], **options)
        for rank in range(size)
    ]
    try:
        outputs = [rank.communicate(timeout=200)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * size
    assert [json.loads(output) for output in outputs] == [list(range(3, 13)) * 4] * size


def test_one_process():
    with Preemption() as preemption:
        assert preemption.requested() is False
        signal.raise_signal(signal.SIGTERM)
        assert preemption.requested() is True


def test_all_ranks_stop_together_and_workers_survive(tmp_path):
    run_ranks(tmp_path, "gloo", 2)


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_with_nccl(tmp_path, backend):
    run_ranks(tmp_path, backend, min(torch.cuda.device_count(), 2))
