"""Short loops as the users of torch and its libraries write them. Each must resume bit for bit."""

import inspect
import itertools
import multiprocessing
import random
from functools import partial

import accelerate
import madgrad
import numpy as np
import peft
import pytest
import torch
import torchao.optim
import transformers
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torchao import float8, quantization
from torchdata.stateful_dataloader import StatefulDataLoader

from utilspace.torch import Checkpoints, assert_resumes_exactly, seed_all, step_loader

pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{kind}Warning")
    for kind in ("User", "Future", "Deprecation")
]


def prove(build, steps=5, stops=(1, 3)):
    """`build()` returns the state, and a function that makes one step and gives its loss."""

    def train(folder, stop):
        seed_all(len(Checkpoints(folder).steps()))  # so that a resume starts from other weights
        state, step = build()
        state["losses"] = []
        with Checkpoints(folder) as run:
            done, _ = run.resume(state)
            for _ in range(done, stop):
                state["losses"].append(step().item())
            run.save(stop, state)
        assert np.isfinite(state["losses"]).all()

    assert_resumes_exactly(train, steps, stops=stops)


def mlp(width=8, dtype=None, bias=True):
    first, second = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
    return nn.Sequential(first, nn.Dropout(0.2), second).to(dtype)


def descend(model, optimizer, batch=None):
    """Make one step, with a closure for the sake of LBFGS."""
    weight = next(each for each in model.parameters() if each.requires_grad)
    batch = torch.randn(16, weight.shape[-1], dtype=weight.dtype) if batch is None else batch

    def closure():
        optimizer.zero_grad()
        loss = (model(batch) - 1).float().square().mean()
        loss.backward()
        return loss

    return optimizer.step(closure)


def classes_in(module, base):
    found = inspect.getmembers(module, lambda x: inspect.isclass(x) and issubclass(x, base))
    return [name for name, kind in found if kind is not base and not name.startswith("_")]


OPTIMIZERS = [(name, {}) for name in classes_in(torch.optim, torch.optim.Optimizer)]
OPTIMIZERS += [
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("AdamW", {"amsgrad": True, "fused": True}),
    ("Adam", {"foreach": True}),
    ("Adagrad", {"fused": True}),
    ("RMSprop", {"momentum": 0.9, "centered": True}),
    ("LBFGS", {"history_size": 2, "line_search_fn": "strong_wolfe"}),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_every_optimizer(name, options, dtype):
    def build():
        is_sparse = name == "SparseAdam"
        model = nn.Embedding(9, 4, sparse=True) if is_sparse else mlp(bias=name != "Muon")
        more = {"max_iter": 3} if name == "LBFGS" else {}
        optimizer = getattr(torch.optim, name)(model.to(dtype).parameters(), 0.01, **options | more)

        def step():
            return descend(model, optimizer, torch.randint(9, (16,)) if is_sparse else None)

        return {"model": model, "optimizer": optimizer}, step

    prove(build)


@pytest.mark.parametrize("kind", [partial(torch.optim.SGD, momentum=0.9), torch.optim.Adagrad])
def test_sparse_gradients(kind):
    def build():
        model = nn.Embedding(9, 4, sparse=True)
        optimizer = kind(model.parameters(), 0.01)
        state = {"model": model, "optimizer": optimizer}
        return state, lambda: descend(model, optimizer, torch.randint(9, (16,)))

    prove(build)


class Decay:
    """A schedule with a state of its own, which `LambdaLR` saves."""

    calls = 0

    def __call__(self, step):
        self.calls += 1
        return 0.9**self.calls


def two_schedulers(optimizer):
    return [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [1, 2, 2, 4])]


