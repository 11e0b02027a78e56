"""What a restored optimizer needs besides its values: their layout in memory, and their dtypes."""

import gc

import pytest
import torch
from torch import nn, optim

from utilspace import core
from utilspace.torch import Checkpoints, assert_trees_close, load_tree, save_tree

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu("torch"))]
FUSED = {
    "AdamW": lambda parameters: optim.AdamW(parameters, 0.01, fused=True),
    "SGD": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, fused=True),
}


class Trainer:
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def state_dict(self):
        return {"optimizers": [self.optimizer.state_dict()]}

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state["optimizers"][0])


def in_a_closure(optimizer):
    class Hidden:
        def state_dict(self):
            return {**optimizer.state_dict(), "epoch": 3}

        def load_state_dict(self, state):
            assert state.pop("epoch") == 3
            optimizer.load_state_dict(state)

    return Hidden()


OWNERS = {"bare": lambda optimizer: optimizer, "attribute": Trainer, "closure": in_a_closure}


def unordered_model(device="cpu"):
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.Flatten(), nn.Linear(54, 5, bias=False))
    model[2].weight = nn.Parameter(torch.randn(54, 5).T / 10)
    return model.to(device, memory_format=torch.channels_last)


def train(model, optimizer, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        optimizer.zero_grad()
        for parameter in model.parameters():
            gradient = torch.randn(parameter.shape, generator=generator)
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        optimizer.step()


def resume(folder, tree, like):
    with Checkpoints(folder) as run:
        run.save(1, tree)
        return run.resume(like)[1]


def reload(folder, tree, like, load=load_tree):
    save_tree(folder / "a.npz", tree)
    return load(folder / "a.npz", like=like)


def reload_in_core(folder, tree, like):
    return reload(folder, tree, like, core.load_tree)


def check_goes_on_exactly(folder, make_model, make_optimizer, owner, restore=resume):
    first, second = make_model(), make_model()
    optimizers = make_optimizer(first.parameters()), make_optimizer(second.parameters())
    train(first, optimizers[0], range(5))
    restore(folder, [first, owner(optimizers[0])], [second, owner(optimizers[1])])
    train(first, optimizers[0], range(5, 10))
    train(second, optimizers[1], range(5, 10))
    found, expected = [second, optimizers[1]], [first, optimizers[0]]
    assert_trees_close(found, expected, rtol=0, atol=0, check_dtype=True)


@pytest.mark.parametrize("restore", [resume, reload, reload_in_core])
@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("device", DEVICES)
def test_fused_moments_follow_their_parameters(tmp_path, device, name, owner, restore):
    check_goes_on_exactly(
        tmp_path, lambda: unordered_model(device), FUSED[name], OWNERS[owner], restore
    )


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", [optim.NAdam, optim.ASGD])
def test_scalars_keep_their_dtype(tmp_path, kind, dtype, owner):
    def make_model():
        return nn.ParameterList([torch.randn(3, 2), torch.randn(())]).to(dtype)

    check_goes_on_exactly(tmp_path, make_model, kind, OWNERS[owner])


def test_moments_still_follow_a_change_of_precision(tmp_path):
    def make(dtype):
        model = nn.ParameterList([torch.randn(2), torch.randn(())]).to(dtype)
        return model, optim.AdamW(model.parameters())

    saved = make(torch.float32)
    train(*saved, [0])
    _, optimizer = resume(tmp_path, saved, make(torch.bfloat16))
    assert {state["exp_avg"].dtype for state in optimizer.state.values()} == {torch.bfloat16}


def test_an_optimizer_that_the_collector_does_not_list(tmp_path):
    def restore(*arguments):
        gc.freeze()
        try:
            resume(*arguments)
        finally:
            gc.unfreeze()

    check_goes_on_exactly(tmp_path, unordered_model, FUSED["AdamW"], Trainer, restore)


def test_each_optimizer_of_an_owner_gets_its_own_layout(tmp_path):
    class Both(Trainer):
        def state_dict(self):
            return [optimizer.state_dict() for optimizer in reversed(self.optimizer)]

        def load_state_dict(self, states):
            for optimizer, state in zip(reversed(self.optimizer), states, strict=True):
                optimizer.load_state_dict(state)

    def make():
        models = [nn.ParameterList([x]) for x in (torch.ones(3, 3), torch.ones(3, 3).T)]
        return models, Both([optim.AdamW(model.parameters()) for model in models])

    models, both = make()
    for pair in zip(models, both.optimizer, strict=True):
        train(*pair, [0])
    _, restored = resume(tmp_path, (models, both), make())
    states = [state for optimizer in restored.optimizer for state in optimizer.state.values()]
    assert [state["exp_avg"].stride() for state in states] == [(3, 1), (1, 3)]


def test_an_owner_may_still_refuse_or_skip_what_does_not_fit(tmp_path):
    class Lenient(Trainer):
        def load_state_dict(self, state):
            self.given = state

    model = nn.Linear(2, 2)
    saved = Lenient(optim.NAdam(model.parameters()))
    train(model, saved.optimizer, [0])
    for parameters in [model.weight], model.parameters():
        like = resume(tmp_path, saved, Lenient(optim.NAdam(parameters)))
        assert_trees_close(like.given, saved.state_dict())
        assert not like.optimizer.state


def test_an_owner_may_add_a_group_as_it_loads(tmp_path):
    class Unfreezing(Trainer):
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.optimizer.add_param_group({"params": [torch.zeros(1)]})

    saved, like = (Unfreezing(optim.NAdam([torch.zeros(2)])) for _ in range(2))
    assert len(resume(tmp_path, saved, like).optimizer.param_groups) == 2


def test_plain_tensors_take_their_layout_only_in_a_resume(tmp_path):
    values = torch.arange(24.0).reshape(1, 2, 3, 4)
    like = torch.zeros_like(values, memory_format=torch.channels_last)
    for template in like, like.to("meta"), like.clone().requires_grad_():
        resumed = resume(tmp_path, values, template)
        assert (resumed.stride(), resumed.requires_grad) == (like.stride(), False)
        assert torch.equal(resumed, values)
    assert Checkpoints(tmp_path).load(like=like).is_contiguous()
    assert reload(tmp_path, values, like).is_contiguous()
