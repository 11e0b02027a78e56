"""Short loops on real ranks, as torch's distributed libraries have them, resumed bit for bit."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import cloudpickle
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchao.optim
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.nn.functional import all_to_all_single
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.optim.lr_scheduler import MultiStepLR
from torchao import float8, quantization

from utilspace.torch import (
    Checkpoints,
    assert_resumes_exactly,
    assert_trees_close,
    load_tree,
    save_tree,
    seed_all,
    tree_map,
)

# Ranks are forked from a server that has imported these once, and get their work by value.
PRELOADED = ["pytest", "torchao.optim", "torchao.float8", "torch.distributed.pipelining"]
PRELOADED += ["torch.distributed.checkpoint.state_dict", "torch.distributed.optim", "accelerate"]


class ByValue(partial):
    def __reduce__(self):
        cloudpickle.register_pickle_by_value(sys.modules[__name__])
        return cloudpickle.loads, (cloudpickle.dumps(partial(self.func, *self.args)),)


def on_ranks(size, work):
    """Run `work()` on each rank of a new group. A hang ends by SIGALRM."""

    def main(store, rank):
        signal.alarm(200)
        torch.set_num_threads(1)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
        os.environ.update(LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", {"darwin": "lo0"}.get(sys.platform, "lo"))
        dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=size)
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            work()
        except pytest.fail.Exception as error:
            raise AssertionError from error
        dist.barrier()
        os._exit(0)

    multiprocessing.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as store:
        torch.multiprocessing.start_processes(
            ByValue(main, store), (), size, True, False, "forkserver"
        )


def prove(build, steps=4, stops=(1, 3), size=2):
    """`build()` returns the state and a function that makes one step."""

    def train(folder, stop):
        seed_all(len(Checkpoints(folder).steps()))  # so that a resume starts from other weights
        state, step = build()
        seed_all(dist.get_rank())
        with Checkpoints(folder) as run:
            done, _ = run.resume(state)
            for _ in range(done, stop):
                loss = step()
            run.save(stop, state)
        return loss

    on_ranks(size, lambda: assert_resumes_exactly(train, steps, stops=stops))


def mlp(width=6, dtype=None, bias=True):
    first, second = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
    return nn.Sequential(first, nn.Dropout(0.2), second).to(dtype)


def sharded(model, mesh=None):
    mesh = mesh or init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def descend(model, optimizer, width=6, dtype=None):
    optimizer.zero_grad()
    loss = (model(torch.randn(16, width, dtype=dtype)) - 1).float().square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def with_optimizer(model, kind=torch.optim.AdamW, **batch):
    optimizer = kind([each for each in model.parameters() if each.requires_grad])
    return {"model": model, "optimizer": optimizer}, partial(descend, model, optimizer, **batch)


def gathered(tree):
    return tree_map(lambda x: x.full_tensor() if isinstance(x, DTensor) else x, tree)


def same(found, expected):
    assert_trees_close(gathered(found), gathered(expected), rtol=0, atol=0, check_dtype=True)


@pytest.mark.parametrize("kind", ["AdamW", "Muon"])
def test_fsdp2_with_batch_norm(kind):
    def build():
        model = mlp(7, bias=kind != "Muon").append(nn.BatchNorm1d(7, affine=kind != "Muon"))
        return with_optimizer(sharded(model), getattr(torch.optim, kind), width=7)

    prove(build)


def test_ddp_with_batch_norm():
    prove(
        lambda: with_optimizer(nn.parallel.DistributedDataParallel(mlp().append(nn.BatchNorm1d(6))))
    )


def test_accelerate():
    def build():
        import accelerate

        accelerator = accelerate.Accelerator(cpu=True, mixed_precision="bf16")
        state, _ = with_optimizer(mlp())
        schedule = MultiStepLR(state["optimizer"], [3, 5])
        model, optimizer, schedule = accelerator.prepare(*state.values(), schedule)
        assert isinstance(model, nn.parallel.DistributedDataParallel)
        return [model, optimizer, schedule], lambda: (descend(model, optimizer), schedule.step())

    prove(build)


@pytest.mark.parametrize("name", ["AdamW8bit", "AdamW4bit", "AdamWFp8"])
def test_torchaos_optimizers_under_fsdp2(name):
    def build():
        torch.compiler.set_stance("force_eager")  # compiling a step takes a minute
        return with_optimizer(sharded(mlp(128)), getattr(torchao.optim, name), width=128)

    prove(build)


def test_nf4_weights_under_fsdp2():
    class Frozen(nn.Linear):
        def forward(self, x):
            return x @ self.weight.to(x.dtype).T

    def build():
        model = mlp(64, torch.bfloat16).insert(0, Frozen(64, 64, False, dtype=torch.bfloat16))
        model[0].weight = nn.Parameter(quantization.to_nf4(model[0].weight.data, 16, 16), False)
        return with_optimizer(sharded(model), width=64, dtype=torch.bfloat16)

    prove(build)


def test_training_in_float8_under_fsdp2():
    def build():
        config = float8.Float8LinearConfig(emulate=True, enable_fsdp_float8_all_gather=True)
        model = sharded(float8.convert_to_float8_training(mlp(32), config=config))
        return with_optimizer(model, width=32)

    prove(build)


def test_zero_without_a_mark():
    zero = partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW, lr=0.01)

    def build():
        state, step = with_optimizer(nn.parallel.DistributedDataParallel(mlp()), zero)
        state["schedule"] = MultiStepLR(state["optimizer"], [1, 2])
        return state, lambda: (step(), state["schedule"].step())

    prove(build)


def fsdp1_run(form, has_mesh=False, **options):
    model = fsdp.FullyShardedDataParallel(
        mlp(7).append(nn.BatchNorm1d(7)),
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Linear]),
        device_id=torch.device("cpu"),
        device_mesh=init_device_mesh("cpu", (dist.get_world_size(),)) if has_mesh else None,
        **options,
    )
    model.set_state_dict_type(model, fsdp.StateDictType[f"{form}_STATE_DICT"])
    return with_optimizer(model, width=7)


@pytest.mark.parametrize("original_parameters", [False, True])
@pytest.mark.parametrize("form", ["FULL", "SHARDED"])
def test_fsdp1(form, original_parameters):
    prove(partial(fsdp1_run, form, form == "SHARDED", use_orig_params=original_parameters))


def test_what_fsdp1_cannot_resume_is_refused(tmp_path):
    def save():
        for form in "SHARDED", "LOCAL":
            with pytest.raises(TypeError, match=r"cannot save model.* found ShardedTensor"):
                Checkpoints(tmp_path).save(1, fsdp1_run(form)[0])
        state, step = fsdp1_run("FULL")
        step()
        with Checkpoints(tmp_path) as run:
            run.save(1, state)

    def resume():
        with pytest.raises(ValueError, match=r"optimizer.* differs by rank, as saved by 2"):
            Checkpoints(tmp_path).resume(fsdp1_run("FULL")[0])

    on_ranks(2, save)
    on_ranks(3, resume)


class Experts(nn.Module):
    """Each rank has an expert of its own, under one name, as DeepSpeed and Megatron keep them."""

    def __init__(self):
        super().__init__()
        self.shared = sharded(mlp())
        torch.rand(dist.get_rank())
        self.expert = nn.Linear(6, 6)

    def forward(self, x):
        x = self.expert(all_to_all_single(torch.empty_like(x), self.shared(x)))
        return all_to_all_single(torch.empty_like(x), x)


def test_local_experts(tmp_path):
    def build():
        return with_optimizer(Experts())

    prove(build)

    def save():
        state, step = build()
        step()
        with Checkpoints(tmp_path) as run:
            run.save(1, state)

    def resume():
        state, _ = build()
        before = tree_map(torch.clone, state["model"].state_dict())
        with pytest.raises(ValueError, match=r"expert\.weight.* differs by rank, as saved by 2"):
            Checkpoints(tmp_path).resume(state)
        same(state["model"].state_dict(), before)

    on_ranks(2, save)
    on_ranks(3, resume)


class Stage(nn.ModuleDict):
    def forward(self, x):
        for layer in self.values():
            x = layer(x).tanh()
        return x


def pipeline(cuts, seed=0):
    """Four layers in stages, each sharded over its ranks. Returns the state and a step."""
    stages = len(cuts) - 1
    shape, names = (stages, dist.get_world_size() // stages), ("stage", "data")
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    at = mesh["stage"].get_local_rank()
    torch.manual_seed(seed)
    layers = [(f"layer{number}", nn.Linear(6, 6)) for number in range(4)]
    model = sharded(Stage(layers[cuts[at] : cuts[at + 1]]), mesh["data"])
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    stage = pipelining.PipelineStage(model, at, stages, "cpu", group=mesh["stage"].get_group())
    schedule = pipelining.ScheduleGPipe(stage, 2, nn.MSELoss())
    state = {"model": model, "optimizer": optimizer, "schedule": MultiStepLR(optimizer, [1, 3])}

    def step():
        batch = torch.full((4, 6), float(state["schedule"].last_epoch)).cumsum(1).sin()
        optimizer.zero_grad()
        schedule.step(*[batch] * (at == 0), target=torch.ones(4, 6))
        optimizer.step()
        state["schedule"].step()

    return state, step


def test_pipeline_stages_over_fsdp2():
    prove(lambda: pipeline([0, 2, 4], torch.initial_seed()), 3, stops=[2], size=4)


@pytest.mark.parametrize("wrapping", ["none", "torchtitan"])
def test_a_pipeline_goes_on_with_other_stages_or_ranks_and_is_exported(tmp_path, wrapping):
    """All ranks of a stage get one batch, so that their number does not change the sums."""

    def by_name(state):
        moments = state["optimizer"].state
        return {name: [x, moments[x]] for name, x in state["model"].named_parameters()}

    def tree_of(state):
        return state | WRAPPINGS[wrapping](state["model"], state["optimizer"])

    def first():
        state, step = pipeline([0, 2, 4])
        for stop in 2, 4:
            step(), step()
            with Checkpoints(tmp_path / "run" if stop == 2 else tmp_path / "end") as run:
                run.save(stop, tree_of(state))
            save_tree(tmp_path / f"{stop}-{dist.get_rank()}.npz", gathered(by_name(state)))
        go_on([0, 1, 4])

    def go_on(cuts):
        def expected(step):
            whole = load_tree(tmp_path / f"{step}-0.npz") | load_tree(tmp_path / f"{step}-2.npz")
            return {name: whole[name] for name in by_name(state)}

        state, step = pipeline(cuts, seed=1)
        warnings.filterwarnings("ignore", "the random states")
        assert Checkpoints(tmp_path / "run").resume(tree_of(state))[0] == 2
        same(by_name(state), expected(2))
        step(), step()
        same(by_name(state), expected(4))

    on_ranks(4, first)
    on_ranks(3, partial(go_on, [0, 1, 3, 4]))
    on_ranks(2, partial(go_on, [0, 4]))
    command = "-m", "utilspace.core", "convert", tmp_path / "end", f"{tmp_path}/export/"
    subprocess.run([sys.executable, *command, "--select", "model"], check=True)
    whole = Stage({f"layer{number}": nn.Linear(6, 6) for number in range(4)})
    whole.load_state_dict(safetensors.torch.load_file(tmp_path / "export/model.safetensors"))
    same(whole.state_dict(), Checkpoints(tmp_path / "end").load(select="model"))


class Application:
    """The wrapper of DCP's tutorial."""

    def __init__(self, model, optimizer, **options):
        self.parts, self.options = (model, optimizer), states.StateDictOptions(**options)

    def state_dict(self):
        both = states.get_state_dict(*self.parts, options=self.options)
        return dict(zip(["model", "optimizer"], both, strict=True))

    def load_state_dict(self, state):
        given = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        states.set_state_dict(*self.parts, **given, options=self.options)


