import collections
import dataclasses
import sys
import types

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.nn.utils.rnn import pack_sequence

from utilspace.torch import get_default_device, move_to_device

Pair = collections.namedtuple("Pair", "x label")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: object
    derived: object = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "derived", self.x + 1)


@dataclasses.dataclass(eq=False)
class Layer(torch.nn.Module):
    scale: object

    def __post_init__(self):
        super().__init__()


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_default_device_without_a_group(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert get_default_device() == torch.device(expected)


@pytest.fixture
def in_group(monkeypatch):
    def pretend(backend, config, cuda=True):
        monkeypatch.setattr(dist, "is_initialized", lambda: True)
        monkeypatch.setattr(dist, "get_backend", lambda: backend)
        monkeypatch.setattr(dist, "get_backend_config", lambda: config)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)

    return pretend


@pytest.mark.parametrize(
    ("backend", "config", "cuda", "expected"),
    [
        ("nccl", "cuda:nccl", True, "cuda"),
        ("cpu:gloo,cuda:nccl", "cpu:gloo,cuda:nccl", True, "cuda"),
        ("gloo", "cpu:gloo,cuda:gloo", True, "cpu"),
        ("mpi", "cpu:mpi,cuda:mpi", True, "cpu"),
        ("xccl", "xpu:xccl", False, "xpu"),
        ("ucc", "cpu:ucc,cuda:ucc", True, "cuda"),
        ("ucc", "cpu:ucc,cuda:ucc", False, "cpu"),
        ("undefined", "cpu:gloo,cuda:nccl", True, "cuda"),
        ("undefined", "cpu:gloo,cuda:nccl", False, "cpu"),
    ],
)
def test_default_device_in_a_group(in_group, backend, config, cuda, expected):
    in_group(backend, config, cuda)
    assert get_default_device() == torch.device(expected)


@pytest.mark.parametrize(
    ("backend", "expected"), [("gloo", "cpu"), ("cpu:gloo", "cpu"), ("cuda:gloo", "cuda")]
)
def test_default_device_in_a_real_group(monkeypatch, backend, expected):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert get_default_device() == torch.device(expected)
    finally:
        dist.destroy_process_group()


def test_default_device_of_a_backend_without_one(in_group):
    in_group("abacus", "")
    with pytest.raises(NotImplementedError, match="'abacus'"):
        get_default_device()


def test_objects_are_moved_by_their_own_method_on_request():
    class Cache:
        def __init__(self):
            self.keys = torch.ones(1)

        def to(self, device):
            self.keys = self.keys.to(device)

    @dataclasses.dataclass
    class Graph:
        nodes: object
        non_blocking: object = None

        def to(self, device, non_blocking=False):
            return Graph(self.nodes.to(device), non_blocking)

    class Encoding(collections.UserDict):
        def to(self, device):
            self.data = {key: value.to(device) for key, value in self.items()}
            return self

    x = torch.ones(1)
    batch = [Cache(), Graph(x), Encoding(ids=x), {"x": x}, pack_sequence([x]), Graph, "text"]
    assert move_to_device(batch, "meta")[0].keys.is_cpu
    cache, graph, encoding, plain, packed, *rest = move_to_device(batch, "meta", objects=True)
    assert cache.keys.is_meta and graph.nodes.is_meta and graph.non_blocking is True
    assert encoding["ids"].is_meta and batch[2]["ids"] is x
    assert plain["x"].is_meta and packed.data.is_meta and rest == [Graph, "text"]
    assert move_to_device(x, "cpu", objects=True) is x


@pytest.mark.parametrize(
    ("make", "get"),
    [
        (lambda t: t, lambda o: o),
        (torch.nn.Parameter, lambda o: o),
        (lambda t: [({"x": t},)], lambda o: o[0][0]["x"]),
        (lambda t: Pair(t, 1), lambda o: o.x),
        (lambda t: t.max(0), lambda o: o.indices),
        (lambda t: collections.OrderedDict(x=t), lambda o: o["x"]),
        (lambda t: collections.UserDict(x=t), lambda o: o["x"]),
        (lambda t: types.MappingProxyType({"x": t}), lambda o: o["x"]),
        (Batch, lambda o: o.x),
        (Batch, lambda o: o.derived),
    ],
)
def test_containers_keep_their_type_and_the_input_stays(make, get):
    before = make(torch.ones(2))
    after = move_to_device(before, "meta")
    assert get(after).is_meta and get(before).is_cpu
    assert type(after) is type(before) or isinstance(before, torch.nn.Parameter)


def test_containers_keep_their_attributes():
    t, state = torch.ones(2), torch.nn.BatchNorm1d(2).state_dict()
    tree = [collections.defaultdict(list, x=t), collections.deque([t], 3), state, t.shape]
    defaults, window, moved_state, shape = move_to_device(tree, torch.device("meta"))
    assert (defaults.default_factory, window.maxlen, type(shape)) == (list, 3, torch.Size)
    assert moved_state._metadata == state._metadata and list(moved_state) == list(state)
    assert defaults["x"].is_meta and window[0].is_meta and moved_state["weight"].is_meta


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    packed = pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    [moved] = move_to_device([packed], "meta")
    assert moved.data.is_meta and moved.sorted_indices.is_meta
    assert moved.batch_sizes.tolist() == [2, 1]


def test_everything_else_comes_back_itself():
    t = torch.ones(1)
    others = [np.ones(1), "text", None, iter([t]), {t}, torch.nn.Linear(1, 1), Layer(t)]
    moved = move_to_device(others, "meta")
    assert all(a is b for a, b in zip(moved, others, strict=True))
    assert moved[-2].weight.is_cpu and moved[-1].scale is t
    assert next(iter(move_to_device({t: 1}, "meta"))) is t


@pytest.mark.parametrize("device", ["cpu", "cpu:0", "meta"])
def test_a_tensor_in_place_comes_back_itself_in_a_new_container(device):
    batch = [torch.ones(1, device=device)]
    moved = move_to_device(batch, device)
    assert moved is not batch and moved[0] is batch[0]


@pytest.mark.parametrize(
    ("device", "given", "passed"),
    [
        ("cuda", None, True),
        ("cuda", False, False),
        ("cpu", None, False),
        ("mps", None, False),
        ("cpu", True, True),
    ],
)
def test_non_blocking_reaches_every_depth(device, given, passed):
    class Spy(torch.Tensor):
        def to(self, target, non_blocking):
            return target.type, non_blocking

    spy = torch.ones(1, device="meta").as_subclass(Spy)
    assert move_to_device({"x": [spy]}, device, given) == {"x": [(device, passed)]}


def test_an_unknown_device_is_refused_even_without_tensors():
    with pytest.raises(RuntimeError, match="gpu"):
        move_to_device([], "gpu")


@pytest.mark.gpu("torch")
def test_to_the_gpu_and_back(gpu):
    x = torch.arange(1_000_000.0, requires_grad=True)
    there = move_to_device(Pair(x, pack_sequence([x.detach()[:3]])), gpu)
    assert there.x.device.type == there.label.data.device.type == gpu
    assert there.label.batch_sizes.is_cpu
    assert move_to_device(there, gpu).x is move_to_device(there, there.x.device).x is there.x
    back = move_to_device(there, "cpu")
    assert torch.equal(back.x, x)
    back.x.sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))
