"""A resume gives modules and optimizers back as they were, or refuses before it changes them."""

import copy
from functools import partial
from itertools import product

import pytest
import torch
from torch import nn, optim

from utilspace.torch import (
    Checkpoints,
    assert_resumes_exactly,
    assert_trees_close,
    load_tree,
    save_tree,
    seed_all,
)

same = partial(assert_trees_close, rtol=0, atol=0, check_dtype=True)


@pytest.fixture
def resume(tmp_path):
    def resume(tree, like, **options):
        with Checkpoints(tmp_path / "run") as run:
            run.save(1, tree)
            return run.resume(like, **options)[1]

    return resume


@pytest.fixture
def reload(tmp_path):
    def reload(tree, like, **options):
        save_tree(tmp_path / "a.npz", tree)
        return load_tree(tmp_path / "a.npz", like=like, **options)

    return reload


def refused(load, tree, like, message, **options):
    before = copy.deepcopy(like)
    with pytest.raises(ValueError, match=message):
        load(tree, like, **options)
    same(like, before)


def layers(order="ab", dtype=None):
    return nn.ModuleDict({name: nn.Linear(2, 2, dtype=dtype) for name in order})


def step(model, optimizer, scale=1.0):
    for _, parameter in sorted(model.named_parameters()):
        parameter.grad = scale * torch.randn_like(parameter)
    optimizer.step()


class Master(optim.Optimizer):
    """Keeps float32 weights, and a count under a key that is no parameter, as MADGRAD does."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.001})

    @torch.no_grad()
    def step(self):
        self.state.setdefault("k", torch.zeros(1, dtype=torch.long)).add_(1)
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state.setdefault("master", parameter.float()).sub_(
                parameter.grad / self.state["k"] / 99
            )
            state["history"] = [*state.get("history", [])[-1:], state["master"].sum()]
            parameter.copy_(state["master"])


class Widening(Master):
    def load_state_dict(self, state):
        super().load_state_dict(state)
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["master"] = self.state[parameter]["master"].float()


class Trainer:
    def __init__(self, **parts):
        self.parts = parts

    def state_dict(self):
        return {name: part.state_dict() for name, part in self.parts.items()}

    def load_state_dict(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])


class Reshaping:
    """Its state has a form of its own, as DCP's flattened one does."""

    def __init__(self, optimizer):
        self.optimizer = optimizer

    def state_dict(self):
        return {"both": list(self.optimizer.state_dict().values())}

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(
            dict(zip(["state", "param_groups"], state["both"], strict=True))
        )


class Several(Trainer, optim.Optimizer):
    """An optimizer that holds one for each layer."""

    def __init__(self, model, kind=Master):
        Trainer.__init__(self, **{name: kind(model[name].parameters()) for name in model})
        optim.Optimizer.__init__(self, model.parameters(), {})

    def step(self):
        for name in sorted(self.parts):
            self.parts[name].step()


def prove(build):
    def train(folder, stop):
        seed_all(len(Checkpoints(folder).steps()))  # so that a resume starts from other weights
        state, advance = build()
        with Checkpoints(folder, background=False) as run:
            for _ in range(run.resume(state)[0], stop):
                advance()
            run.save(stop, state)

    assert_resumes_exactly(train, 4, stops=[2])


OWNERS = [lambda optimizer: optimizer, lambda optimizer: Trainer(optimizer=optimizer)]


@pytest.mark.parametrize(
    ("kind", "owner"), [*product([Master, Widening, Several], OWNERS), (Master, Reshaping)]
)
def test_optimizer_state_keeps_its_dtypes_and_its_other_keys(kind, owner):
    def build():
        model = layers(dtype=torch.bfloat16)
        optimizer = kind(model if kind is Several else model.parameters())
        return [model, owner(optimizer)], partial(step, model, optimizer)

    prove(build)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_sparse_state_is_not_coalesced(resume):
    def build():
        model = nn.Embedding(3, 2, sparse=True)
        return model, optim.SGD(model.parameters(), 0.1, momentum=0.9)

    model, optimizer = build()
    model(torch.tensor([1, 1, 2])).sum().backward()
    optimizer.step()
    other, restored = resume((model, optimizer), build())
    saved, found = (
        x["momentum_buffer"] for x in (*optimizer.state.values(), restored.state[other.weight])
    )
    assert not found.is_coalesced()
    same([found._indices(), found._values()], [saved._indices(), saved._values()])


def moments(model, optimizer):
    holders = optimizer.parts.values() if isinstance(optimizer, Several) else [optimizer]
    state = {key: value for each in holders for key, value in each.state.items()}
    return {name: state[parameter] for name, parameter in model.named_parameters()}


def adam(model, names=False):
    if names and torch.__version__ < "2.6":
        pytest.skip("its optimizers take no names")
    return optim.Adam(model.named_parameters() if names else model.parameters())


