import copy
import sys

import numpy as np
import pytest
import torch

from utilspace.torch import load_tree, save_tree

DTYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *sorted(name for name in dir(torch) if name.startswith("float8_")),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


@pytest.fixture(autouse=True)
def without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)


def round_trip(path, tree, **options):
    save_tree(path, tree)
    return load_tree(path, **options)


def bits(tensor):
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1)
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_and_layout_keeps_its_bits(path, name):
    x = torch.arange(256, dtype=torch.uint8).repeat(16).view(getattr(torch, name)).reshape(16, -1)
    tree = [x, x.T, x[1::2, 3], x[2, 5], x[:0], x[:1].expand(3, -1)]
    assert list(map(bits, round_trip(path, tree))) == list(map(bits, tree))


@pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")
def test_complex32(path):
    x = torch.tensor([1.5 - 2j]).to(torch.complex32)
    assert bits(round_trip(path, x)) == bits(x)


def test_tensors_that_numpy_cannot_view(path):
    z = torch.tensor([1 + 2j, 3 - 4j])
    weight = torch.nn.Parameter(torch.ones(2))
    tree = [z.conj(), z.conj().imag, weight, weight * 2, torch.tensor([True, False])]
    found = round_trip(path, tree)
    assert [x.tolist() for x in found] == [[1 - 2j, 3 + 4j], [-2, 4], [1, 1], [2, 2], [True, False]]
    assert not any(x.requires_grad for x in found)


def test_large_tensors_are_cut_in_the_right_order(path):
    x = torch.arange(2 * 700 * 1000, dtype=torch.int32).reshape(1000, 2, 700).permute(1, 2, 0)
    assert torch.equal(round_trip(path, x), x)


def test_training_goes_on_bit_for_bit(path):
    def make():
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        optimizer = torch.optim.AdamW(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])

    def train(model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.arange(15.0).reshape(5, 3).sin()).pow(3).sum().backward()
            optimizer.step()
            scheduler.step()
        return {key: bits(value) for key, value in model.state_dict().items()}

    unbroken, resumed = make(), make()
    train(*unbroken)
    states = [part.state_dict() for part in unbroken]
    found = round_trip(path, states)
    assert repr(found[:2]) == repr(states[:2])
    assert found[0]._metadata == states[0]._metadata
    for part, state in zip(resumed, found, strict=True):
        part.load_state_dict(state)
    assert train(*resumed) == train(*unbroken)


def test_loaded_tensors_are_ordinary(path):
    x = round_trip(path, torch.ones(3))
    copy.deepcopy(x).add_(1)
    x.add_(2).requires_grad_().sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([3, 3, 3], [1, 1, 1])


def test_numpy_arrays_become_tensors_where_torch_has_the_dtype(path):
    kept = [np.array(["cat"]), np.array(["2020-01-01"], "M8[D]"), np.ones(1, "g"), np.float32(2)]
    found = round_trip(path, [np.array([1, 2**40], ">i8"), *kept])
    assert bits(found[0]) == bits(torch.tensor([1, 2**40]))
    assert repr(found[1:]) == repr(kept)


def test_like_may_be_on_the_meta_device(path):
    like = torch.nn.Linear(3, 2, device="meta").state_dict()
    saved = torch.nn.Linear(3, 2, dtype=torch.float64).state_dict()
    assert repr(round_trip(path, saved, like=like)) == repr(saved)


def test_torch_containers_come_back_with_like(path):
    tree = [torch.Size([2, 3]), torch.ones(2, 2).max(0)]
    assert repr(round_trip(path, tree, like=tree)) == repr(tree)


class Wrapper(torch.Tensor):
    """Keeps its values elsewhere, as a DTensor does."""

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: torch.ones(2, device="meta"), ValueError, "meta"),
        (torch.nn.UninitializedParameter, ValueError, "uninitialised"),
        (lambda: torch.Tensor._make_wrapper_subclass(Wrapper, (2,)), TypeError, "Wrapper"),
        (lambda: torch.empty(2, dtype=torch.bits8), TypeError, "Bits8"),
        (lambda: torch.nn.Linear(1, 1).state_dict, TypeError, "method"),
        (lambda: torch.ones(()).item, TypeError, "method"),
    ],
)
def test_what_cannot_be_saved_names_its_path(path, make, error, cause):
    with pytest.raises(error, match=rf"cannot save a\[0\]: .*{cause}"):
        save_tree(path, {"a": [make()]})
    assert not path.exists()


@pytest.mark.gpu("torch")
def test_like_gives_each_tensor_its_device(path, gpu):
    x = torch.randn(1000, 2000, device=gpu).bfloat16().T
    tree = {"gpu": x, "cpu": torch.ones(2)}
    found = round_trip(path, tree, like=tree)
    assert (found["gpu"].device, found["cpu"].device.type) == (x.device, "cpu")
    assert torch.equal(found["gpu"], x)
    assert torch.equal(load_tree(path)["gpu"], x.cpu())


def test_a_schedule_with_milestones_resumes_during_its_warm_up(path):
    def make():
        schedulers = torch.optim.lr_scheduler
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        stages = [schedulers.LinearLR(optimizer), schedulers.MultiStepLR(optimizer, [1], 0.5)]
        return schedulers.SequentialLR(optimizer, stages, [1])

    save_tree(path, make().state_dict())
    resumed = make()
    resumed.load_state_dict(load_tree(path))
    for _ in range(2):
        resumed.optimizer.step()
        resumed.step()
    assert resumed.get_last_lr() == [0.5]
