import logging
import os
import subprocess
import sys
import warnings
from unittest import mock

import pytest

from utilspace.core import (
    excepthook,
    filter_warnings,
    install_excepthook,
    prepare_cli_environment,
    set_env_variables,
)

SCRIPT = """
import logging, logging.config, os, sys, warnings
from utilspace.core import prepare_cli_environment
prepare_cli_environment(*sys.argv[1:])
logging.info("threads: %s", os.environ["OMP_NUM_THREADS"])
warnings.warn("TypedStorage is deprecated")
logging.config.dictConfig({"version": 1})  # disables the loggers that exist
raise KeyError("boom")
"""


@pytest.mark.parametrize(
    ("variable", "arguments", "talks"),
    [("", [], False), ("all_ranks", [], True), ("all_ranks", ["rank0_only"], False)],
)
def test_a_prepared_script_on_rank_one(variable, arguments, talks):
    env = {**os.environ, "RANK": "1", "LOG_FILTER_TYPE": variable}
    env.pop("OMP_NUM_THREADS", None)
    command = [sys.executable, "-c", SCRIPT, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert ("threads: 8" in done.stdout) is talks
    assert done.stdout.count("\tCRITICAL\tUncaught KeyError: 'boom'\nTraceback") == 1
    assert "TypedStorage" not in done.stdout


def test_a_bad_filter_variable_is_named(monkeypatch):
    monkeypatch.setenv("LOG_FILTER_TYPE", "nobody")
    with pytest.raises(ValueError, match=r"LOG_FILTER_TYPE to be one of .* 'nobody'"):
        prepare_cli_environment()


def test_excepthook_logs_once(monkeypatch, caplog):
    monkeypatch.setattr(sys, "excepthook", None)
    install_excepthook()
    assert sys.excepthook is excepthook
    error = ValueError("100% wrong")
    excepthook(ValueError, error, None)
    [record] = caplog.records
    assert (record.levelname, record.message) == ("CRITICAL", "Uncaught ValueError: 100% wrong")
    assert record.exc_info[1] is error


def test_excepthook_leaves_an_interrupt_to_python(caplog, capsys):
    excepthook(KeyboardInterrupt, KeyboardInterrupt(), None)
    assert not caplog.records and "KeyboardInterrupt" in capsys.readouterr().err


def test_excepthook_shows_the_error_while_logging_is_disabled(capsys):
    logging.disable()
    try:
        excepthook(ValueError, ValueError("lost?"), None)
    finally:
        logging.disable(logging.NOTSET)
    assert "ValueError: lost?" in capsys.readouterr().err


PRIVATE = "torch.distributed._all_gather_base is a private function and will be deprecated."
PROTOTYPE = "Synchronization debug mode is a prototype feature and does not yet detect all"


@pytest.mark.parametrize(
    ("category", "message", "module", "ignored"),
    [
        (UserWarning, PRIVATE, "any", True),
        (UserWarning, "TypedStorage is deprecated.", "any", True),
        (FutureWarning, "TypedStorage is deprecated.", "any", False),
        (UserWarning, "Note: TypedStorage is deprecated.", "any", False),
        (UserWarning, "Please use DTensor instead and", "any", True),
        (UserWarning, "TORCH_NCCL_AVOID_RECORD_STREAMS=1 has no effect for", "any", True),
        (UserWarning, PROTOTYPE, "torch.cuda", True),
        (UserWarning, PROTOTYPE, "torch.cuda.amp", False),
        (FutureWarning, "You are using `torch.load` with `weights_only=False` (the", "any", True),
        (FutureWarning, "anything", "flash_attn.ops.triton.layer_norm", True),
        (UserWarning, "anything", "flash_attn.ops.triton.layer_norm", False),
        (FutureWarning, "anything", "any", False),
        (RuntimeWarning, "Failed to load image Python extension", "torchvision.io.image", True),
        (RuntimeWarning, "failed to load the data", "any", False),
    ],
)
def test_filter_warnings(category, message, module, ignored):
    with warnings.catch_warnings(record=True, action="always") as shown:
        filter_warnings()
        warnings.warn_explicit(message, category, "file.py", 1, module)
    assert len(shown) == (0 if ignored else 1)


@pytest.mark.parametrize("given", [{}, {"OMP_NUM_THREADS": "3"}, {"TOKENIZERS_PARALLELISM": ""}])
def test_set_env_variables_fills_in_what_is_unset(given):
    with mock.patch.dict(os.environ, given, clear=True):
        set_env_variables()
        assert os.environ == {"OMP_NUM_THREADS": "8", "TOKENIZERS_PARALLELISM": "false"} | given


@pytest.mark.parametrize(("threads", "warns"), [("1", False), ("3", True)])
def test_torchruns_own_thread_count_is_no_conflict(caplog, threads, warns):
    with mock.patch.dict(os.environ, {"OMP_NUM_THREADS": threads}, clear=True):
        set_env_variables()
    assert ("WARNING" in caplog.text) is warns
