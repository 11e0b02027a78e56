"""Checkpoints of a run. The scenarios on two processes are in sharded_runs.py."""

import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from utilspace import core
from utilspace.jax import Checkpoints, assert_trees_close

PLATFORMS = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu("jax"))]


def launch(folder, *scenarios):
    """Run both processes, and return their exit codes and all that they wrote to stderr."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith(("_proxy", "rank"))}
    env.update(JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    command = [sys.executable, Path(__file__).with_name("sharded_runs.py"), address]
    with open(folder / "log", "w") as log:
        ranks = [
            subprocess.Popen([*command, rank, folder, *scenarios], env=env, stderr=log)
            for rank in "01"
        ]
    try:
        return [rank.wait(250) for rank in ranks], (folder / "log").read_text()
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.skipif(os.name == "nt", reason="JAX has no collectives there")
def test_two_processes_resume_exactly_and_reshard(tmp_path):
    codes, log = launch(tmp_path, "until_killed")
    assert -signal.SIGKILL in codes, log
    assert Checkpoints(tmp_path / "broken").steps() == [3, 4]
    others = "layouts", "weak_types", "resume_check", "global_totals", "accelerator_paths"
    codes, log = launch(tmp_path, "to_the_end", *others)
    assert codes == [0, 0], log
    broken, unbroken = (core.load_tree(tmp_path / name) for name in ("broken", "unbroken"))
    assert_trees_close(broken, unbroken, rtol=0, atol=0)
    assert broken[0]["w"].all()
    assert broken[1][0] != broken[1][1]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_state_may_be_donated_right_after_a_save(tmp_path, monkeypatch, platform):
    donated, makedirs = threading.Event(), os.makedirs

    def late(path, **options):
        if threading.current_thread() is not threading.main_thread():
            donated.wait(30)
        makedirs(path, **options)

    monkeypatch.setattr(os, "makedirs", late)
    add = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
    tree = {"w": jnp.zeros(1 << 16), "small": jnp.zeros(2, jnp.int4)}
    tree = add(jax.device_put(tree, jax.devices(platform)[0]))
    with Checkpoints(tmp_path) as run:
        run.save(1, tree)
        tree = jax.block_until_ready(add(add(tree)))
        donated.set()
        loaded = run.load(like=jax.eval_shape(lambda: tree))
    assert {value for array in loaded.values() for value in array.tolist()} == {1}


def test_a_deleted_array_is_named(tmp_path):
    array = jnp.ones(2)
    array.delete()
    with pytest.raises(ValueError, match=r"cannot save w: .*deleted"):
        Checkpoints(tmp_path).save(1, {"w": array})
