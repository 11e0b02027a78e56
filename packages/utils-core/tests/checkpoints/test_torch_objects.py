"""Modules, optimizers and the other things of torch that a checkpoint holds."""

import errno
import mmap
import pathlib
import sys

import numpy as np
import pytest

import utilspace.core
from utilspace.core import DamagedFileError, assert_trees_close, save_tree, tree_summary

torch = pytest.importorskip("torch")
ut = pytest.importorskip("utilspace.torch")
nn, load_tree, same_storage = torch.nn, ut.load_tree, ut.same_storage

EXACT = {"rtol": 0, "atol": 0, "check_dtype": True}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


@pytest.fixture(params=["mapped", "read twice"])
def way(request, monkeypatch):
    """Load a model's weights both ways: the second is that of a file system that cannot map."""

    def refuse(*args, **kwargs):
        raise OSError(errno.ENODEV, "No such device")

    if request.param == "read twice":
        monkeypatch.setattr(mmap, "mmap", refuse)


def make_model(tied=True):
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 5))
    if tied:
        model[2].weight = model[0].weight
    return model


def make_run(optimizer_type=torch.optim.AdamW, device="cpu"):
    with torch.device(device):
        model = make_model()
    optimizer = optimizer_type(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
    scaler = torch.amp.GradScaler("cpu", growth_interval=3)
    return [model, optimizer, scheduler, scaler, torch.Generator()]


def train(model, optimizer, scheduler, scaler, generator):
    for _ in range(2):
        ids = torch.randint(5, (8,), generator=generator).to(model[0].weight.device)
        optimizer.zero_grad()
        scaler.scale(model(ids).pow(2).mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()


@pytest.mark.parametrize("load", [load_tree, utilspace.core.load_tree], ids=["torch", "core"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_fresh_run_goes_on_bit_for_bit(path, way, load, device):
    unbroken, resumed = make_run(), make_run(device=device)
    train(*unbroken)
    save_tree(path, unbroken)
    found = load(path, like=resumed)
    assert all(new is old for new, old in zip(found, resumed, strict=True))
    assert resumed[0][2].weight is resumed[0][0].weight
    train(*unbroken)
    train(*resumed)
    assert_trees_close(resumed, unbroken, **EXACT)


def test_a_run_is_saved_as_its_state_dicts(tmp_path):
    run = make_run()[:4]
    save_tree(tmp_path / "live", run)
    save_tree(tmp_path / "states", [part.state_dict() for part in run])
    assert_trees_close(load_tree(tmp_path / "live"), load_tree(tmp_path / "states"), **EXACT)
    with np.load(tmp_path / "live") as file:
        assert {"0/0.weight", "0/2.weight"} < set(file.files)


def test_an_optimizer_can_go_back_to_before_its_first_step(path):
    run = make_run()
    save_tree(path, run)
    train(*run)
    load_tree(path, like=run)
    assert not run[1].state
    assert_trees_close(run, load_tree(path), **EXACT)


def test_a_module_keeps_its_dtypes_and_strides(path, way):
    saved = nn.Conv2d(2, 3, 2)
    fresh = [
        nn.Conv2d(2, 3, 2).bfloat16(),
        nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last),
    ]
    save_tree(path, [saved, saved])
    load_tree(path, like=fresh)
    assert torch.equal(fresh[0].weight, saved.weight.bfloat16())
    assert torch.equal(fresh[1].weight, saved.weight) and not fresh[1].weight.is_contiguous()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run[0].append(nn.Linear(1, 1)), r"\[0\]\['3\.weight'\] is missing from"),
        (lambda run: run[0].pop(2), r"\[0\]\['2\.weight'\] is in the file but not"),
        (lambda run: run[0][1].register_buffer("running_var", torch.ones(3)), r"has shape \(4,\)"),
        (lambda run: run[1].param_groups[0]["params"].pop(), r"moments for 0/2\.bias .* not among"),
        (lambda run: run.insert(1, run.pop(2)), r"\[2\] is of type dict in the file, but .*AdamW"),
        (lambda run: run.insert(4, run.pop(0)), r"\[4\] is an array .* the file, but .*Sequential"),
    ],
)
def test_a_misfit_leaves_the_model_as_it_was(path, way, change, message):
    saved, fresh = make_run(), make_run()
    train(*saved)
    save_tree(path, saved)
    weight = fresh[0][0].weight
    before = weight.clone()
    change(fresh)
    with pytest.raises(ValueError, match=message):
        load_tree(path, like=fresh)
    assert torch.equal(weight, before)


