from types import SimpleNamespace

import pytest

from utilspace.core import BackendEngine, set_global_config


@pytest.fixture(autouse=True)
def unselected(monkeypatch):
    monkeypatch.setattr(BackendEngine, "selected_engine", None)
    yield
    set_global_config(None)


@pytest.mark.parametrize(
    "wrap", [dict, lambda items: SimpleNamespace(value=items.get, bool=items.get)]
)
@pytest.mark.parametrize(
    ("config", "options", "number"),
    [
        ({"backend": "jax"}, {"engine": 3}, 3),
        ({"backend": "tensorflow-net-dict"}, {}, 1),
        ({"backend": "tensorflow"}, {"default_fallback_engine": 3}, 2),
        ({"backend": "torch", "use_tensorflow": True}, {}, 3),
        ({"use_tensorflow": True}, {"default_fallback_engine": 3}, 1),
        ({}, {"default_fallback_engine": 4}, 4),
    ],
)
def test_priorities(wrap, config, options, number):
    set_global_config({"backend": "tensorflow"})
    BackendEngine.select_engine(config=wrap(config), **options)
    assert BackendEngine.selected_engine == BackendEngine.get_selected_engine() == number
    assert BackendEngine.is_tensorflow_selected() is (number < 3)
    assert BackendEngine.is_torch_selected() is (number == 3)
    assert BackendEngine.is_jax_selected() is (number == 4)


def test_a_query_falls_back_on_the_global_config():
    with pytest.raises(RuntimeError, match="no backend is selected"):
        BackendEngine.is_torch_selected()
    set_global_config({"backend": "torch"})
    assert BackendEngine.is_torch_selected()


@pytest.mark.parametrize("options", [{"config": {"backend": "abacus"}}, {"engine": "abacus"}])
def test_an_unknown_backend_changes_nothing(options):
    BackendEngine.select_engine(engine=BackendEngine.Jax)
    with pytest.raises(ValueError, match="abacus"):
        BackendEngine.select_engine(**options)
    assert BackendEngine.is_jax_selected()
