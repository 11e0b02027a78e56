"""The warning that torch no longer starts its loader workers as `Preemption` expects."""

import multiprocessing
import sys
import warnings

import pytest

from utilspace.core import Preemption

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no signal goes to a whole job")


@pytest.fixture
def data():
    return pytest.importorskip("torch.utils.data")


def test_the_installed_torch_fits(data):
    with warnings.catch_warnings(record=True, action="always") as caught, Preemption():
        pass
    assert not caught


def rename_the_signal_setup(data, monkeypatch):
    loop = data._utils.worker._worker_loop
    names = tuple(name.replace("_set_worker_", "_install_") for name in loop.__code__.co_names)
    monkeypatch.setattr(loop, "__code__", loop.__code__.replace(co_names=names))


def remove_the_worker_loop(data, monkeypatch):
    monkeypatch.delattr(data._utils.worker, "_worker_loop")


def start_workers_later(data, monkeypatch):
    iterator = data.dataloader._MultiProcessingDataLoaderIter
    monkeypatch.setattr(iterator, "__init__", lambda self, loader: None)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (rename_the_signal_setup, "_worker_loop"),
        (remove_the_worker_loop, "_worker_loop"),
        (start_workers_later, "_MultiProcessingDataLoaderIter"),
    ],
)
def test_a_changed_torch_gives_a_warning_on_entry(data, monkeypatch, change, name):
    change(data, monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"{name}.*step_loader"), Preemption():
        pass


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_torch_imported_within_the_block_is_checked_too(data, monkeypatch, method):
    remove_the_worker_loop(data, monkeypatch)
    torch = sys.modules["torch"]
    monkeypatch.delitem(sys.modules, "torch")
    child = multiprocessing.get_context(method).Process(target=int)
    with Preemption(), warnings.catch_warnings(record=True, action="always") as caught:
        monkeypatch.setitem(sys.modules, "torch", torch)
        child.start()
    child.join()
    assert any("_worker_loop" in str(warning.message) for warning in caught)


def test_the_adapter_is_not_imported_without_torch(run_python):
    source = """
        import multiprocessing, sys
        from utilspace.core import Preemption
        with Preemption():
            child = multiprocessing.get_context("fork").Process()
            child.start()
            child.join()
        print([name for name in sys.modules if "torch" in name])
    """
    assert run_python(source).strip() == "[]"
