import logging
import os
import pickle
import re
import socket
import textwrap

import pytest

from utilspace.core import LogFilterType, log_extra_field, log_once, setup_logging

PREAMBLE = """
import logging, os, sys, warnings
from utilspace.core import log_extra_field, logging_configured, setup_logging
log = logging.getLogger("app")
"""


@pytest.fixture
def run(run_python):
    """Return the lines that a new process prints, since logging is set up once per process."""

    def run(source, **variables):
        env = {k: v for k, v in os.environ.items() if not k.endswith(("RANK", "PROCID"))}
        return run_python(PREAMBLE + textwrap.dedent(source), env=env | variables).splitlines()

    return run


def messages(lines):
    return [line.split("\t")[-1] for line in lines]


def test_filter_types_are_strings():
    assert list(LogFilterType) == ["rank0_only", "local_rank0_only", "all_ranks"]
    assert f"{LogFilterType.all_ranks}" == str(LogFilterType.all_ranks) == "all_ranks"
    data = pickle.dumps(LogFilterType.all_ranks)
    assert b"_run" not in data and pickle.loads(data) is LogFilterType.all_ranks


def test_an_unknown_filter_type_is_refused():
    with pytest.raises(ValueError, match=r"one of rank0_only, .* found 'nobody'"):
        setup_logging("nobody")


def test_lines_levels_and_warnings(run):
    source = """
        setup_logging()
        log.debug("hidden")
        log.info("step %d", 3)
        logging.getLogger("urllib3").warning("hidden")
        logging.getLogger("google").info("hidden")
        warnings.warn("careful")
    """
    first, second, *rest = run(source, LOCAL_RANK="2")
    time, *fields = first.split("\t")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}", time)
    assert fields == [f"{socket.gethostname()}:2", "app:8", "INFO", "step 3"]
    assert re.search(r"\tpy.warnings:\d+\tWARNING\t.*careful", second)
    assert "hidden" not in str(rest)


def test_only_the_first_call_counts_unless_forced(run):
    source = """
        print(logging_configured())
        logging.basicConfig(stream=sys.stdout)
        print(logging_configured())
        setup_logging()
        log.warning("once")
        setup_logging("all_ranks")
        log.info("hidden")
        for _ in range(1100):
            setup_logging("all_ranks", force=True)
        log.info("shown")
        logging.root.handlers.clear()
        print(logging_configured())
    """
    assert messages(run(source, RANK="1")) == ["False", "True", "once", "shown", "True"]


@pytest.mark.parametrize(
    ("variables", "talkative"),
    [
        ({}, ["rank0_only", "local_rank0_only", "all_ranks"]),
        ({"RANK": "1", "LOCAL_RANK": "1"}, ["all_ranks"]),
        ({"RANK": "8", "LOCAL_RANK": "0"}, ["local_rank0_only", "all_ranks"]),
        ({"SLURM_PROCID": "1"}, ["local_rank0_only", "all_ranks"]),
    ],
)
def test_who_logs_at_info(run, variables, talkative):
    source = """
        for name in "rank0_only", "local_rank0_only", "all_ranks":
            setup_logging(name, force=True)
            log.info(name)
            log.log(logging.INFO + 1, "above")
    """
    shown = messages(run(source, **variables))
    assert [text for text in shown if text != "above"] == talkative
    assert shown.count("above") == 3


def test_the_rank_is_looked_up_for_each_record_and_can_be_overridden(run):
    source = """
        setup_logging()
        os.environ["RANK"] = "1"
        log.info("hidden")
        log_extra_field("global_rank", 0)
        log.info("overridden")
        log_extra_field("global_rank", None)
        log.info("hidden")
        log_extra_field("global_rank", 0)
        setup_logging(force=True)
        log.info("hidden")
    """
    assert messages(run(source)) == ["overridden"]


def test_extra_fields_reach_any_handler_beside_those_of_an_earlier_factory(run):
    source = """
        def factory(*args, **kwargs):
            record = logging.LogRecord(*args, **kwargs)
            record.trace = "t"
            return record

        logging.setLogRecordFactory(factory)
        log_extra_field("run", "early")
        setup_logging()
        handler = logging.StreamHandler(sys.stdout)
        fields = "%(trace)s %(run)s %(global_rank)d %(local_rank)d"
        handler.setFormatter(logging.Formatter(fields, defaults={"run": "-"}))
        log.addHandler(handler)
        for value in "early", 0, None, None:
            log.info("filtered on our handler only")
            log_extra_field("run", value)
    """
    assert run(source, RANK="3") == ["t early 3 0", "t early 3 0", "t 0 3 0", "t - 3 0"]


def test_records_from_a_later_factory_are_still_filtered_and_shown(run):
    source = """
        setup_logging()
        logging.setLogRecordFactory(logging.LogRecord)
        log.info("hidden")
        log.error("shown")
    """
    assert messages(run(source, RANK="1")) == ["shown"]


def test_no_rank_variable_breaks_logging(run):
    source = """
        import random
        os.environ["RANK"] = os.environ["LOCAL_RANK"] = "x"
        setup_logging()
        log.info("shown")
        names = '''RANK LOCAL_RANK NODE_RANK WORLD_SIZE LOCAL_WORLD_SIZE PMI_RANK MPI_LOCALRANKID
            OMPI_COMM_WORLD_RANK SLURM_PROCID SLURM_LOCALID SLURM_NTASKS SLURM_PTY_PORT'''.split()
        random.seed(0)
        for _ in range(500):
            for name in names:
                os.environ[name] = random.choice(["", "", "x", "-1", "0", "1", "3", "9" * 15])
            log.warning("shown")
    """
    assert messages(run(source)) == ["shown"] * 501


@pytest.mark.parametrize("name", ["args", "msg"])
def test_an_extra_field_may_not_spoil_the_messages(name):
    with pytest.raises(ValueError, match=name):
        log_extra_field(name, 1)


@pytest.fixture
def logger():
    logger = logging.Logger("once")
    logger.records = []
    logger.addFilter(logger.records.append)
    return logger


def test_log_once_tells_messages_apart_by_logger_level_and_arguments(logger):
    for _ in range(2):
        log_once(logger, "a %s", 1)
        log_once(logger, "a %s", [2], extra={"unhashable": []})
        log_once(logger, "a %s", 1, level=logging.ERROR)
        log_once(logger, "100%")
    shown = [(record.levelname, record.getMessage()) for record in logger.records]
    assert shown == [("INFO", "a 1"), ("INFO", "a [2]"), ("ERROR", "a 1"), ("INFO", "100%")]
    log_once(logging.LoggerAdapter(logger), "100%")
    assert len(logger.records) == 5


def test_log_once_names_its_caller(logger):
    def helper():
        log_once(logger, "indirect", stacklevel=2)

    log_once(logger, "direct")
    helper()
    assert [record.funcName for record in logger.records] == ["test_log_once_names_its_caller"] * 2


def test_log_once_does_not_count_what_was_switched_off(logger):
    for logger.disabled in True, False:
        log_once(logger, "late")
    assert len(logger.records) == 1


def test_log_once_remembers_thousands_of_messages(logger):
    for n in [*range(2000), *range(2000)]:
        log_once(logger, "shard %d", n)
    assert len(logger.records) == 2000
