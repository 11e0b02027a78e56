import math
from types import MappingProxyType, SimpleNamespace

import pytest

from utilspace import core
from utilspace.core._returnn.config import read_config


@pytest.fixture(autouse=True)
def no_config_afterwards():
    yield
    core.set_global_config(None)


@pytest.mark.parametrize("config", [None, {}, {"inf_value": None, "onnx_export": None}])
def test_defaults(config):
    core.set_global_config(config)
    assert core.get_global_config() is config
    assert (core.get_global_inf_value(), core.is_onnx_export_global()) == (math.inf, False)


def test_a_mapping_is_read_at_each_call():
    entries = {}
    core.set_global_config(MappingProxyType(entries))
    entries.update(inf_value="1e30", onnx_export=1)
    assert core.get_global_inf_value() == 1e30
    assert core.is_onnx_export_global() is True


def test_an_object_is_asked_through_its_methods():
    core.set_global_config(SimpleNamespace(float={"inf_value": 9.0}.get, bool={}.get))
    assert (core.get_global_inf_value(), core.is_onnx_export_global()) == (9.0, False)


@pytest.mark.parametrize(
    ("method", "stored", "expected"),
    [
        ("typed_value", {}, {}),
        ("value", 3, "3"),
        ("is_true", [], False),
        ("list", "gpu", ["gpu"]),
        ("list", ("cpu", "gpu"), ["cpu", "gpu"]),
    ],
)
def test_entries_are_converted_as_the_method_would(method, stored, expected):
    assert read_config({"key": stored}, method, "key", "default") == expected


def test_bad_configs_are_explained():
    core.set_global_config({"inf_value": "big"})
    with pytest.raises(ValueError, match=r"'inf_value'.*float.*'big'"):
        core.get_global_inf_value()
    core.set_global_config("train.config")
    with pytest.raises(TypeError, match=r"mapping or has a method bool\(\), found str"):
        core.is_onnx_export_global()
