"""A run that release 1.1.2 saved at step 3 goes on exactly."""

import random
import shutil
from pathlib import Path

import numpy as np
import torch
from torch import nn

from utilspace.core import NumbersDict
from utilspace.torch import Checkpoints, PerRank, assert_trees_close, seed_all


def train(folder, stop, seed):
    """No sum is rounded, so every machine and every release of torch gives the same bits."""
    seed_all(seed)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].bias = model[0].bias
    for parameter in model.parameters():
        parameter.data.copy_(torch.randint(9, parameter.shape))
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.5)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4], 0.5)
    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "mean": torch.zeros(2)}
    state |= {"totals": PerRank(NumbersDict()), "generator": torch.Generator().manual_seed(seed)}
    with Checkpoints(folder) as run:
        done, state = run.resume(state)
        for _ in range(done, stop):
            for parameter in model.parameters():
                parameter.grad = torch.randint(9, parameter.shape).float() - random.randrange(9)
            optimizer.step()
            schedule.step()
            state["mean"] += model[0].bias.data + torch.randint(9, (), generator=state["generator"])
            state["totals"].value.update({"draws": int(np.random.randint(9))})
        run.save(stop, state)
    return done, state


def test_it_goes_on_exactly(tmp_path):
    earlier = shutil.copytree(Path(__file__).parent / "fixtures/run-v1", tmp_path / "earlier")
    done, found = train(earlier, 6, seed=1)
    _, expected = train(tmp_path / "unbroken", 6, seed=0)
    assert done == 3
    vars(found["schedule"]).pop("_is_initial")  # the torch that saved it has this, and 2.4 has not
    vars(expected["schedule"]).pop("_is_initial", None)
    assert_trees_close(found, expected, rtol=0, atol=0, check_dtype=True)
