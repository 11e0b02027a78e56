"""`strict=False`, `rename`, and dotted keys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core import Checkpoints, DamagedFileError, assert_trees_close, load_tree, save_tree
from utilspace.core._trees.walk import leaves_with_paths

EXACT = {"rtol": 0, "atol": 0}


@pytest.fixture(params=["load_tree", "load", "resume"])
def reload(request, tmp_path):
    def save_and_load(saved, like, **options):
        if request.param == "load_tree":
            save_tree(tmp_path / "a.npz", saved)
            return load_tree(tmp_path / "a.npz", like=like, **options)
        with Checkpoints(tmp_path, background=False) as run:
            run.save(1, saved)
            if request.param == "load":
                return run.load(like=like, **options)
            return run.resume(like, **options)[1]

    return save_and_load


def net(value, classes=3):
    return {"body": [np.full(2, value)], "head": {"w": np.full(classes, value), "name": "a"}}


def test_what_fits_is_loaded_and_one_warning_names_the_rest(reload):
    saved, like = net(1) | {"mask": np.ones(1), "old": 2}, net(0, classes=5) | {"new": np.zeros(1)}
    with pytest.raises(ValueError, match="With strict=False"):
        reload(saved, like)
    with pytest.warns(RuntimeWarning) as caught:
        found = reload(saved, like, strict=False)
    assert_trees_close(found, {"body": [np.ones(2)], "head": net(0, 5)["head"], "new": np.zeros(1)})
    [warning] = caught
    assert warning.filename == __file__
    assert "were, 2: head.w has shape (3,) in the file, but (5,) in `like`, new." in str(
        warning.message
    )
    assert "not read, 2: mask, old" in str(warning.message)


def test_layers_that_like_lacks_are_not_read(reload):
    with pytest.warns(RuntimeWarning, match=r"not read, 1: \[1\]"):
        assert_trees_close(reload([np.ones(1)] * 2, [np.zeros(1)], strict=False), [np.ones(1)])


def test_what_is_not_read_may_be_damaged(tmp_path):
    path = tmp_path / "a.npz"
    save_tree(path, {"a": np.ones(2), "b": np.frombuffer(b"unique", "u1")})
    path.write_bytes(path.read_bytes().replace(b"unique", b"broken"))
    with pytest.raises(DamagedFileError):
        load_tree(path)
    with pytest.warns(RuntimeWarning):
        assert load_tree(path, like={"a": np.zeros(2)}, strict=False)["a"].tolist() == [1, 1]


def test_a_load_in_which_nothing_matches_is_an_error(reload):
    with pytest.raises(ValueError, match=r"nothing in it matches .*body\[0\].*model\.body\[0\]"):
        reload({"model": net(1)}, net(0), strict=False)


def test_no_warning_if_all_fits(reload):
    assert_trees_close(reload(net(1), net(0), strict=False), net(1))


def test_rename_moves_and_drops(reload):
    def rename(path):
        seen.append(path)
        return (
            None if path == "mask" else path.replace("encoder.", "body.").replace("out", "head.w")
        )

    seen = []
    saved = {"encoder": [np.ones(2)], "out": np.ones(3), "head": {"name": "a"}, "mask": np.ones(1)}
    assert_trees_close(reload(saved, net(0), rename=rename), net(1))
    assert seen == ["encoder.0", "out", "head.name", "mask"]


@pytest.mark.parametrize(
    ("rename", "error", "message"),
    [
        (lambda path: "a", ValueError, "rename gives 'a' for both 'a' and 'b'"),
        (lambda path: 3, TypeError, r"expected text or None from rename\('a'\), found 3"),
        (lambda path: None, ValueError, "a is missing from the file"),
    ],
)
def test_a_bad_rename(reload, rename, error, message):
    with pytest.raises(error, match=message):
        reload({"a": 1, "b": 2}, {"a": 0}, rename=rename)


def test_what_moves_together_keeps_its_containers(tmp_path):
    inner = {"state": {0: {"step": 1}, 1: {}}, "betas": (0.5, 0.25)}
    save_tree(tmp_path / "a.npz", {"opt": inner, "n": 1})
    found = load_tree(tmp_path / "a.npz", rename=lambda path: path.replace("opt.", "optimizer."))
    assert found == {"optimizer": inner, "n": 1} and type(found) is dict


def test_a_container_may_be_renamed_into_the_root(reload):
    saved, like = {"app": {"a": 1, "b": 2}, "c": 3}, dict.fromkeys("abc", 0)
    found = reload(saved, like, rename=lambda path: path.removeprefix("app."))
    assert found == {"a": 1, "b": 2, "c": 3}


def test_rename_follows_select(tmp_path):
    save_tree(tmp_path / "a.npz", {"model": {"a": 1}})
    assert load_tree(tmp_path / "a.npz", select="model", rename={"a": "b"}.get) == {"b": 1}


NAMES = st.sampled_from(["a", "b", "ab", "c"])
TREES = st.recursive(
    st.integers(0, 9).map(np.array),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2) | st.dictionaries(NAMES, inner, min_size=1)
    ),
    max_leaves=6,
).map(lambda tree: {"root": tree})


def flat(tree):
    return {".".join(map(str, path)): leaf for path, leaf in leaves_with_paths(tree)}


@given(TREES, TREES)
def test_any_tree_fits_its_dotted_keys_and_can_be_renamed_into_any_other(tmp_path_factory, a, b):
    path = tmp_path_factory.getbasetemp() / "dotted.npz"
    for saved, like in (a, flat(a)), (flat(a), a):
        save_tree(path, saved)
        assert repr(load_tree(path, like=like)) == repr(like)
    moves = dict(zip(flat(a), reversed(flat(b)), strict=False))
    if len(moves) == len(flat(b)):
        save_tree(path, a)
        found = load_tree(path, like=b, rename=moves.get)
        assert flat(found) == {new: flat(a)[old] for old, new in moves.items()}


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray
    bias: np.ndarray | None = None
    rate: float = 0.5


class Mlp(NamedTuple):
    layers: tuple
    activation: object = np.tanh


def test_a_flat_file_leaves_the_settings_of_a_nested_model(reload):
    like = Mlp((Linear(np.zeros(2)), Linear(np.zeros(2), np.zeros(1))))
    saved = {"layers.0.weight": np.ones(2), "layers.1.weight": np.ones(2)}
    with pytest.raises(ValueError, match=r"fit: layers\[1\].bias is missing from the file\."):
        reload(saved, like)
    found = reload(saved | {"layers.1.bias": np.ones(1)}, like)
    assert repr(found) == repr(Mlp((Linear(np.ones(2)), Linear(np.ones(2), np.ones(1)))))


def test_torchs_weights_load_into_equinox_and_back(tmp_path):
    torch, jax, eqx = map(pytest.importorskip, ["torch", "jax", "equinox"])
    theirs, again = (
        torch.nn.ModuleDict({"layers": torch.nn.Sequential(*map(torch.nn.Linear, [3, 4], [4, 2]))})
        for _ in range(2)
    )
    save_tree(tmp_path / "a.safetensors", theirs)
    ours = load_tree(tmp_path / "a.safetensors", like=eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0)))
    assert_trees_close(ours.layers[1].weight, theirs["layers"][1].weight, **EXACT)
    save_tree(tmp_path / "b.npz", {"layers": ours.layers})
    load_tree(tmp_path / "b.npz", like=again)
    assert_trees_close(again, theirs, **EXACT)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_torch_model_with_a_new_head_keeps_the_moments_of_its_body(reload, is_wrapped):
    torch = pytest.importorskip("torch")

    class Wrapper:
        def __init__(self, model):
            self.model, self.state_dict = model, model.state_dict
            self.load_state_dict = model.load_state_dict

    def make(classes):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, classes))
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimizer):
        model(torch.ones(2)).sum().backward()
        optimizer.step()

    old, new = make(3), make(5)
    step(*old)
    head = new[0][1].weight.clone()
    with pytest.warns(RuntimeWarning, match=r"were, 2: .*1\.weight.*1\.bias"):
        reload(old, (Wrapper(new[0]) if is_wrapped else new[0], new[1]), strict=False)
    assert_trees_close([new[0][0], new[0][1].weight], [old[0][0], head], **EXACT)
    assert_trees_close(new[1].state[new[0][0].bias], old[1].state[old[0][0].bias], **EXACT)
    assert new[0][1].bias not in new[1].state
    step(*new)


def test_no_weight_of_a_half_precision_module_becomes_infinite(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1).half()
    before = model.weight.clone()
    save_tree(tmp_path / "a.npz", {"weight": torch.ones(1, 1), "bias": torch.tensor([7e4])})
    with pytest.raises(ValueError, match="cannot cast bias: expected values that fit float16"):
        load_tree(tmp_path / "a.npz", like=model)
    assert torch.equal(model.weight, before)
