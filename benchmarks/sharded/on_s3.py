"""One rank of Checkpoints in a bucket, beside DCP with s3torchconnector."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from s3torchconnector import S3ClientConfig
from s3torchconnector._s3client import S3Client
from s3torchconnector.dcp import S3StorageReader, S3StorageWriter
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from utilspace.torch import Checkpoints

from . import TENSORS, Samples, check

SHAPE = 512, 320  # 197 MB of float32 in all
State = dict[str, Any]


def _state(mesh: DeviceMesh, axis: int, whole: torch.Tensor) -> State:
    """Return a module and two moments for each weight, as under FSDP2 with Adam."""
    part = whole.chunk(mesh.size(), axis)[mesh.get_rank()].contiguous()
    tensors = [DTensor.from_local(part * (i + 1), mesh, [Shard(axis)]) for i in range(TENSORS)]
    named = [(f"t{i}", tensor) for i, tensor in enumerate(tensors)]
    weights, moments = dict(named[: TENSORS // 3]), dict(named[TENSORS // 3 :])
    return {"model": torch.nn.ParameterDict(weights), "moments": moments}


def _equal(first: State, second: State) -> bool:
    pairs = ((x, second[part][name]) for part in first for name, x in first[part].items())
    return all(torch.equal(a.detach().to_local(), b.detach().to_local()) for a, b in pairs)


def main(folder: Path, address: str, rank: int, size: int, turns: int) -> None:
    """Let the two take turns. Ours keeps one writer, as a run does, and loads with a new object."""
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    samples = Samples(dist.barrier, lambda: (folder.parent / "requests").stat().st_size)
    mesh, region = init_device_mesh("cpu", (size,)), os.environ["AWS_REGION"]
    whole = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    states = [_state(mesh, axis, whole) for axis in (0, 1)]
    config = S3ClientConfig(force_path_style=True)
    client = S3Client(region, endpoint=os.environ["AWS_ENDPOINT_URL"], s3client_config=config)

    def connector(kind: Any, step: int) -> Any:
        storage = kind(region, f"s3://bench/dcp/{step}")
        check(isinstance(storage.fs._client, S3Client), "s3torchconnector, which has changed,")
        storage.fs._client = client  # before it connects; neither class takes an endpoint
        return storage

    with Checkpoints("s3://bench/ours", background=False) as run:
        for step in range(turns + 1):  # the first connects, and is not the best
            with samples.timing("save"):
                run.save(step, states[0])
            with samples.timing("DCP save"):
                dcp.save(states[0], storage_writer=connector(S3StorageWriter, step))
            for axis, verb in enumerate(["load", "reshard"]):
                like = _state(mesh, axis, 0 * whole)
                with samples.timing(verb), Checkpoints("s3://bench/ours") as reader:
                    _, like = reader.resume(like)
                check(_equal(states[axis], like), "Checkpoints")
                like = _state(mesh, axis, 0 * whole)
                with samples.timing(f"DCP {verb}"):
                    dcp.load(like, storage_reader=connector(S3StorageReader, step))
                check(_equal(states[axis], like), "DCP")
    samples.print()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