@pytest.mark.parametrize("name", ["state.npz", "state.safetensors"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_damage_leaves_a_model_as_it_was(tmp_path, way, name, dtype):
    path, saved, fresh = tmp_path / name, make_model(), make_model().to(dtype)
    before = {key: value.clone() for key, value in fresh.state_dict().items()}
    save_tree(path, saved)
    good, bias = path.read_bytes(), saved[2].bias.detach().numpy().tobytes()
    path.write_bytes(good.replace(bias, bias[::-1]))
    with pytest.raises(DamagedFileError, match=r"'2\.bias' from .*checksum"):
        load_tree(path, like=fresh)
    assert_trees_close(fresh, before, **EXACT)


def test_a_loaded_run_does_not_depend_on_its_file(path):
    saved, fresh = make_run(), make_run()
    train(*saved)
    save_tree(path, saved)
    load_tree(path, like=fresh)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_trees_close(fresh, saved, **EXACT)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_file_is_unmapped_when_a_load_returns(path):
    save_tree(path, make_model())
    load_tree(path, like=make_model())
    assert str(path) not in pathlib.Path("/proc/self/maps").read_text()


def test_tied_tensors_are_tied_again(path):
    w = torch.arange(6.0).reshape(2, 3)
    save_tree(path, {"a": w, "part": {"b": w.detach(), "c": w, "view": w.T, "copy": w.clone()}})
    found = load_tree(path)
    assert same_storage(found["a"], found["part"]["b"])
    part = load_tree(path, select="part")
    part["b"] += 1
    assert [x.sum().item() for x in part.values()] == [21, 21, 15, 15]
    arrays = utilspace.core.load_tree(path)
    assert not np.shares_memory(arrays["a"], arrays["part"]["b"])


def test_tied_tensors_get_each_its_own_cast(path):
    save_tree(path, [torch.ones(2)] * 3)
    like = [torch.zeros(2, dtype=dtype) for dtype in (torch.half, torch.bfloat16, torch.bfloat16)]
    found = load_tree(path, like=like, cast=True)
    assert [(x.dtype, x.tolist()) for x in found] == [(x.dtype, [1, 1]) for x in like]
    assert same_storage(found[1], found[2])


def test_a_tied_file_fills_an_untied_model(path, way):
    saved, fresh = make_model(), make_model(tied=False)
    save_tree(path, saved)
    assert_trees_close(load_tree(path, like=fresh), saved, **EXACT)
    assert not same_storage(fresh[0].weight, fresh[2].weight)


def test_a_tied_model_takes_one_of_its_entries_or_two_equal_ones(path, way):
    saved = make_model()
    state = {key: value.clone() for key, value in saved.state_dict().items()}
    save_tree(path, state)
    assert_trees_close(load_tree(path, like=make_model()), saved, **EXACT)
    save_tree(path, state | {"2.weight": torch.zeros(5, 4)})
    with pytest.raises(ValueError, match=r"\['2\.weight'\] differ in the file, but are tied"):
        load_tree(path, like=make_model())
    del state["2.weight"]
    save_tree(path, state)
    assert_trees_close(load_tree(path, like=make_model()), saved, **EXACT)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_bare_parameter_stays_the_one_that_its_optimizer_holds(path, way, device):
    def make(value, device):
        parameter = nn.Parameter(torch.full((2,), value, device=device))
        return [torch.optim.Adam([parameter]), parameter]

    def step(optimizer, parameter):
        optimizer.zero_grad()
        parameter.square().sum().backward()
        optimizer.step()

    unbroken, fresh = make(1.0, "cpu"), make(5.0, device)
    step(*unbroken)
    save_tree(path, unbroken)
    resumed = load_tree(path, like=fresh)
    assert resumed[1] is fresh[1]
    step(*unbroken)
    step(*resumed)
    assert_trees_close(resumed, unbroken, **EXACT)
    assert load_tree(path, select=1, like=fresh[1]) is not fresh[1]


@pytest.mark.skipif(torch.__version__ < "2.6", reason="optimizers take no names")
def test_moments_follow_the_names_that_an_optimizer_was_given(path):
    named = [(name, nn.Parameter(torch.ones(1))) for name in "ab"]
    saved, fresh = torch.optim.Adam(named), torch.optim.Adam(named[::-1])
    (named[0][1] + 2 * named[1][1]).backward()
    saved.step()
    save_tree(path, saved)
    load_tree(path, like=fresh)
    for _, parameter in named:
        assert_trees_close(fresh.state[parameter], saved.state[parameter], **EXACT)
    with pytest.raises(ValueError, match="has no moments for c in the file"):
        load_tree(path, like=torch.optim.Adam([named[0], ("c", named[1][1])]))


def wrap(model, *names):
    """Give a model the keys that it has inside DDP ("module") or `torch.compile`."""
    for name in names:
        model = nn.ModuleDict({name: model})
    return model


@pytest.mark.parametrize("saved_in", [(), ("module",), ("module", "_orig_mod")])
@pytest.mark.parametrize("loaded_in", [(), ("_orig_mod",), ("_orig_mod", "module")])
@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_model_may_be_wrapped_on_either_side(path, saved_in, loaded_in, suffix):
    path = path.with_suffix(suffix)
    saved, fresh, versions = make_model(), make_model(), []
    saved[1]._version = 7
    fresh[1]._register_load_state_dict_pre_hook(lambda *args: versions.append(args[2]["version"]))
    save_tree(path, wrap(saved, *saved_in))
    load_tree(path, like=wrap(fresh, *loaded_in))
    assert_trees_close(fresh, saved, **EXACT)
    assert versions == [7]


def test_a_layer_named_module_is_no_wrapper(path):
    save_tree(path, {"weight": torch.ones(1, 1), "head.weight": torch.ones(1, 1)})
    like = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in ("module", "head")})
    with pytest.raises(ValueError, match=r"module\.weight'\] is missing"):
        load_tree(path, like=like)


