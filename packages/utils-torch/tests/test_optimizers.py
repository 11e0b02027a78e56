"""What a restored optimizer needs besides its values: their layout in memory, and their dtypes."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn, optim

from utilspace import core
from utilspace.torch import Checkpoints, assert_trees_close, load_tree, save_tree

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


def resume(folder, tree, like, **options):
    with Checkpoints(folder) as run:
        run.save(1, tree)
        return run.resume(like, **options)[1]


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
    with pytest.raises(ValueError, match="is float32 in the file, but bfloat16 in `like`; cast="):
        resume(tmp_path, saved, make(torch.bfloat16))
    _, optimizer = resume(tmp_path, saved, make(torch.bfloat16), cast=True)
    assert {state["exp_avg"].dtype for state in optimizer.state.values()} == {torch.bfloat16}


def test_an_optimizer_that_the_collector_does_not_list(tmp_path):
    def restore(*arguments):
        gc.freeze()
        try:
            resume(*arguments)
        finally:
            gc.unfreeze()

    check_goes_on_exactly(tmp_path, lambda: nn.Linear(2, 2).double(), optim.NAdam, Trainer, restore)


def test_an_owner_that_copies_the_state(tmp_path):
    class Copying(Trainer):
        def state_dict(self):
            return copy.deepcopy(super().state_dict())

    check_goes_on_exactly(tmp_path, unordered_model, FUSED["AdamW"], Copying)


@pytest.mark.parametrize("save", [save_tree, lambda path, tree: torch.save(tree, path)])
def test_state_dicts_that_the_caller_passes_on(tmp_path, save):
    def restore(folder, tree, like):
        save(folder / "a", [part.state_dict() for part in tree])
        states = load_tree(folder / "a")
        assert all(weight.is_contiguous() for weight in states[0].values())
        for part, state in zip(like, states, strict=True):
            part.load_state_dict(state)

    check_goes_on_exactly(tmp_path, unordered_model, FUSED["AdamW"], OWNERS["bare"], restore)


def test_states_that_are_laid_out_unlike_their_parameters(tmp_path):
    class Flat(optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                state = self.state[parameter]
                state.setdefault("exp_avg", torch.zeros(parameter.shape)).view(-1).add_(1)
                state.setdefault("basis", torch.ones(3, 4).T).T.view(-1).add_(1)

    check_goes_on_exactly(tmp_path, unordered_model, lambda p: Flat(p, {}), OWNERS["bare"])


@pytest.mark.parametrize("owner", OWNERS)
def test_a_fused_optimizer_may_change_its_memory_format(tmp_path, owner):
    def make(memory_format):
        model = nn.Conv2d(4, 6, 3).to(memory_format=memory_format)
        return model, FUSED["AdamW"](model.parameters())

    def restore(saved, like):
        resume(tmp_path, [saved[0], OWNERS[owner](saved[1])], [like[0], OWNERS[owner](like[1])])

    first, last = torch.contiguous_format, torch.channels_last
    runs = make(first), make(last), make(first)
    train(*runs[0], range(3))
    restore(runs[0], runs[1])
    with pytest.raises(ValueError, match="convert the model before loading"):
        restore(runs[1], runs[2])
    for run in runs[:2]:
        train(*run, range(3, 6))
        assert_trees_close(run, runs[0])


def test_an_owner_may_skip_what_does_not_fit_but_not_in_a_resume(tmp_path):
    class Lenient(Trainer):
        def load_state_dict(self, state):
            self.given = state

    model = nn.Linear(2, 2)
    saved = Lenient(optim.NAdam(model.parameters()))
    train(model, saved.optimizer, [0])
    with pytest.raises(ValueError, match=r"groups of \[2\] parameters in the file, but of \[1\]"):
        resume(tmp_path, saved, Lenient(optim.NAdam([model.weight])))
    for load, parameters in (reload, [model.weight]), (resume, model.parameters()):
        like = load(tmp_path, saved, Lenient(optim.NAdam(parameters)))
        assert_trees_close(like.given, saved.state_dict())
        assert not like.optimizer.state


def test_an_owner_may_add_a_group_as_it_loads(tmp_path):
    class Unfreezing(Trainer):
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.optimizer.add_param_group({"params": [torch.zeros(1)]})

    saved, like = (Unfreezing(optim.NAdam([torch.zeros(2)])) for _ in range(2))
    assert len(resume(tmp_path, saved, like).optimizer.param_groups) == 2


def test_plain_tensors_get_their_layout_only_in_a_resume(tmp_path, device):
    like = torch.arange(24.0, device=device).reshape(1, 2, 3, 4)
    saved = like.to(memory_format=torch.channels_last)
    resumed = resume(tmp_path, saved, like)
    assert resumed.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(resumed, saved)
    assert Checkpoints(tmp_path).load(like=saved).is_contiguous()
    assert reload(tmp_path, saved, saved).is_contiguous()


def test_a_proxy_of_an_optimizer_is_checked_as_one(tmp_path):
    saved, other = optim.AdamW([torch.zeros(2)]), optim.AdamW([torch.zeros(2), torch.zeros(2)])
    with pytest.raises(ValueError, match=r"has groups of \[1\] parameters in the file"):
        resume(tmp_path, saved, weakref.proxy(other))


def test_an_owner_may_hold_a_dead_proxy(tmp_path):
    def owner(optimizer):
        trainer = Trainer(optimizer)
        trainer.parent = weakref.proxy(Trainer(None))
        return trainer

    check_goes_on_exactly(tmp_path, unordered_model, FUSED["AdamW"], owner)


def test_the_groups_that_a_program_holds_stay_the_optimizers(tmp_path):
    model = nn.Linear(2, 2)
    groups = [{"params": [model.weight]}, {"params": [model.bias]}]
    saved = optim.SGD([dict(group) for group in groups], lr=0.5)
    optimizer = resume(tmp_path, saved, optim.SGD(groups, lr=0.1))
    assert all(a is b for a, b in zip(optimizer.param_groups, groups, strict=True))
    assert [group["lr"] for group in groups] == [0.5, 0.5]


def test_another_of_torchs_classes_is_refused_before_anything_changes(tmp_path):
    def make(kind, schedule):
        model = nn.Linear(2, 2)
        optimizer = kind(model.parameters())
        return [model, optimizer, schedule(optimizer)]

    def phases(count):
        return lambda optimizer: optim.lr_scheduler.SequentialLR(
            optimizer, [constant(optimizer) for _ in range(count)], list(range(1, count))
        )

    constant, linear = optim.lr_scheduler.ConstantLR, optim.lr_scheduler.LinearLR
    for saved, like, error, message in [
        (make(optim.Adam, linear), make(optim.RAdam, linear), ValueError, "is Adam in the file"),
        (make(optim.Adam, linear), make(optim.Adam, constant), ValueError, "is LinearLR in the"),
        (make(optim.Adam, phases(3)), make(optim.Adam, phases(2)), IndexError, r"\[2\] failed"),
    ]:
        before = like[0].weight.clone()
        with pytest.raises(error, match=message):
            resume(tmp_path, saved, like)
        assert torch.equal(like[0].weight, before)
