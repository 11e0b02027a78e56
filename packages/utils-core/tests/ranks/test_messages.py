import inspect
import warnings

from utilspace.core import warn_once


def test_a_message_is_printed_until_logging_is_set_up(run_python):
    source = """
        import logging, sys
        from utilspace.core import log_or_print
        logger = logging.getLogger("job")
        log_or_print(logger, "100 %s", logging.DEBUG)
        logging.basicConfig(stream=sys.stdout, format="%(filename)s %(message)s")
        log_or_print(logger, "below the level")
        log_or_print(logger, "100 %s", logging.ERROR)
    """
    assert run_python(source) == "100 %s\n<string> 100 %s\n"


def test_the_filter_variable_is_the_one_that_scripts_read(run_python):
    source = """
        import logging, os
        from utilspace.core import LOG_FILTER_TYPE_ENV_VAR, prepare_cli_environment
        os.environ.update({LOG_FILTER_TYPE_ENV_VAR: "all_ranks", "RANK": "1", "WORLD_SIZE": "2"})
        prepare_cli_environment()
        logging.info("from rank one")
    """
    assert "from rank one" in run_python(source)


def test_a_warning_is_given_once_and_names_the_caller():
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            line = inspect.currentframe().f_lineno + 1
            warn_once("no FLOPs for this model")
            warn_once("no FLOPs for this model", FutureWarning, stacklevel=2)
    found = [(warning.category, warning.filename, warning.lineno) for warning in caught]
    assert found == [(UserWarning, __file__, line), (FutureWarning, __file__, line + 1)]