class ModelParts:
    """As torchtitan has it: one state for a list of models, which is loaded leniently."""

    def __init__(self, models):
        self.models = models

    def state_dict(self):
        return {k: v for m in self.models for k, v in states.get_model_state_dict(m).items()}

    def load_state_dict(self, state):
        for model in self.models:
            states.set_model_state_dict(model, state, options=states.StateDictOptions(strict=False))


class Optimizers(torch.optim.Optimizer):
    """As torchtitan has it: an optimizer that holds others, and flattens their states."""

    def __init__(self, models, optimizers):
        self.pairs = list(zip(models, optimizers, strict=True))
        self.options = states.StateDictOptions(flatten_optimizer_state_dict=True)
        super().__init__([each for model in models for each in model.parameters()], {})

    def state_dict(self):
        each = (states.get_optimizer_state_dict(*pair, options=self.options) for pair in self.pairs)
        return {key: value for state in each for key, value in state.items()}

    def load_state_dict(self, state):
        for pair in self.pairs:
            states.set_optimizer_state_dict(*pair, state, options=self.options)


def as_torchtitan(model, optimizer):
    return {"model": ModelParts([model]), "optimizer": Optimizers([model], [optimizer])}


WRAPPINGS = {
    "none": lambda model, optimizer: {"model": model, "optimizer": optimizer},
    "tutorial": lambda *parts: {"app": Application(*parts)},
    "gathered": lambda *parts: {"app": Application(*parts, full_state_dict=True)},
    "torchtitan": as_torchtitan,
}


