"""The scripts in examples/ run, and do what they say."""

import re
import subprocess
import sys
from pydoc_data.topics import topics

import pytest

from utilspace.core import assert_trees_close, load_tree


@pytest.fixture
def example(repository, tmp_path):
    def run(name, *args, launcher=(), cwd=tmp_path, code=0):
        command = [sys.executable, *launcher, repository / "examples" / name, *args]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return run


def figure(label, output):
    return float(re.search(rf"{label}: (\d+\.\d+)", output)[1])


def test_quickstart_learns(example, tmp_path):
    output = example("quickstart.py")
    assert figure("BLEU before training", output) < 15
    assert figure("BLEU after training", output) > 50
    assert [file.name for file in (tmp_path / "runs").iterdir()] == ["quickstart.npz"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_quickstart_on_a_file_saved_by_windows(example, tmp_path, encoding):
    (tmp_path / "my text.txt").write_text(topics["objects"], encoding, newline="\r\n")
    output = example("quickstart.py", "my text.txt")
    assert figure("BLEU after training", output) > figure("BLEU before training", output)


@pytest.mark.parametrize(
    ("content", "message"), [(b"a b c d", "found 1"), (b"\xe9", "UTF-8"), (b"a\0b\0", "NUL")]
)
def test_quickstart_refuses_unusable_text(example, tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    assert message in example("quickstart.py", "text", code=1)


def test_torch_learns_and_resumes(example, tmp_path):
    assert figure("held-out accuracy", example("train_torch.py")) > 0.95
    (broken := tmp_path / "broken").mkdir()
    example("train_torch.py", "130", cwd=broken)
    assert "starting after step 130" in example("train_torch.py", cwd=broken)
    resumed, unbroken = (load_tree(folder / "runs/torch") for folder in (broken, tmp_path))
    assert_trees_close(resumed, unbroken, rtol=0, atol=0)


def test_jax_learns_and_resumes(example):
    assert figure("held-out loss", example("train_jax.py", "1")) > 5
    output = example("train_jax.py")
    assert "starts after step 1\n" in output
    assert figure("held-out loss", output) < 3


def test_three_ranks_print_what_one_process_does(example):
    pytest.importorskip("torch", minversion="2.6", reason="FSDP2 is public from torch 2.6 on")
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 3"
    alone = example("evaluate_ranks.py")
    assert float(re.match(r"loss (\S+) on 101 lines\n", alone)[1]) < 1
    assert example("evaluate_ranks.py", launcher=torchrun.split()) == alone