SCHEDULERS = {
    "ChainedScheduler": lambda kind, optimizer: kind(two_schedulers(optimizer)),
    "SequentialLR": lambda kind, optimizer: kind(optimizer, two_schedulers(optimizer), [2]),
    "ConstantLR": {"total_iters": 2},
    "CosineAnnealingLR": {"T_max": 3},
    "CosineAnnealingWarmRestarts": {"T_0": 1, "T_mult": 2},
    "CyclicLR": {"base_lr": 0.001, "max_lr": 0.1, "step_size_up": 1, "mode": "triangular2"},
    "ExponentialLR": {"gamma": 0.9},
    "LambdaLR": lambda kind, optimizer: kind(optimizer, Decay()),
    "MultiStepLR": {"milestones": [2, 4, 4]},
    "MultiplicativeLR": {"lr_lambda": lambda step: 0.9},
    "OneCycleLR": {"max_lr": 0.1, "total_steps": 9},
    "ReduceLROnPlateau": {"patience": 1, "threshold": 0.5},
    "StepLR": {"step_size": 2},
    "SWALR": {"swa_lr": 0.1, "anneal_epochs": 4},
}


@pytest.mark.parametrize("rate", [float, torch.tensor], ids=["float", "tensor"])
@pytest.mark.parametrize("name", [*classes_in(lr_scheduler, lr_scheduler.LRScheduler), "SWALR"])
def test_every_scheduler(name, rate):
    def build():
        model = mlp()
        optimizer = torch.optim.AdamW(model.parameters(), rate(0.01))
        kind = getattr(swa_utils if name == "SWALR" else lr_scheduler, name)
        options = SCHEDULERS.get(name, {})
        schedule = options(kind, optimizer) if callable(options) else kind(optimizer, **options)

        def step():
            loss = descend(model, optimizer).detach()
            schedule.step(*[loss] * (name == "ReduceLROnPlateau"))
            return loss

        return {"schedule": schedule, "optimizer": optimizer, "model": model}, step

    prove(build)


@pytest.mark.parametrize("kind", [madgrad.MADGRAD, madgrad.MirrorMADGRAD])
def test_madgrad_keeps_a_state_of_no_parameter(kind):
    def build():
        model = mlp()
        optimizer = kind(model.parameters())
        return {"model": model, "optimizer": optimizer}, partial(descend, model, optimizer)

    prove(build)


def test_a_scaler_an_average_and_layers_with_hidden_weights():
    def build():
        model = nn.Sequential(
            nn.Linear(8, 8),
            nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
            nn.utils.parametrizations.orthogonal(nn.Linear(8, 8)),
            nn.utils.weight_norm(nn.Linear(8, 8)),
            nn.BatchNorm1d(8),
        )
        optimizer = torch.optim.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        average = swa_utils.AveragedModel(model[0])

        def step():
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(16, 8)).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            average.update_parameters(model[0])
            return loss

        return {"model": model, "optimizer": optimizer, "scaler": scaler, "mean": average}, step

    prove(build)


def language_model():
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("relative_step", [False, True])
@pytest.mark.parametrize("lora", [False, True])
def test_transformers_with_peft_and_adafactor_in_bfloat16(lora, relative_step):
    def build():
        model = language_model().to(torch.bfloat16)
        if lora:
            config = peft.LoraConfig(r=2, lora_dropout=0.1, modules_to_save=["ln_f"])
            model = peft.get_peft_model(model, config, autocast_adapter_dtype=relative_step)
        optimizer = transformers.Adafactor(
            model.parameters(),
            None if relative_step else 0.01,
            beta1=0.9,
            relative_step=relative_step,
        )
        state = {"model": model, "optimizer": optimizer}
        if not relative_step:
            state["schedule"] = transformers.get_linear_schedule_with_warmup(optimizer, 2, 9)

        def step():
            tokens = torch.randint(32, (2, 8))
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if not relative_step:
                state["schedule"].step()
            return loss

        return state, step

    prove(build)


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_accelerate(precision):
    def build():
        accelerate.state.AcceleratorState._reset_state(True)
        accelerator = accelerate.Accelerator(
            cpu=True,
            mixed_precision=precision,
            gradient_accumulation_steps=2,
            dataloader_config=accelerate.DataLoaderConfiguration(use_stateful_dataloader=True),
        )
        model = language_model()
        optimizer = torch.optim.AdamW(model.parameters())
        schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 2, 9)
        loader = torch.utils.data.DataLoader(torch.arange(96).view(12, 8) % 31, 2)
        prepared = model, optimizer, schedule, loader = accelerator.prepare(
            model, optimizer, schedule, loader
        )
        batches = (batch for _ in itertools.count() for batch in loader)

        def step():
            for tokens in itertools.islice(batches, 2):
                with accelerator.accumulate(model):
                    loss = model(tokens, labels=tokens).loss
                    accelerator.backward(loss)
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
            return loss

        return {"prepared": prepared}, step

    prove(build, stops=[1, 2, 3, 4])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["Adam8bit", "AdamW8bit", "AdamW4bit", "AdamWFp8", "_AdamW"])