class Net(nn.Module):
    def __init__(self, order):
        super().__init__()
        for name in order:  # of one shape, so that only their names tell them apart
            self.add_module(name, nn.Linear(6, 6))

    def forward(self, x):
        return self.c(self.b(self.a(x).tanh()).tanh())


def wrapped_run(wrapping, order="abc"):
    model = sharded(Net(order))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    schedule = MultiStepLR(optimizer, [2, 4, 4])

    def step():
        loss = descend(model, optimizer)
        schedule.step()
        return loss

    return WRAPPINGS[wrapping](model, optimizer) | {"schedule": schedule}, step


@pytest.mark.parametrize("wrapping", ["tutorial", "gathered", "torchtitan"])
def test_wrappers_around_dcps_state_dicts(wrapping):
    prove(partial(wrapped_run, wrapping), 5)


@pytest.mark.parametrize("theirs", ["tutorial", "torchtitan"])
@pytest.mark.parametrize("keeps_wrappers", [False, True])
def test_an_fsdp2_run_that_dcp_saved_goes_on_exactly(tmp_path, theirs, keeps_wrappers):
    def advance(step, steps):
        return [(seed_all(10 * number + dist.get_rank()), step()) for number in steps]

    def work():
        seed_all(0)
        state, step = wrapped_run(theirs)
        advance(step, range(3))
        dcp.save(state, checkpoint_id=tmp_path / "dcp/step-3")
        expected = advance(step, range(3, 7))

        state, step = wrapped_run(theirs if keeps_wrappers else "none", "cab")
        rename = None if keeps_wrappers else lambda path: path.removeprefix("app.")
        run = Checkpoints(tmp_path / "ours")
        done, _ = run.resume(state, start_from=tmp_path / "dcp", rename=rename)
        assert done == 3
        same(advance(step, range(done, 7)), expected)

    on_ranks(2, work)
