import os

import pytest

from utilspace.core import Checkpoints, load_tree, save_tree, tree_map
from utilspace.core.backend import write_npz

omegaconf = pytest.importorskip("omegaconf")
pytestmark = pytest.mark.framework
OmegaConf = omegaconf.OmegaConf

SECRET = "s3cr3t-value"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("A", SECRET)
    monkeypatch.setenv("LIST", f"[1, {SECRET}]")
    monkeypatch.setenv("MAP", f"{{inner: {SECRET}}}")
    register = OmegaConf.register_resolver
    if omegaconf.__version__ < "2.4":
        register = OmegaConf.register_new_resolver
    register("vault", os.getenv)
    register("twice", lambda number: 2 * number)
    yield
    OmegaConf.clear_resolvers()


def config_with(value):
    known = {
        "token": "${oc.env:A}",
        "name": "token",
        "size": 3,
        "map": "${oc.decode:${oc.env:MAP}}",
    }
    nested = {"list": [0, "${token}"], "by_number": {1: "${token}"}, "alias": "${list}"}
    return OmegaConf.create({**known, **nested, "part": {"near": "${token}", "value": value}})


@pytest.mark.parametrize(
    "value",
    [
        "${oc.env:A}",
        "${ oc.env : A,none}",
        "https://${token}@host",
        "${.near}",
        "${..token}",
        "${list[1]}",
        "${alias.1}",
        "at ${map}",
        "${${name}}",
        "${oc.select:token,none}",
        "${oc.decode:${oc.env:LIST}}",
        "${vault:A}",
        ["${token}", {"deep": "${oc.env:A}"}],
    ],
    ids=str,
)
def test_the_environment_is_not_stored_but_is_read_again(tmp_path, value):
    config = config_with(value)
    assert SECRET in str(OmegaConf.to_container(config.part, resolve=True)["value"])
    save_tree(tmp_path / "whole.npz", tree_map(lambda leaf: leaf, {"config": config}))
    save_tree(tmp_path / "part.safetensors", config.part)
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert load_tree(tmp_path / "part.safetensors")["value"] == value
    loaded = load_tree(tmp_path / "whole.npz", like={"config": config_with(value)})["config"]
    assert OmegaConf.to_object(loaded) == OmegaConf.to_object(config)


def test_other_interpolations_are_stored_as_their_values(tmp_path):
    save_tree(tmp_path / "a.npz", config_with(["${size}", "a${size}", "${twice:${size}}"]).part)
    assert load_tree(tmp_path / "a.npz")["value"] == [3, "a3", 6]


def test_a_run_resumes_where_the_variable_is_unset_or_new(tmp_path, monkeypatch):
    with Checkpoints(tmp_path) as run:
        run.save(1, {"config": config_with(1)})
    stored = repr(load_tree(tmp_path))
    assert "oc.env:A" in stored and SECRET not in stored
    monkeypatch.delenv("A")
    config = config_with(0)
    Checkpoints(tmp_path).resume({"config": config})
    monkeypatch.setenv("A", "new")
    assert (config.token, config.part.value) == ("new", 1)


def test_a_file_with_resolved_values_still_loads(tmp_path):
    config = config_with("${oc.decode:${oc.env:LIST}}")
    save_tree(tmp_path / "a.npz", OmegaConf.to_object(config))
    assert load_tree(tmp_path / "a.npz", like=config) == OmegaConf.to_object(config)


def test_a_config_as_flat_arrays(tmp_path):
    config = config_with(["${token}"])
    for arrays in config.part, {"value": config.part.value}:
        write_npz(tmp_path / "a.npz", arrays)
        assert load_tree(tmp_path / "a.npz")["value"].tolist() == ["${token}"]


def test_a_locked_config_is_resumed_in_place_and_stays_locked(tmp_path):
    config = OmegaConf.create({"sizes": [1], "part": {"rate": 1}})
    OmegaConf.set_readonly(config, True)
    OmegaConf.set_struct(config, True)
    saved = {"sizes": [2, 3], "part": {"rate": 2, "added": 3}}
    with Checkpoints(tmp_path) as run:
        run.save(1, OmegaConf.create(saved))
        run.resume(config)
    assert config == saved and OmegaConf.is_readonly(config.part) and OmegaConf.is_struct(config)


def test_a_value_that_is_not_set_yet(tmp_path):
    save_tree(tmp_path / "a.npz", OmegaConf.create({"path": "???"}))
    assert load_tree(tmp_path / "a.npz") == {"path": "???"}
    found = load_tree(tmp_path / "a.npz", like=OmegaConf.create({"path": "a"}))
    assert OmegaConf.is_missing(found, "path")
