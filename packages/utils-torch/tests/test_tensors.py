import collections
import dataclasses

import numpy as np
import pytest
import torch

from utilspace.torch import apply_to_tensors, mark_dynamic, same_storage

# torch's compiler imports parts of torch that torch itself has deprecated.
compiles = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@dataclasses.dataclass
class Box:
    content: object


class Wrapper(torch.Tensor):
    """A tensor without a buffer of its own, as DTensor is."""

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
        self.inner = inner
        return self

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        return NotImplemented


def visited(container):
    seen = []
    assert apply_to_tensors(lambda t: seen.append(t.item()), container) is None
    return seen


def test_tensors_are_visited_depth_first_once_per_occurrence():
    t = [torch.tensor(n) for n in range(9)]
    iterator = iter([t[6], [t[7]]])
    nest = [
        {t[0]: (t[1], t[1]), t[2]: Box({t[3]})},
        collections.deque([frozenset([t[4]]), collections.UserDict(x=t[5])]),
        iterator,
        t[8],
    ]
    assert visited(nest) == [0, 1, 1, 2, 3, 4, 5, 6, 7, 8]
    assert list(iterator) == [] and visited(t[8]) == [8]


def test_other_things_are_skipped():
    assert visited(["text", b"bytes", None, np.ones(2), range(3), Box, torch.nn.Linear(1, 1)]) == []


def alias(tensor, start, stop):
    """Return a part of a tensor's memory under another storage."""
    return torch.from_numpy(tensor.numpy()[start:stop])


def sparse(values):
    indices = torch.arange(len(values))[None]
    return torch.sparse_coo_tensor(indices, values, check_invariants=True)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (lambda a: (a, a), True),
        (lambda a: (a, a.view(3, 4).t()), True),
        (lambda a: (a[:4], a[8:]), True),
        (lambda a: (a, a[:0]), True),
        (lambda a: (a.view(torch.uint8), torch.nn.Parameter(a)), True),
        (lambda a: (a, a.clone()), False),
        (lambda a: (a, alias(a, 11, 12)), True),
        (lambda a: (alias(a, 0, 5), alias(a, 4, 9)), True),
        (lambda a: (alias(a, 0, 4), alias(a, 4, 9)), False),
        (lambda a: (a, alias(a, 2, 2)), False),
        (lambda a: (torch.empty(0), torch.empty(0)), False),
        (lambda a: (e := torch.empty(0), e.view(0, 1)), True),
        (lambda a: (a.to("meta"), a.to("meta")), False),
        (lambda a: (m := a.to("meta"), m[2:]), True),
        (lambda a: (a, a.to("meta")), False),
        (lambda a: (a, sparse(a)), True),
        (lambda a: (sparse(a), sparse(a.clone())), False),
        (lambda a: (a, Wrapper(a[2:])), True),
        (lambda a: (Wrapper(a), Wrapper(a)), True),
        (lambda a: (Wrapper(a), Wrapper(a.clone())), False),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_same_storage(pair, expected):
    x, y = pair(torch.arange(12.0))
    assert same_storage(x, y) is expected and same_storage(y, x) is expected


@pytest.mark.filterwarnings("ignore:Sparse")
def test_same_storage_of_compressed_sparse_tensors():
    csr = torch.eye(2).to_sparse_csr()
    assert same_storage(csr, csr.values()) and not same_storage(csr, csr.clone())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_an_opaque_tensor_matches_only_itself():
    a = torch.ones(2)
    opaque = a.to_mkldnn()
    assert same_storage(opaque, opaque) and not same_storage(opaque, a)


@pytest.mark.gpu("torch")
def test_same_storage_on_a_gpu(gpu):
    a = torch.arange(12.0, device=gpu)
    assert same_storage(a, a[4:] if gpu == "sim" else torch.from_dlpack(a[4:]))
    assert not same_storage(a, a.clone()) and not same_storage(a, a.cpu())


def count_graphs(function, inputs):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(function, backend=lambda g, _: graphs.append(g) or g.forward)
    for x in inputs:
        assert torch.equal(compiled(x), x * 2)
    return len(graphs)


@compiles
@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("dim", "graphs"), [(1, 1), (-1, 1), (np.int64(1), 1), ((0, 1), 1), (range(2), 1), (0, 2)]
)
def test_marking_the_size_that_varies_saves_a_compilation(dim, graphs, strict):
    inputs = [torch.ones(3, 5), torch.ones(3, 7)]
    for x in inputs:
        assert mark_dynamic(x, dim, strict) is None
    assert count_graphs(lambda x: x * 2, inputs) == graphs


@compiles
def test_only_a_strict_mark_forbids_a_fixed_size():
    def needs_five(x):
        return x * torch.full((5,), 2.0)

    soft, hard = torch.ones(5), torch.ones(5)
    mark_dynamic(soft, 0, strict=False)
    mark_dynamic(hard, 0)
    assert count_graphs(needs_five, [soft]) == 1
    with pytest.raises(Exception, match="Constraints violated"):
        count_graphs(needs_five, [hard])


def test_a_mark_inside_compiled_code_holds_for_what_follows(run_python):
    # In a new process, so that the compiler is also the first to ask the face for these names.
    source = """
        import torch, utilspace.torch as ut

        def step(x):
            ut.mark_dynamic(x, 0)
            return x * 2

        def masked(x):
            return ut.move_to_device(x, "cpu").masked_fill(x > 0, ut.min_value_of_dtype(x.dtype))

        graphs = []
        compiled = torch.compile(step, backend=lambda g, _: graphs.append(g) or g.forward)
        print([compiled(torch.ones(n)).sum().item() for n in (3, 5, 7)], len(graphs))
        print(torch.compile(masked, backend="eager")(torch.ones(1).half()).item())
    """
    assert run_python(source) == "[6.0, 10.0, 14.0] 1\n-65504.0\n"


@compiles
@pytest.mark.parametrize("dim", [2, -3, (0, 2)])
def test_a_missing_dimension_is_refused(dim):
    with pytest.raises(IndexError, match=r"shape \(3, 5\)"):
        mark_dynamic(torch.ones(3, 5), dim)
