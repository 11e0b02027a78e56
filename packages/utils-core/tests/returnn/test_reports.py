import errno
import os
import socket
import sys
from types import SimpleNamespace

import pytest

from utilspace import core


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in ("RANK", "SLURM_PROCID", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK"):
        monkeypatch.delenv(name, raising=False)


def test_the_start_is_the_first_import(run_python):
    source = """
        import time
        clock, time.time = time.time, lambda: 86400 + 3723.5
        import utilspace.core
        time.time = clock
        print(utilspace.core.get_utc_start_time_filename_part())
    """
    assert run_python(source, env={**os.environ, "TZ": "XXX-9"}) == "1970-01-02-01-02-03\n"


@pytest.mark.parametrize("config", [None, {"files": ["absent"]}])
def test_the_log(tmp_path, config):
    core.log_runtime_info_to_dir(tmp_path / "a/b", config)
    [log] = (tmp_path / "a/b").iterdir()
    start = core.get_utc_start_time_filename_part()
    assert log.name == f"returnn.{start}.{socket.gethostname()}.{os.getpid()}.log"
    facts = dict(line.split(": ", 1) for line in log.read_text("utf-8").splitlines()[1:])
    assert facts.pop("Time").replace(" ", "-").replace(":", "-") == start
    assert facts == {
        "Call": str(sys.argv),
        "Path": os.getcwd(),
        "Hostname": socket.gethostname(),
        "PID": str(os.getpid()),
        "Returnn": core.describe_returnn_version(),
        "TensorFlow": "<TensorFlow ImportError>",
        "Config files": "[]",
    }


@pytest.mark.parametrize(
    ("text", "encoding", "mark"),
    [
        ("x = 'é'", "utf-8", "# "),
        ("", "utf-8", "# "),
        ("{}\r\n", "utf-8", "// "),
        ("{}", "utf-8-sig", "// "),
        ("{}", "utf-16", "// "),
    ],
)
def test_config_files_are_copied_with_comments(tmp_path, monkeypatch, text, encoding, mark):
    (tmp_path / "two\nlines").mkdir()
    monkeypatch.chdir(tmp_path / "two\nlines")
    source = tmp_path / "a.config"
    source.write_bytes(text.encode(encoding))
    source.chmod(0o444)
    core.log_runtime_info_to_dir("out", SimpleNamespace(files=[source]))
    copy = tmp_path / "two\nlines/out/a.config"
    text = text.replace("\r\n", "\n")
    assert copy.read_bytes().startswith(text.encode())
    assert copy.stat().st_mode & 0o200
    added = copy.read_bytes().decode()[len(text) :].strip().split("\n")
    assert f"{mark}PID: {os.getpid()}" in added
    assert all(line.startswith(mark) for line in added)


def test_a_config_file_in_latin_1_is_refused_by_name(tmp_path):
    (tmp_path / "a.config").write_bytes("x = 'é'".encode("latin-1"))
    config = SimpleNamespace(files=[tmp_path / "a.config"])
    with pytest.raises(ValueError, match=r"a\.config: 0xe9 is not valid UTF-8"):
        core.log_runtime_info_to_dir(tmp_path / "out", config)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "a.config").write_text("x = 1")
    core.log_runtime_info_to_dir(tmp_path, SimpleNamespace(files=[tmp_path / "a.config"]))
    assert (tmp_path / "a.config").read_text() == "x = 1"


def test_only_a_quota_error_is_forgiven(tmp_path, monkeypatch, capsys):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    code = errno.EDQUOT
    core.log_runtime_info_to_dir(tmp_path, {})
    assert os.strerror(code) in capsys.readouterr().out
    code = errno.ENOSPC
    with pytest.raises(OSError, match=os.strerror(code)):
        core.log_runtime_info_to_dir(tmp_path, {})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "wrap", [dict, lambda items: SimpleNamespace(typed_value=items.get, is_true=items.get)]
)
@pytest.mark.parametrize(
    ("config", "variables", "writes"),
    [
        ({}, {"RANK": "1"}, True),
        ({"dry_run": True}, {}, False),
        ({"torch_profile": True}, {}, False),
        ({"torch_profile": {"steps": 3}}, {}, False),
        ({"torch_profile": {"exit_after_profile": False}}, {}, True),
        ({"torch_distributed": {}}, {"RANK": "0", "SLURM_PROCID": "1"}, True),
        ({"torch_distributed": {}}, {"SLURM_PROCID": "1"}, False),
        ({"use_horovod": True}, {"RANK": "1"}, False),
        ({"use_horovod": True}, {"HOROVOD_RANK": "0", "OMPI_COMM_WORLD_RANK": "1"}, True),
        ({"use_horovod": True}, {"OMPI_COMM_WORLD_RANK": "1", "SLURM_PROCID": "0"}, False),
    ],
)
def test_who_writes(monkeypatch, wrap, config, variables, writes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert core.should_write_to_disk(wrap(config)) is writes


@pytest.mark.parametrize("started", [True, False])
def test_a_running_horovod_knows_the_rank(monkeypatch, started):
    horovod = SimpleNamespace(is_initialized=lambda: started, rank=lambda: 2)
    monkeypatch.setitem(sys.modules, "horovod.tensorflow", horovod)
    assert core.should_write_to_disk({"use_horovod": True}) is not started


def test_the_record_spreads_no_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["rnn.py", "++wandb_key", "s3cr3t", "++rate", "0.1"])
    (tmp_path / "a.config").touch(0o600)
    core.log_runtime_info_to_dir(tmp_path / "run", SimpleNamespace(files=[tmp_path / "a.config"]))
    assert (tmp_path / "run/a.config").stat().st_mode & 0o777 == 0o600
    call = "Call: ['rnn.py', '++wandb_key', '****', '++rate', '0.1']"
    assert [call in path.read_text() for path in (tmp_path / "run").iterdir()] == [True, True]