@pytest.mark.parametrize("way", ["path", "path in a trainer", "name", "several"])
def test_moments_follow_their_parameters_path_or_name(resume, way):
    def build(order):
        model = layers(order)
        optimizer = Several(model, optim.Adam) if way == "several" else adam(model, way == "name")
        tree = {"optimizer": optimizer} | ({} if way == "name" else {"model": model})
        return model, optimizer, Trainer(**tree) if way == "path in a trainer" else tree

    *old, saved = build("ab")
    *new, like = build("ba")
    step(*old)
    resume(saved, like)
    same(moments(*new), moments(*old))


def test_position_is_the_last_resort(resume):
    old, new = layers("ab"), layers("ba")
    step(old, optimizer := adam(old))
    restored = resume(optimizer, adam(new))
    same(moments(new, restored)["b.bias"], moments(old, optimizer)["a.bias"])


def test_moments_of_other_parameters_are_refused(resume):
    old, new = layers(), layers()
    step(old, optimizer := adam(old["a"]))
    refused(resume, [old, optimizer], [new, adam(new["b"])], r"has no moments for .*b\.weight")
    fewer, more = Trainer(model=old, optimizer=optimizer), Trainer(model=new, optimizer=adam(new))
    refused(resume, fewer, more, r"has no moments for .*b\.weight")
    other_names = adam(layers("ab"), names=True), adam(layers("ac"), names=True)
    refused(resume, *other_names, r"has no moments for c\.weight")


def test_the_state_of_another_kind_of_optimizer_is_refused(resume):
    old, new = layers(), layers()
    step(old, optimizer := optim.SGD(old.parameters(), 0.1, momentum=0.9))
    refused(resume, [old, optimizer], [new, adam(new)], r"\[1\] is SGD in the file, but Adam in")
    own = type("Own", (optim.Adam,), {})(new.parameters())
    refused(resume, [old, optimizer], [new, own], r"\[1\] is another kind of optimizer")
    step(old, optimizer := adam(old))
    del optimizer.param_groups[0]["maximize"]  # as in an earlier release of torch
    optimizer.param_groups[0]["initial_lr"] = 0.1
    assert resume([old, optimizer], [new, adam(new)])[1].param_groups[0]["maximize"] is False


def test_a_state_that_dcp_flattened_goes_to_the_parameters_of_its_names(resume):
    def build(order):
        model = layers(order)
        groups = [{"params": [model[name].get_parameter(kind) for name in order]} for kind in kinds]
        return model, optim.Adam(groups)

    kinds = "weight", "bias"
    step(*(old := build("ab")))
    flat = {f"state.{k}.{name}": x for k, own in moments(*old).items() for name, x in own.items()}
    flat |= {f"param_groups.{key}.lr": 0.5 if "bias" in key else 0.25 for key in moments(*old)}
    new = resume((old[0], flat), build("ba"))
    same(moments(*new), moments(*old))
    assert [group["lr"] for group in new[1].param_groups] == [0.25, 0.5]
    model = layers()
    refused(resume, (old[0], flat), (model, adam(model)), "other options for a.bias than for a.w")


class Quantized(torch.Tensor):
    """Bytes and a scale, as torchao's weights and moments are."""

    def __new__(cls, codes, scale, levels=100):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)

    def __init__(self, codes, scale, levels=100):
        self.codes, self.scale, self.levels = codes, scale, levels

    @classmethod
    def of(cls, values, levels=100):
        scale = values.abs().max() / levels + 1e-9
        return cls((values / scale).to(torch.int8), scale, levels)

    def __tensor_flatten__(self):
        return ["codes", "scale"], [self.levels]

    @classmethod
    def __tensor_unflatten__(cls, parts, context, size=None, stride=None):
        return cls(parts["codes"], parts["scale"], *context)

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        first, *rest = arguments
        if operator is torch.ops.aten.copy_.default:
            new = rest[0] if isinstance(rest[0], cls) else cls.of(rest[0], first.levels)
            first.codes.copy_(new.codes), first.scale.copy_(new.scale)
            return first
        if operator in (torch.ops.aten.detach.default, torch.ops.aten.clone.default):
            return cls(operator(first.codes), operator(first.scale), first.levels)
        raise NotImplementedError(operator)