class Cache(nn.Module):
    """Has extra state, and a buffer that takes the size of what is loaded."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("rows", torch.ones(size))
        self.seen = {name: np.ones(1) for name in "abc"[:size]}

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state

    def _load_from_state_dict(self, state, prefix, *rest):
        self.rows.resize_(state[prefix + "rows"].shape)
        super()._load_from_state_dict(state, prefix, *rest)


@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_modules_that_learn_their_shapes_by_loading(path, way):
    saved, fresh = [Cache(3), nn.Linear(3, 2)], [Cache(0), nn.LazyLinear(2)]
    assert tree_summary(fresh).size == 0
    save_tree(path, saved)
    assert_trees_close(load_tree(path, like=fresh), saved, **EXACT)
    assert repr(fresh[0].seen) == repr(saved[0].seen)


class Average:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_a_state_keeps_its_kinds_of_array(path):
    save_tree(path, Average(tensor=torch.ones(1), array=np.ones(1)))
    assert (
        repr(load_tree(path, like=Average()).state)
        == "{'tensor': tensor([1.]), 'array': array([1.])}"
    )
    swapped = load_tree(path, like=Average(tensor=np.zeros(5), array=torch.zeros(5))).state
    assert (type(swapped["tensor"]), type(swapped["array"])) == (np.ndarray, torch.Tensor)


def test_a_summary_looks_into_a_model_and_counts_tied_weights_once():
    for device in "cpu", "meta":
        with torch.device(device):
            model = make_model()
        summary = tree_summary(model)
        assert summary.size == 20 + 4 * 4 + 1 + 5
        assert [leaf.tied_to for leaf in summary if leaf.tied_to] == ["['0.weight']"]
    model = make_model()
    model[0].weight.data.fill_(torch.nan)
    assert str(tree_summary(model)).endswith(", 20 non-finite")


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_sparse_tensors(path, layout):
    dense = torch.arange(16.0).reshape(4, 4).tril()
    blocks = {"blocksize": (2, 2)} if layout.startswith("b") else {}
    sparse = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    save_tree(path, sparse)
    for found in load_tree(path), utilspace.core.load_tree(path, like=sparse):
        assert found.layout == sparse.layout and torch.equal(found.to_dense(), dense)
    assert torch.equal(load_tree(path, like=dense.double(), cast=True), dense.double())
    assert utilspace.core.load_tree(path)["shape"] == (4, 4)
    with pytest.raises(ValueError, match=r"has shape \(4, 4\)"):
        load_tree(path, like=torch.ones(3))
    with pytest.raises(ValueError, match="is a sparse tensor in the file, but an array"):
        load_tree(path, like=np.ones((4, 4)))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_indices_out_of_range_are_refused(path):
    save_tree(path, {"w": torch.sparse_coo_tensor([[9]], [1.0], (2,), check_invariants=False)})
    with pytest.raises(ValueError, match="cannot load w: its parts make no sparse tensor"):
        load_tree(path)


def test_looking_and_loading_leave_a_models_tensors_resizable(path, way):
    saved, model = nn.Linear(2, 2), nn.Linear(2, 2)
    save_tree(path, saved)
    assert_trees_close(load_tree(path, like=model), saved)
    assert tree_summary(model).size == 6
    model.weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        tree_summary(model)


def test_dtypes_and_devices(path):
    tree = [torch.bfloat16, torch.device("cuda:1"), np.dtype("float32")]
    save_tree(path, tree)
    assert repr(load_tree(path)) == repr(tree)
    assert repr(utilspace.core.load_tree(path)) == "['bfloat16', 'cuda:1', dtype('float32')]"
    like = [torch.half, torch.device("cpu"), torch.half]
    assert utilspace.core.load_tree(path, like=like) == [*tree[:2], torch.float32]


@pytest.mark.parametrize("read_only", [False, True])
def test_an_omegaconf_config(path, read_only):
    omegaconf = pytest.importorskip("omegaconf")

    def make(size):
        config = omegaconf.OmegaConf.create({"size": size, "shape": ["${size}", {"k": size}]})
        omegaconf.OmegaConf.set_struct(config, True)
        omegaconf.OmegaConf.set_readonly(config, read_only)
        return config

    save_tree(path, make(3))
    assert repr(load_tree(path)) == "{'size': 3, 'shape': [3, {'k': 3}]}"
    like = make(0)
    found = load_tree(path, like=like)
    assert (found, like, type(found.shape)) == (make(3), make(0), omegaconf.ListConfig)


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_torchdatas_loader_resumes_in_mid_epoch(path):
    module = pytest.importorskip("torchdata.stateful_dataloader")
    saved, fresh = (module.StatefulDataLoader(range(12), 2, shuffle=True) for _ in range(2))
    batches = iter(saved)
    next(batches)
    save_tree(path, saved)
    assert_trees_close(list(load_tree(path, like=fresh)), list(batches))


@pytest.mark.gpu("torch")
def test_a_run_on_a_gpu_goes_on(path, way, gpu):
    unbroken, resumed = (make_run(device=gpu) for _ in range(2))
    for run in unbroken, resumed:
        run[3] = torch.amp.GradScaler(gpu)
    train(*unbroken)
    save_tree(path, unbroken)
    load_tree(path, like=resumed)
    assert_trees_close(resumed, unbroken, **EXACT)
    assert all(state["exp_avg"].device.type == gpu for state in resumed[1].state.values())
    train(*resumed)