def test_torchaos_optimizers(name, dtype):
    def build():
        model = mlp(64, dtype)  # smaller layers keep ordinary moments
        options = {"bf16_stochastic_round": True}
        optimizer = getattr(torchao.optim, name)(model.parameters(), **options)
        schedule = lr_scheduler.StepLR(optimizer, 2)

        def step():
            loss = descend(model, optimizer)
            schedule.step()
            return loss

        return {"model": model, "optimizer": optimizer, "schedule": schedule}, step

    with torch.compiler.set_stance("force_eager"):  # compiling a step takes a minute
        prove(build)


def to_nf4(layer):
    layer.weight = nn.Parameter(quantization.to_nf4(layer.weight.detach(), 16, 16), False)
    layer.forward = lambda x: x @ layer.weight.to(x.dtype).T


WEIGHTS = {
    "nf4": to_nf4,
    "float8": partial(quantization.quantize_, config=quantization.Float8WeightOnlyConfig()),
    "int8": partial(quantization.quantize_, config=quantization.Int8WeightOnlyConfig()),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_quantized_weights_beside_trained_ones(name):
    def build():
        model = mlp(64, torch.bfloat16, bias=False)
        WEIGHTS[name](model[0])
        optimizer = torch.optim.AdamW(model[2].parameters())
        return {"model": model, "optimizer": optimizer}, partial(descend, model, optimizer)

    prove(build)


def test_training_in_float8():
    def build():
        config = float8.Float8LinearConfig(emulate=True, enable_fsdp_float8_all_gather=True)
        model = float8.convert_to_float8_training(mlp(16), config=config)
        optimizer = torch.optim.AdamW(model.parameters())
        return {"model": model, "optimizer": optimizer}, partial(descend, model, optimizer)

    prove(build)


class Augmented(torch.utils.data.Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.full((8,), index / 6) + self.noise * (torch.rand(8) + random.random())


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_loader_within_and_between_epochs(workers, shuffle):
    def build():
        model = mlp()
        optimizer = torch.optim.AdamW(model.parameters())
        # The loader's own state leaves out the generators of its workers.
        data = Augmented(noise=0 if workers else 1)
        loader = StatefulDataLoader(data, 2, shuffle, num_workers=workers)
        batches = (batch for _ in itertools.count() for batch in loader)
        state = {"model": model, "optimizer": optimizer, "loader": loader}
        return state, lambda: descend(model, optimizer, next(batches))

    prove(build, 7, stops=[1, 3, 4])
    for worker in multiprocessing.active_children():  # the collector would wait 5 s for each
        worker.terminate()


@pytest.mark.parametrize("workers", [0, 2])
def test_step_loader_with_random_augmentation(workers):
    def train(folder, stop):
        seed_all(0)
        model = mlp()
        optimizer = torch.optim.AdamW(model.parameters())
        with Checkpoints(folder) as run:
            done, _ = run.resume([model, optimizer])
            batches = step_loader(Augmented(noise=1), 2, start=done, num_workers=workers)
            for batch in itertools.islice(batches, stop - done):
                descend(model, optimizer, batch)
            run.save(stop, [model, optimizer])

    assert_resumes_exactly(train, 5, stops=[1, 3])