class EightBit(optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            moment = self.state[parameter].setdefault(
                "m", Quantized.of(torch.zeros_like(parameter))
            )
            moment.copy_(0.9 * moment.codes * moment.scale + parameter.grad)
            parameter.sub_(moment.codes * moment.scale)


def quantized_layer(levels=100):
    layer = nn.Linear(2, 2)
    layer.weight = nn.Parameter(Quantized.of(layer.weight.data, levels), requires_grad=False)
    return layer


def test_subclasses_are_saved_by_their_parts_and_rebuilt_from_what_the_program_has(tmp_path):
    def build():
        model, frozen = layers(), quantized_layer()
        optimizer = EightBit(model.parameters(), {})
        return [model, frozen, optimizer], partial(step, model, optimizer)

    prove(build)
    with Checkpoints(tmp_path) as run:
        run.save(1, layer := quantized_layer())
        same(
            run.load()["weight"]["parts"],
            {"codes": layer.weight.codes, "scale": layer.weight.scale},
        )
        with pytest.raises(ValueError, match="is an ordinary tensor in `like`"):
            run.resume(nn.Linear(2, 2))
        with pytest.raises(ValueError, match=r"settings \[100\] in the file, but \[7\]"):
            run.resume(quantized_layer(levels=7))
    assert not any(b"Quantized" in path.read_bytes() for path in tmp_path.glob("*/*"))


def test_weights_are_quantized_only_with_cast(resume):
    plain = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="weight is float32 in the file, but quantized in `like`"):
        resume(plain, quantized_layer())
    found = resume(plain, quantized_layer(), cast=True).weight
    same(found.codes, Quantized.of(plain.weight.data).codes)


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="torch has it from 2.8 on")
def test_packed_fp4(resume):
    def holding(values):
        module = nn.Module()
        module.register_buffer(
            "w", torch.tensor(values, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        )
        return module

    assert resume(holding([7, 255]), holding([0, 0])).w.view(torch.uint8).tolist() == [7, 255]


class Copying(nn.Linear):
    """Its state has copies of its weights, as that of FSDP1 does."""

    def state_dict(self, **options):
        return {key: x.clone() for key, x in super().state_dict(**options).items()}


HOLDERS = {
    "module": lambda dtype: nn.Linear(2, 2, dtype=dtype),
    "copying": lambda dtype: Copying(2, 2, dtype=dtype),
    "trainer": lambda dtype: Trainer(model=nn.Linear(2, 2, dtype=dtype)),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_weights_are_rounded_only_with_cast_and_never_to_infinity(resume, reload, holder):
    def weight_of(node):
        return (node.parts["model"] if isinstance(node, Trainer) else node).weight.data

    wide = holder(torch.float32)
    refused(resume, wide, holder(torch.float16), "weight is float32 in the file, but float16")
    same(weight_of(resume(wide, holder(torch.float16), cast=True)), weight_of(wide).half())
    weight_of(wide)[1, 1] = 1e5
    for load in partial(resume, cast=True), reload:
        refused(load, wide, holder(torch.float16), "weight: expected values that fit float16")


@pytest.mark.parametrize("owner", OWNERS)
def test_moments_are_never_rounded_to_infinity(resume, reload, owner):
    old, new = layers(), layers(dtype=torch.float16)
    step(old, optimizer := adam(old), scale=1e6)
    for load in partial(resume, cast=True), reload:
        message = r"\[1\].*: expected values that fit float16 in the exp_avg"
        refused(load, [old, owner(optimizer)], [new, owner(adam(new))], message)


def test_a_lenient_wrapper_cannot_succeed_without_its_tensors(resume):
    class Lenient(Trainer):
        def load_state_dict(self, state):
            self.parts["model"].load_state_dict(state["model"], strict=False)

    refused(resume, Lenient(model=layers("a")), Lenient(model=layers("b")), "b.weight'] is missing")


def test_a_refusal_undoes_the_step_that_a_wrapper_makes_to_have_a_state(resume):
    class Eager(Trainer):  # as with DCP's `get_optimizer_state_dict`
        def state_dict(self):
            if not optimizer.state:
                step(model, optimizer, scale=0.0)
            return super().state_dict()

    optimizer = adam(model := layers())
    with pytest.raises(ValueError, match="is missing from the file"):
        resume({"other": torch.ones(1)}, Eager(model=model, optimizer=optimizer))
    assert not optimizer.state


def test_a_module_with_its_own_load_state_dict_decides_about_its_shapes(resume):
    class Growing(nn.Embedding):
        def load_state_dict(self, state):
            self.weight = nn.Parameter(torch.empty_like(state["weight"]))
            super().load_state_dict(state)

    grown = Growing(5, 2)
    same(resume(grown, Growing(3, 2)), grown)
    refused(resume, grown, nn.Embedding(3, 2), r"has shape \(5, 2\) in the file")


def test_a_part_of_a_wrapped_models_weights_fits_a_bare_one(reload):
    old, new = layers("ab"), layers("ac")
    with pytest.warns(RuntimeWarning, match=r"kept as they were, 2: \['c.weight'\]"):
        reload(nn.DataParallel(old).cpu().state_dict(), new, strict=False)
    same(new["a"], old["a"])


def test_every_error_of_a_users_object_names_its_path(resume):
    class Failing(nn.Linear):
        def get_extra_state(self):
            return 1

        def set_extra_state(self, state):
            raise KeyError(state)

    with pytest.raises(KeyError) as caught:
        resume({"parts": [Failing(1, 1)]}, {"parts": [Failing(1, 1)]})
    assert "parts[0] failed to take its state" in caught.value.__notes__[0]
