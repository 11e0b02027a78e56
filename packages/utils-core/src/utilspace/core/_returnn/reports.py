"""Recording how a run was started, and deciding which process writes."""

import errno
import os
import sys
import time
from collections.abc import Mapping

from .._files.atomic import atomic_write
from .._files.paths import StrPath
from .._files.permissions import as_private_as
from .._files.text import read_text
from .._python.start import START_TIME
from .._ranks.lookup import get_rank
from .._system.host import get_hostname
from .._text.secrets import hide_in_arguments
from .config import Config, read_config
from .versions import describe_returnn_version, describe_tensorflow_version


def get_utc_start_time_filename_part() -> str:
    """Return the UTC time of the first import of `utilspace.core`, as `YYYY-MM-DD-HH-MM-SS`."""
    return time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(START_TIME))


def log_runtime_info_to_dir(path: StrPath, config: Config) -> None:
    """Record in a directory how this process was started, with copies of its config files.

    `returnn.<start time>.<host>.<pid>.log` gets the time, command line, working directory, host,
    pid and versions; TensorFlow is imported for that, if it is installed. Each config file is
    copied under its base name as UTF-8, with the same facts appended as comments. A file that
    exists is left alone, and a new one appears whole or not at all.

    A copy is no more readable than its config file. The command line has `****` in place of
    credentials: the user and query of a URL, or the value of an option such as `--token`.

    Args:
        path: The directory, which is created if need be.
        config: An object whose `files` lists the config files. A mapping or None has none.

    Raises:
        OSError: A file cannot be read or written. An exceeded disk quota is only noted on
            stdout, since the run can go on without this record.
        ValueError: A config file is not in UTF-8, UTF-16 or UTF-32.
    """
    files = _config_files(config)
    facts = _facts(files)
    log = f"returnn.{get_utc_start_time_filename_part()}.{get_hostname()}.{os.getpid()}.log"
    try:
        os.makedirs(path, exist_ok=True)
        target = os.path.join(path, log)
        if not os.path.lexists(target):
            _write(target, ["Run record", *facts])
        for source in files:
            target = os.path.join(path, os.path.basename(source))
            if not os.path.lexists(target):
                with as_private_as(source):
                    _write(target, _with_comments(source, facts))
    except OSError as error:
        if error.errno != errno.EDQUOT:
            raise
        print(f"Could not record the run in {os.fspath(path)}: {error}")


def should_write_to_disk(config: Config) -> bool:
    """Tell whether this process is the one to save checkpoints and results.

    The answer is False in a `dry_run`; under `torch_profile`, unless that is a dict whose
    `exit_after_profile` is false; and on a rank other than 0 if the config has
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
    if read_config(config, "typed_value", "torch_distributed") is not None and get_rank() != 0:
        return False
    if read_config(config, "is_true", "use_horovod", False):
        return _horovod_rank() == 0
    return True


def _horovod_rank() -> int:
    for framework in ("torch", "tensorflow", "keras", "mxnet"):
        horovod = sys.modules.get(f"horovod.{framework}")
        if horovod and horovod.is_initialized():
            return int(horovod.rank())
    return get_rank()


def _config_files(config: Config) -> list[str]:
    if isinstance(config, Mapping):
        return []
    files = getattr(config, "files", None) or []
    return [os.fspath(file) for file in files]


def _facts(files: list[str]) -> list[str]:
    facts = {
        "Time": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(START_TIME)),
        "Call": hide_in_arguments(sys.argv),
        "Path": os.getcwd(),
        "Hostname": get_hostname(),
        "PID": os.getpid(),
        "Returnn": describe_returnn_version(),
        "TensorFlow": describe_tensorflow_version(),
        "Config files": files,
    }
    # A line break in a value would end the comment, and turn the rest into code.
    return [" ".join(f"{label}: {value}".splitlines()) for label, value in facts.items()]


def _with_comments(source: str, facts: list[str]) -> list[str]:
    """Return the text of a config file, and then the facts as comments in its language."""
    text = read_text(source)
    mark = "//" if text.startswith("{") else "#"
    return [text, "", "", *(f"{mark} {fact}" for fact in facts)]


def _write(path: str, lines: list[str]) -> None:
    with atomic_write(path, "wb") as file:
        for line in lines:  # a path or an argument may have undecodable bytes
            file.write(f"{line}\n".encode(errors="backslashreplace"))
