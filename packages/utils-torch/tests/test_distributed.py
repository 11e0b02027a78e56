"""Real ranks under torchrun, on loopback."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from utilspace.core import NumbersDict, Stats, corpus_bleu
from utilspace.torch import all_reduce
from utilspace.torch._group import _message_device

REFERENCES = ["the cat sat on the mat .", "a dog barks at the moon", "it rains a lot in spring"]
HYPOTHESES = ["the cat sat on a mat .", "the dog barks at the moon", "it rains a lot"]

WORKER = """
import io, json, logging, os, sys
import torch, torch.distributed as dist
try:
    from torch.distributed.tensor import DTensor, Replicate, Shard
except ImportError:  # torch 2.4
    from torch.distributed._tensor import DTensor, Replicate, Shard
import utilspace.torch as ut
from utilspace.core import BleuStats, NumbersDict, Stats
from utilspace.torch._group import TorchGroup

backend, hypotheses, references = json.loads(sys.argv[1])
rank, report = ut.get_rank(), {}
sys.stdout = log = io.StringIO()

def observe():
    start = log.tell()
    logging.info("info")
    logging.warning("warning")
    lines = log.getvalue()[start:].splitlines()
    return [ut.get_rank(), ut.get_world_size(), *(line.split("\\t")[-1] for line in lines)]

ut.setup_logging()
report["before"] = observe()
if backend == "nccl":
    torch.cuda.set_device(rank)
dist.init_process_group(backend)
os.environ.update(RANK="0", WORLD_SIZE="99")  # from here on, only the group knows better
report["after"] = observe()
ut.setup_logging("local_rank0_only", force=True)
report["local"] = observe()
device = ut.get_default_device()
report["device"] = str(device)

# Ranks 0 and 1 share the data, and rank 2 has none.
numbers, stats, bleu = NumbersDict(), Stats(format_str="{:.12g}".format), BleuStats()
if rank < 2:
    for hypothesis, reference in zip(hypotheses[rank::2], references[rank::2]):
        stats.collect([len(word) for word in hypothesis.split()])
        bleu.update([hypothesis], [[reference]])
    numbers = NumbersDict({
        f"only {rank}": 0.5,
        "big": 2**70 + rank,
        "loss": torch.ones(2, device=device, requires_grad=True) * (rank + 1),
        "half": torch.tensor(256.0 if rank else 1.0, dtype=torch.bfloat16),
        "count": torch.tensor(2**31 - 1, dtype=torch.int32),
        "wide": torch.tensor(-(2**63)),
    })
before = repr((numbers, stats, bleu))
total = ut.all_reduce(numbers)
report["numbers"] = [
    [k, v.tolist(), str(v.dtype), v.device.type, v.requires_grad] if torch.is_tensor(v) else [k, v]
    for k, v in total.items()
]
report["stats"] = str(ut.all_reduce(stats))
report["bleu"] = ut.all_reduce(bleu).score().score
report["untouched"] = repr((numbers, stats, bleu)) == before
try:
    ut.all_reduce(NumbersDict({"loss": torch.ones(1, device="meta" if rank == 1 else "cpu")}))
except ValueError as error:
    report["error"] = str(error)

class Hits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.eye(3, device=device)[rank])
    def merge(self, other):
        self.counts += other.counts

tree = ut.all_reduce({"hits": Hits(), "rest": [rank, torch.ones(2, device=device)]})
report["tree"] = [tree["hits"].counts.tolist(), tree["rest"][0], tree["rest"][1].tolist()]

mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))
whole = DTensor.from_local(torch.ones(2, device=device), mesh, [Replicate()])
shard = DTensor.from_local(torch.ones(2, device=device), mesh, [Shard(0)])
collected = Stats()
collected.collect(whole)
report["whole"] = [collected.total_data_len, ut.all_reduce(whole).tolist()]
totals = NumbersDict()
totals.update({"whole": whole * 2, "own": 1})
totals, stats = ut.all_reduce((totals, collected))
report["totals"] = [totals["whole"].tolist(), totals["own"], stats.total_data_len]
mixed = NumbersDict({"n": whole}).merge({"n": 1}).merge({"n": whole})
try:
    report["mixed"] = ut.all_reduce(mixed)["n"].tolist()
except ValueError as error:
    report["mixed"] = "found a sum of both" in str(error)
halves = torch.full((rank,), 0.5, dtype=torch.bfloat16, device=device, requires_grad=True)
report["gathered"] = [
    [texts, values.tolist(), str(values.dtype), values.requires_grad]
    for texts, values in ut.all_gather((["\\xe9" * rank] * rank, halves))
]
for use in ut.all_reduce, lambda tree: collected.collect(tree["losses"]):
    try:
        use({"losses": [shard]})
    except ValueError as error:
        report.setdefault("shard", []).append(str(error))
