"""Recording how a run was started, and deciding which process writes."""

import codecs
import errno
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from .._files.atomic import atomic_write
from .._files.paths import StrPath
from .._python.start import START_TIME
from .._ranks.lookup import get_rank
from .._system.environment import count_in_env
from .._system.host import get_hostname
from .config import read_config
from .versions import describe_returnn_version, describe_tensorflow_version

_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def get_utc_start_time_filename_part() -> str:
    """Return the UTC time of the first import of `utilspace.core`, as `YYYY-MM-DD-HH-MM-SS`."""
    return time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(START_TIME))


def log_runtime_info_to_dir(path: StrPath, config: Any) -> None:
    """Record in a directory how this process was started, with copies of its config files.

    `returnn.<start time>.<host>.<pid>.log` gets the time, command line, working directory, host,
    pid and versions; TensorFlow is imported for that, if it is installed. Each config file is
    copied under its base name, with the same facts appended as comments. A file that exists is
    left alone, and a new one appears whole or not at all.

    Args:
        path: The directory, which is created if need be.
        config: An object whose `files` lists the config files. A mapping or None has none.

    Raises:
        OSError: A file cannot be read or written. An exceeded disk quota is only noted on
            stdout, since the run can go on without this record.
    """
    sources = () if isinstance(config, Mapping) else getattr(config, "files", None) or ()
    files = [os.fspath(source) for source in sources]
    facts = _facts(files)
    log = f"returnn.{get_utc_start_time_filename_part()}.{get_hostname()}.{os.getpid()}.log"
    try:
        os.makedirs(path, exist_ok=True)
        for name, source in [(log, None), *((os.path.basename(file), file) for file in files)]:
            target = os.path.join(path, name)
            if not os.path.lexists(target):
                content = _annotated(source, facts) if source else _encode(["Run record", *facts])
                with atomic_write(target, "wb") as file:
                    file.write(content)
    except OSError as error:
        if error.errno != errno.EDQUOT:
            raise
        print(f"Could not record the run in {os.fspath(path)}: {error}")


def should_write_to_disk(config: Any) -> bool:
    """Tell whether this process is the one to save checkpoints and results.

    It is not in a `dry_run`; under `torch_profile`, unless that is a dict whose
    `exit_after_profile` is false; nor on a rank other than 0 if the config has
    `torch_distributed` or `use_horovod`. The rank comes from a process group that is already
    running, else from the launcher's variables; no group is started.

    Args:
        config: A mapping or a RETURNN `Config`.

    Examples:
        >>> should_write_to_disk({}), should_write_to_disk({"dry_run": True})
        (True, False)
    """
    if read_config(config, "is_true", "dry_run", False):
        return False
    if read_config(config, "is_true", "torch_profile", False):
        profile = read_config(config, "typed_value", "torch_profile")
        if not isinstance(profile, Mapping) or profile.get("exit_after_profile", True):
            return False
    if read_config(config, "typed_value", "torch_distributed") is not None and get_rank():
        return False
    return not (read_config(config, "is_true", "use_horovod", False) and _horovod_rank())


def _horovod_rank() -> int:
    for framework in ("torch", "tensorflow", "keras", "mxnet"):
        horovod = sys.modules.get(f"horovod.{framework}")
        if horovod and horovod.is_initialized():
            return int(horovod.rank())
    names = ("HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
    return next((count_in_env(name) for name in names if os.environ.get(name)), 0)


def _facts(files: list[str]) -> list[str]:
    facts = {
        "Time": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(START_TIME)),
        "Call": sys.argv,
        "Path": os.getcwd(),
        "Hostname": get_hostname(),
        "PID": os.getpid(),
        "Returnn": describe_returnn_version(),
        "TensorFlow": describe_tensorflow_version(),
        "Config files": files,
    }
    # A line break in a value would end the comment, and turn the rest into code.
    return [" ".join(f"{label}: {value}".splitlines()) for label, value in facts.items()]


def _annotated(source: str, facts: list[str]) -> bytes:
    """Return the file's own bytes, followed by the facts as comments in its encoding."""
    with open(source, "rb") as file:
        content = file.read()
    encoding = _UTF16.get(content[:2], "utf-8")
    is_json = content.decode(encoding, "replace").removeprefix("\ufeff").startswith("{")
    comments = [f"{'//' if is_json else '#'} {fact}" for fact in facts]
    return content + _encode(["", "", "", *comments], encoding)


def _encode(lines: list[str], encoding: str = "utf-8") -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(encoding, "backslashreplace")
