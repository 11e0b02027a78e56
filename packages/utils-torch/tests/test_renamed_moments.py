"""After `rename`, moments are with the weights that they were saved with."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as dcp_state

from utilspace.torch import assert_trees_close, load_tree, save_tree

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:TypedStorage")

SWAP, NEW_NAME = {"a": "b", "b": "a"}, {"a": "c"}


def make(layers, named=None, groups=False):
    model = nn.ModuleDict({name: nn.Linear(2, 2) for name in layers})
    parameters = model.parameters() if named is None else model.named_parameters(named)
    parameters = [{"params": x.parameters()} for x in model.values()] if groups else parameters
    try:
        return {"model": model, "optimizer": torch.optim.AdamW(parameters)}
    except TypeError:
        pytest.skip("optimizers take names from torch 2.6 on")


def save(path, form, layers="ab", **options):
    state = make(layers, **options)
    model, optimizer = state.values()
    sum(x.square().sum() for x in model.parameters()).backward()
    optimizer.step()
    if form == "npz":
        save_tree(path, state)
    elif form == "torch":
        torch.save({key: each.state_dict() for key, each in state.items()}, path)
    else:
        how = dcp_state.StateDictOptions(flatten_optimizer_state_dict=form == "flat")
        parts = dcp_state.get_state_dict(model, optimizer, options=how)
        dcp.save(dict(zip(state, parts, strict=True)), checkpoint_id=path)
    return state


def renaming(names, within=""):
    def rename(path):
        parts = [names.get(part, part) for part in path.split(".")]
        return ".".join(parts) if path.startswith(within) else path

    return rename


def check(new, old, names):
    for name, layer in old["model"].items():
        own = new["model"][names.get(name, name)]
        assert_trees_close(own, layer, rtol=0, atol=0)
        for x, saved in zip(own.parameters(), layer.parameters(), strict=True):
            moments = new["optimizer"].state[x], old["optimizer"].state[saved]
            assert_trees_close(*moments, rtol=0, atol=0)


@pytest.mark.parametrize("within", ["model.", ""])
@pytest.mark.parametrize(("layers", "names"), [("ab", SWAP), ("bc", NEW_NAME)])
@pytest.mark.parametrize(
    ("form", "named"), [("npz", None), ("dcp", None), ("flat", None), ("dcp", ""), ("torch", "")]
)
def test_moments_follow_their_weights(tmp_path, form, named, layers, names, within):
    old, new = save(tmp_path / "old", form, named=named), make(layers, named)
    load_tree(tmp_path / "old", like=new, rename=renaming(names, within))
    check(new, old, names)


@pytest.mark.parametrize("within", ["model.", ""])
@pytest.mark.parametrize("form", ["dcp", "flat"])
def test_a_renamed_layer_has_its_group(tmp_path, form, within):
    old, new = save(tmp_path / "old", form, groups=True), make("ba", groups=True)
    load_tree(tmp_path / "old", like=new, rename=renaming(SWAP, within))
    check(new, old, SWAP)


@pytest.mark.parametrize("form", ["dcp", "flat"])
def test_the_optimizer_may_move_too_and_a_layer_be_new(tmp_path, form):
    old, new = save(tmp_path / "old", form), make("dcb")
    like = {"model": new["model"], "opt": new["optimizer"]}
    rename = renaming(NEW_NAME | {"optimizer": "opt"})
    with pytest.warns(RuntimeWarning, match=r"kept as they were, 2: .*d\.weight"):
        load_tree(tmp_path / "old", like=like, rename=rename, strict=False)
    check(new, old, NEW_NAME)
    assert new["model"]["d"].weight not in new["optimizer"].state


def test_an_optimizer_on_its_own_goes_by_the_new_names(tmp_path):
    old, new = save(tmp_path / "old", "dcp"), make("ab", named="")
    for key, like in new.items():
        load_tree(tmp_path / "old", select=key, like=like, rename=renaming(SWAP))
    check(new, old, SWAP)


def test_groups_name_the_new_keys(tmp_path):
    save(tmp_path / "old", "dcp", "a")
    state = load_tree(tmp_path / "old", rename=renaming(NEW_NAME))["optimizer"]
    assert sorted(state["state"]) == sorted(state["param_groups"][0]["params"])
    assert sorted(state["state"]) == ["c.bias", "c.weight"]


class AppState:
    """As in DCP's tutorial."""

    def __init__(self, parts, is_flat=False):
        self.parts = parts
        self.options = dcp_state.StateDictOptions(flatten_optimizer_state_dict=is_flat)

    def state_dict(self):
        states = dcp_state.get_state_dict(*self.parts.values(), options=self.options)
        return dict(zip(self.parts, states, strict=True))

    def load_state_dict(self, state):
        weights, moments = state["model"], state["optimizer"]
        dcp_state.set_state_dict(
            *self.parts.values(),
            model_state_dict=weights,
            optim_state_dict=moments,
            options=self.options,
        )


@pytest.mark.parametrize("within", ["model.", ""])
@pytest.mark.parametrize(("layers", "names"), [("ab", SWAP), ("bc", NEW_NAME)])
def test_an_owner_gets_them_under_its_own_names(tmp_path, layers, names, within):
    old, new = save(tmp_path / "old", "dcp"), make(layers)
    load_tree(tmp_path / "old", like=AppState(new), rename=renaming(names, within))
    check(new, old, names)


def test_an_owner_of_the_flat_form_needs_its_paths_renamed_too(tmp_path):
    old, new = save(tmp_path / "old", "flat"), make("ab")
    with pytest.raises(ValueError, match="rename the optimizer's paths too"):
        load_tree(tmp_path / "old", like=AppState(new, True), rename=renaming(SWAP, "model."))
    load_tree(tmp_path / "old", like=AppState(new, True), rename=renaming(SWAP))
    check(new, old, SWAP)


@pytest.mark.parametrize("named", [None, "net"])
def test_position_counts_only_while_the_order_is_the_same(tmp_path, named):
    old, new = save(tmp_path / "old", "torch", named=named), make("cb", named)
    load_tree(tmp_path / "old", like=new, rename=renaming(NEW_NAME))
    check(new, old, NEW_NAME)
    for layers, names in ("ab", SWAP), ("bc", NEW_NAME):
        with pytest.raises(ValueError, match="`rename` changes the order"):
            load_tree(tmp_path / "old", like=make(layers, named), rename=renaming(names))


def test_position_does_not_count_once_a_layer_is_missing(tmp_path):
    old, new = save(tmp_path / "old", "torch"), make("bc")
    with pytest.warns(RuntimeWarning, match="optimizer"):
        load_tree(tmp_path / "old", like=new, strict=False)
    assert_trees_close(new["model"]["b"], old["model"]["b"], rtol=0, atol=0)
    assert not new["optimizer"].state


def test_position_counts_beside_a_layer_of_another_shape(tmp_path):
    old, new = save(tmp_path / "old", "torch"), make("ab")
    new["model"]["b"] = nn.Linear(2, 5)
    new["optimizer"] = torch.optim.AdamW(new["model"].parameters())
    with pytest.warns(RuntimeWarning, match=r"b\.weight"):
        load_tree(tmp_path / "old", like=new, strict=False)
    del old["model"]["b"]
    check(new, old, {})