report["afterwards"] = ut.all_reduce(NumbersDict(1)).value
report["broadcast"] = [list(TorchGroup().broadcast(bytes([200 + rank]) * n)) for n in (0, 3)]

with open(f"{rank}.json", "w") as file:
    json.dump(report, file)
dist.barrier()
dist.destroy_process_group()
"""


def on_loopback():
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}


def torchrun(folder, backend, ranks):
    (folder / "worker.py").write_text(WORKER)
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["worker.py", json.dumps([backend, HYPOTHESES, REFERENCES])]
    done = subprocess.run(command, cwd=folder, env=on_loopback(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


# One test, so that parallel test workers do not each start the three ranks again.
def test_three_ranks_with_gloo(tmp_path):
    stats = Stats(format_str="{:.12g}".format)  # the order of merging shows in the last bit
    for hypothesis in HYPOTHESES:
        stats.collect([len(word) for word in hypothesis.split()])
    for rank, report in enumerate(torchrun(tmp_path, "gloo", 3)):
        observed = [rank, 3, "warning"] if rank else [0, 3, "info", "warning"]
        reduced, collected = report.pop("shard")
        assert reduced.startswith("rank 0: cannot send losses[0]: ") and "full_tensor" in reduced
        assert "[0]" in collected and "full_tensor" in collected
        assert report.pop("error").startswith("rank 1: cannot send dict.loss: expected a tensor")
        assert report == {
            "before": observed,
            "after": observed,
            "local": observed,
            "device": "cpu",
            "numbers": [
                ["only 0", 0.5],
                ["big", 2**71 + 1],
                ["loss", [3.0, 3.0], "torch.float32", "cpu", False],
                ["half", 257.0, "torch.float32", "cpu", False],
                ["count", 2**32 - 2, "torch.int64", "cpu", False],
                ["wide", -(2**64)],
                ["only 1", 0.5],
            ],
            "stats": str(stats),
            "bleu": corpus_bleu(HYPOTHESES, [REFERENCES]).score,
            "untouched": True,
            "tree": [[1.0, 1.0, 1.0], 3, [3.0, 3.0]],
            "whole": [2, [1.0, 1.0]],
            "totals": [[2.0, 2.0], 3, 2],
            "mixed": True,
            "gathered": [[["é" * n] * n, [0.5] * n, "torch.bfloat16", False] for n in range(3)],
            "afterwards": 3,
            "broadcast": [[], [200] * 3],
        }


def test_the_group_can_be_destroyed_right_afterwards(run_python):
    source = """
        import torch.distributed as dist
        from utilspace.core import NumbersDict
        from utilspace.torch import all_reduce

        for turn in range(200):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            total = all_reduce(NumbersDict(turn))
            if turn % 2:
                dist.barrier()
            dist.destroy_process_group()
        print(total)
    """
    assert run_python(source, env=on_loopback(), timeout=120) == "NumbersDict(199)\n"


@pytest.mark.parametrize(
    ("config", "bound", "expected"),
    [
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cuda:nccl", None, "cuda"),
    ],
)
def test_the_device_of_messages(monkeypatch, config, bound, expected):
    world = SimpleNamespace(bound_device_id=bound and torch.device(bound))
    monkeypatch.setattr(torch.distributed, "group", SimpleNamespace(WORLD=world))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: config)
    assert str(_message_device()) == expected


@pytest.mark.gpu("torch")
def test_nccl(tmp_path):
    ranks = min(torch.cuda.device_count(), 2)
    for report in torchrun(tmp_path, "nccl", ranks):
        assert (report["device"], report["afterwards"]) == ("cuda", ranks)
        loss = [1.0, 1.0] if ranks == 1 else [3.0, 3.0]
        assert ["loss", loss, "torch.float32", "cuda", False] in report["numbers"]


def test_without_a_group_tensors_are_detached_copies():
    loss = torch.ones(2, requires_grad=True) * 2
    result = all_reduce(NumbersDict({"loss": loss}))
    result["loss"].add_(1)
    assert (loss.tolist(), result["loss"].tolist()) == ([2, 2], [3, 3])
    assert not result["loss"].requires_grad


def test_an_accumulator_may_hold_a_loss_with_its_graph():
    class Last:
        loss = None

        def state_dict(self):
            return {"loss": self.loss}

        load_state_dict = merge = print

    last = Last()
    last.loss = torch.ones(2, requires_grad=True) * 2
    assert all_reduce(last).loss.tolist() == [2, 2]
