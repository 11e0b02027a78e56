"""Core inside a stand-in for RETURNN. The parity tests run it inside the real one."""

import io
import sys
from types import SimpleNamespace

import pytest

from utilspace import core
from utilspace.core._returnn import cache_manager


class Config(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.typed_dict = {"config": self}


@pytest.fixture
def returnn(monkeypatch):
    """Return a function that makes one of RETURNN's modules look imported."""

    def add(name, **attributes):
        module = SimpleNamespace(**attributes)
        monkeypatch.setitem(sys.modules, f"returnn.{name}", module)
        return module

    monkeypatch.setitem(sys.modules, "returnn", SimpleNamespace(__long_version__="1.2026+git.abc"))
    monkeypatch.setattr(core.BackendEngine, "selected_engine", None)
    yield add
    core.set_global_config(None)
    core.BehaviorVersion._reset()


def test_the_version_is_returnns(returnn):
    assert core.describe_returnn_version() == "1.2026+git.abc"


def test_its_config_is_read_unless_we_were_given_one(returnn):
    config = Config(inf_value=1e30, onnx_export=True, backend="jax")
    returnn("config", get_global_config=lambda raise_exception: config)
    assert (core.get_global_inf_value(), core.is_onnx_export_global()) == (1e30, True)
    assert core.BackendEngine.is_jax_selected()
    core.set_global_config({"inf_value": 5})
    assert (core.get_global_inf_value(), core.is_onnx_export_global()) == (5, False)


def test_only_its_configs_run_by_its_rules(returnn):
    returnn("config", Config=Config)
    namespace = Config().typed_dict
    source = "def step(model: Model): ..."
    core.custom_exec(source, "train.config", namespace, namespace)
    assert namespace["step"].__annotations__ == {"model": "Model"}
    assert namespace["__package__"] == "returnn"

    other = {"config": Config(), "Model": int}
    core.custom_exec(source, "other.py", other, other)
    assert other["step"].__annotations__ == {"model": int}
    assert "__package__" not in other


def test_its_frontend_is_set_up_when_asked_for(returnn):
    core.BackendEngine.select_engine(engine=core.BackendEngine.Torch)  # no frontend is in use
    selected = []
    returnn("frontend", select_backend=selected.append)
    core.BackendEngine.select_engine(config={"backend": "torch"}, _select_rf_backend=False)
    for backend in ("jax", "torch", "tensorflow", "tensorflow-net-dict"):
        core.BackendEngine.select_engine(config={"backend": backend})
    assert selected == ["jax", "torch", "tf", "returnn_layers_tf"]


def test_reports_and_warnings_go_to_its_log(returnn, monkeypatch, capsys):
    warned = []
    log = SimpleNamespace(
        v1=io.StringIO(),
        v3=io.StringIO(),
        v4=io.StringIO(),
        print_warning=warned.append,
        print_deprecation_warning=lambda text, behavior_version: warned.append(text),
    )
    returnn("log", log=log)
    with core.ReportImportedDevModules(description="the config"):
        monkeypatch.syspath_prepend("/recipes")
    core.BehaviorVersion.require(False, "old habit", 5)
    core.BehaviorVersion.set(1000)
    assert log.v4.getvalue() == "Imports of the config:\n"
    assert log.v3.getvalue() == "New sys.path entry: /recipes\n"
    assert warned == ["old habit", "behavior_version 1000 is above the latest known one, 38"]
    assert capsys.readouterr().out == ""


def test_warnings_stay_pythons_while_it_is_only_imported(returnn):
    warned = []
    log = SimpleNamespace(print_deprecation_warning=lambda text, **_: warned.append(text))
    returnn("log", log=log)
    with pytest.warns(DeprecationWarning, match="old habit"):
        core.BehaviorVersion.require(False, "old habit", 5)
    with pytest.warns(UserWarning, match="above the latest"):
        core.BehaviorVersion.set(1000)
    returnn("util", BehaviorVersion=core.BehaviorVersion)  # switched, with its log not yet open
    core.BehaviorVersion.require(False, "older habit", 1001)
    assert warned == ["older habit"]


def test_its_own_behavior_version_counts(returnn):
    util = returnn("util", BehaviorVersion=SimpleNamespace(get=lambda: 21))
    with pytest.raises(core.BehaviorVersion.RequirementNotSatisfied):
        core.BehaviorVersion.require(False, "old habit", 21)
    util.BehaviorVersion = core.BehaviorVersion
    assert core.BehaviorVersion.get() == 0


def test_its_file_cache_stands_in_for_cf(returnn, scripts, tmp_path, monkeypatch, capsys):
    def get_file(path):
        if path.endswith("absent"):
            raise FileNotFoundError("no such corpus")
        return f"cache{path}"

    scripts(cf="exit 1")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.delenv("DEBUG", raising=False)
    monkeypatch.setattr(cache_manager, "_cache", None)
    returnn("util.file_cache", get_instance=lambda: SimpleNamespace(get_file=get_file))
    assert core.cf("early") == "early"  # RETURNN is only imported
    returnn("config", get_global_config=lambda raise_exception: Config())
    assert core.cf("corpus") == f"cache{tmp_path / 'corpus'}"
    assert core.cf("absent") == "absent"
    assert "no such corpus" in capsys.readouterr().out


def test_its_copy_of_a_private_file_is_private(returnn, scripts, tmp_path, monkeypatch):
    scripts(cf="exit 1")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.delenv("DEBUG", raising=False)
    (tmp_path / "private").touch(0o600)
    (tmp_path / "copy").touch(0o644)
    monkeypatch.setattr(cache_manager, "_cache", SimpleNamespace(get_file=lambda _: "copy"))
    assert core.cf("private") == "copy" and (tmp_path / "copy").stat().st_mode & 0o777 == 0o600


def test_the_import_report_passes_over_odd_modules(monkeypatch, capsys):
    class Proxy:
        __dict__ = property(lambda self: object())

    with core.ReportImportedDevModules(description="the config"):
        monkeypatch.setitem(sys.modules, "proxy", Proxy())
    assert "Nothing changed" in capsys.readouterr().out
