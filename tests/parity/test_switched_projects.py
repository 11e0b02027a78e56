"""The four projects themselves, as installed and switched as docs/migrating.md says."""

import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from utilspace import core

TRAININGS = Path(__file__).parent / "trainings"
MANUAL = (Path(__file__).parents[2] / "docs/migrating.md").read_text("utf-8")
REPLACEMENTS = dict(re.findall(r"content of `(\S+)` with:\s+```py\n(.*?)```", MANUAL, re.DOTALL))


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    """A folder with copies of the projects, in which the replaced modules hold only our names."""
    folder = tmp_path_factory.mktemp("switched")
    for module, source in REPLACEMENTS.items():
        package = module.partition("/")[0]
        shutil.copytree(Path(importlib.util.find_spec(package).origin).parent, folder / package)
        (folder / module).write_text(source)
    return folder


@pytest.fixture
def run(switched, tmp_path):
    """Run Python in the folder of that side, "original" or "ours", and return its output."""

    def run(side, *arguments):
        env = {**os.environ, "OMP_NUM_THREADS": "1", "TMPDIR": str(tmp_path)}
        if side == "ours":
            env["PYTHONPATH"] = str(switched)
        folder = tmp_path / side
        folder.mkdir(exist_ok=True)
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def assert_equal_training(folder, first, last, rtol=0):
    before = dict(np.load(folder / "ours" / first))
    ours = dict(np.load(folder / "ours" / last))
    core.assert_trees_close(ours, dict(np.load(folder / "original" / last)), rtol=rtol, atol=0)
    assert all(np.isfinite(weight).all() for weight in ours.values())
    assert any((ours[name] != before[name]).any() for name in ours)


def test_the_switch_is_the_one_in_the_manual(run):
    assert len(REPLACEMENTS) == 4
    source = "from returnn.util.basic import hms; print(hms.__module__)"
    assert run("ours", "-c", source) == "utilspace.core\n"
    assert run("original", "-c", source) == "returnn.util.basic\n"


def test_a_star_import_from_returnn_loses_and_hides_nothing(run):
    source = """
        from returnn.config import get_global_config, set_global_config
        from returnn.util.basic import *
        print(get_global_config.__module__, set_global_config.__module__)
        print(os.path.isfile(returnn_root_dir + "/returnn/config.py"))
        print(*sorted(globals()), sep="\\n")
    """
    theirs = run("original", "-c", textwrap.dedent(source)).splitlines()
    ours = run("ours", "-c", textwrap.dedent(source)).splitlines()
    assert ours[:2] == theirs[:2] == ["returnn.config returnn.config", "True"]
    not_offered = {"TheanoFlags", "fwd_compatibility_rng", "start_time"}
    assert set(theirs) - set(ours) == {*not_offered, "K", "T", "V", "annotations"}


def test_returnns_file_cache_recovers_from_a_killed_copy(run, tmp_path):
    (tmp_path / "corpus").write_text("whole")
    source = """
        import os, pathlib
        from returnn.util import file_cache

        def die(source, target):
            pathlib.Path(target).write_text("wh")
            os.utime(target.removesuffix(".copy") + ".returnn-lock")  # as its thread keeps doing
            os.kill(os.getpid(), 9)

        def fetch():
            cache = file_cache.FileCache(cache_directory=os.path.abspath("cache"))
            return pathlib.Path(cache.get_file(os.path.abspath("../corpus"))).read_text()

        file_cache.FileCache._lock_timeout = 0.5
        if os.fork() == 0:
            file_cache._copy_with_prealloc = die
            fetch()
        print("signal", os.WTERMSIG(os.wait()[1]), fetch())
    """
    assert run("ours", "-c", textwrap.dedent(source)).endswith("signal 9 whole\n")


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_returnn_trains_to_the_same_weights(run, tmp_path, backend):
    for side in ("original", "ours"):
        run(side, "-m", "returnn", TRAININGS / "returnn.config", "++backend", backend)
    assert_equal_training(tmp_path, "epoch1.npz", "epoch2.npz")
    assert np.load(tmp_path / "ours/epoch2.npz")["inf_value"] == 1e30

    version = importlib.import_module("returnn").__long_version__
    log = (tmp_path / "ours/log").read_text()
    assert f"version {version}" in log
    assert "Imports of RETURNN init:" in log


def test_olmo_core_trains_to_the_same_weights(run, tmp_path):
    for side in ("original", "ours"):
        assert "Training complete" in run(side, TRAININGS / "olmo.py")
    assert_equal_training(tmp_path, "first.npz", "last.npz")


def test_nerva_jax_trains_to_the_same_weights(run, tmp_path):
    for side in ("original", "ours"):
        run(side, TRAININGS / "nerva.py")
    assert_equal_training(tmp_path, "first.npz", "last.npz")


def test_syna_trains_to_the_same_weights_but_for_rounding(run, tmp_path):
    for side in ("original", "ours"):
        run(side, TRAININGS / "syna_mlp.py")
    assert_equal_training(tmp_path, "first.npz", "last.npz", rtol=1e-6)  # `sum_to` reorders sums


def test_every_name_that_olmo_core_imports_is_offered(run):
    source = """
        import ast, pathlib, olmo_core.utils
        assert olmo_core.utils.seed_all.__module__ == "utilspace.torch"
        names = {
            alias.name
            for path in pathlib.Path(olmo_core.__file__).parent.rglob("*.py")
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom) and node.module == "olmo_core.utils"
            for alias in node.names
        }
        print(len(names) > 20, names - set(vars(olmo_core.utils)))
    """
    assert run("ours", "-c", textwrap.dedent(source)) == "True set()\n"


def test_what_returnn_pickled_before_the_switch_loads(run, tmp_path):
    from returnn.util import basic

    frames = np.arange(12.0).reshape(6, 2) ** 2
    stats = basic.Stats()
    stats.collect(frames[:4])
    stored = [basic.NumbersDict(numbers_dict={"data": 3}, broadcast_value=5), stats, basic.Stats()]
    (tmp_path / "pickle").write_bytes(pickle.dumps(stored))
    (tmp_path / "frame").write_bytes(basic.serialize_object(stored))
    source = f"""
        import pathlib, pickle, numpy as np
        from utilspace import core
        frames = np.array({frames.tolist()})
        for load, name in (pickle.loads, "pickle"), (core.deserialize_object, "frame"):
            numbers, stats, empty = load(pathlib.Path("..", name).read_bytes())
            stats.collect(frames[4:])
            empty.collect(frames)
            assert type(numbers) is core.NumbersDict and type(stats) is core.Stats
            assert (numbers["data"], numbers["other"]) == (3, 5)
            assert numbers.max([numbers, 4])["data"] == 4
            for collected in stats, empty:
                np.testing.assert_allclose(collected.get_mean(), frames.mean(0))
                np.testing.assert_allclose(collected.get_std_dev(), frames.std(0))
            print(name)
    """
    assert run("ours", "-c", textwrap.dedent(source)) == "pickle\nframe\n"
    assert type(core.deserialize_object(basic.serialize_object(stats))) is basic.Stats


def test_an_unswitched_returnn_is_followed(run):
    source = """
        import returnn.__main__ as rnn
        from utilspace import core
        rnn.init_config(extra_updates={"backend": "jax", "behavior_version": 30, "inf_value": 9})
        print(core.BackendEngine.is_jax_selected(), core.BehaviorVersion.get())
        print(core.get_global_inf_value())
    """
    assert run("original", "-c", textwrap.dedent(source)) == "True 30\n9.0\n"
