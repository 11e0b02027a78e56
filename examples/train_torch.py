"""Train a classifier of two spirals with PyTorch. Stop or kill it at any time; it resumes exactly.

Usage: python train_torch.py [STEPS], or torchrun --nproc-per-node 2 train_torch.py [STEPS]
"""

import logging
import sys

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import TensorDataset

from utilspace import torch as utils

log = logging.getLogger("train")


def spirals(count: int) -> TensorDataset:
    """Return noisy points on two interleaved spirals, and which one each is on."""
    labels, turn = torch.randint(2, (count,)), 0.5 + 7 * torch.rand(count)
    angle = turn + torch.pi * labels
    points = turn[:, None] / 2 * torch.stack([angle.cos(), angle.sin()], dim=1)
    return TensorDataset(points + 0.1 * torch.randn(count, 2), labels)


def main(steps: int = 500) -> None:
    """Train up to the given step, starting from the newest checkpoint if there is one."""
    utils.setup_logging()
    utils.seed_all(0)
    data, held_out = spirals(2048), spirals(512)
    layers = nn.Linear(2, 64), nn.Tanh(), nn.Dropout(0.05), nn.Linear(64, 64), nn.Tanh()
    model = nn.Sequential(*layers, nn.Linear(64, 2))
    if utils.get_world_size() > 1:
        torch.distributed.init_process_group()
        fully_shard(model)  # this also picks the rank's GPU
    device = utils.get_default_device()
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=0.01)
    utils.seed_all(1 + utils.get_rank())  # each rank has its own dropout

    state = {"model": model, "optimizer": optimizer}
    run = utils.Checkpoints("runs/torch", keep=2, best="loss")
    with run, utils.Preemption() as preemption:
        done, state = run.resume(state)
        log.info("starting after step %d", done)
        batches = utils.step_loader(data, 64, start=done)
        for step, batch in zip(range(done + 1, steps + 1), batches, strict=False):
            points, labels = utils.move_to_device(batch, device)
            loss = nn.functional.cross_entropy(model(points), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            stop = preemption.requested()
            if stop or step % 100 == 0 or step == steps:
                log.info("step %d: loss %.4f", step, loss.item())
                run.save(step, state, metrics={"loss": loss})
            if stop:
                break

    points, labels = utils.move_to_device(held_out.tensors, device)
    accuracy = (model.eval()(points).argmax(dim=1) == labels).float().mean()
    log.info("held-out accuracy: %.3f", accuracy.item())
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
