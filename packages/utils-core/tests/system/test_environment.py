import logging
import os
import shlex
import string
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace import core


@pytest.fixture(autouse=True)
def own_variables():
    with mock.patch.dict(os.environ):
        for name in ("A", "B", "UNSET", "USER", "TMPDIR", "TEMP", "TMP"):
            os.environ.pop(name, None)
        yield


def test_set_env_var(caplog):
    caplog.set_level(logging.INFO)
    for value, override, result in (
        ("", False, ""),
        ("", True, ""),
        ("2", False, ""),
        ("2", True, "2"),
    ):
        core.set_env_var("A", value, override)
        assert os.environ["A"] == result
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "Set A to ''"),
        ("INFO", "A is already ''"),
        ("WARNING", "Left A at '' instead of setting it to '2'"),
        ("WARNING", "Changed A from '' to '2'"),
    ]


def test_secrets_stay_out_of_the_report(monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("utilspace.core"), "propagate", False)
    monkeypatch.setattr(logging.getLogger("utilspace.core"), "handlers", [])
    for value, override in ("key1", False), ("key1", False), ("key2", False), ("key2", True):
        core.set_env_var("A", value, override=override, secret=True)
    output = capsys.readouterr().out
    assert len(output.splitlines()) == 4
    assert "key" not in output


@pytest.mark.parametrize(("name", "value"), [("A", "postgres-9f2"), ("A_PASSWORD", "1234")])
def test_what_could_be_a_secret_stays_out_unasked(caplog, name, value):
    caplog.set_level(logging.INFO)
    for new, override in (value, False), (value, False), ("1", False), ("1", True):
        core.set_env_var(name, new, override)
    assert len(caplog.messages) == 4 and value not in "".join(caplog.messages)


@pytest.mark.parametrize("function", [core.eval_shell_str, core.expand_env_vars])
@pytest.mark.parametrize("end", ["$UNSET '", "$ '"])
def test_errors_hide_the_credentials_of_their_text(function, end):
    with pytest.raises(ValueError, match=r"curl https://\*+@host/a "):
        function(f"curl https://me:pw@host/a {end}")


def test_override_env_var():
    os.environ["A"] = ""
    with pytest.raises(LookupError, match="own"), core.override_env_var("A", "1"):
        with core.override_env_var("A", "2"), core.override_env_var("B", "3"):
            assert os.environ["A"] + os.environ.pop("B") == "23"
        raise LookupError("own " + os.environ["A"])
    assert os.environ["A"] == ""
    assert "B" not in os.environ


@pytest.mark.parametrize(
    ("prefix", "left", "notes"),
    [("/opt/a", "/opt/ab::lib", 2), ("/opt/a//", "/opt/ab::lib", 2), ("/", ":lib", 3)],
)
def test_cleanup_env_var_path(capsys, prefix, left, notes):
    os.environ.update(A="/opt/a/:/opt/ab::/opt//a/lib:lib", B="/opt/a")
    core.cleanup_env_var_path("A", prefix)
    assert (os.environ["A"], len(capsys.readouterr().out.splitlines())) == (left, notes)
    core.cleanup_env_var_path("B", prefix)
    core.cleanup_env_var_path("UNSET", prefix)
    assert (os.environ["B"], os.environ.get("UNSET")) == ("", None)


def test_an_empty_prefix_is_rejected():
    with pytest.raises(ValueError, match="path_prefix"):
        core.cleanup_env_var_path("PATH", "")


def test_only_a_whole_token_is_a_variable():
    os.environ["A"] = "x y"
    assert [core.eval_shell_env(token) for token in ("$A", "${A}", "$UNSET")] == ["x y", "x y", ""]
    for token in ("a$A", "$A/b", "${A", "$", "$A\n"):
        assert core.eval_shell_env(token) == token
        assert core.eval_shell_str([token]) == [token]


def test_a_name_that_no_shell_allows_counts_if_it_is_set():
    os.environ["RUN-ID"] = "a b"
    assert core.eval_shell_env("$RUN-ID") == "a b"
    assert core.eval_shell_str("$RUN-ID $RUN-NO") == ["a", "b", "$RUN-NO"]


def test_eval_shell_str():
    os.environ.update(A="-a 'b c' ${B} $B", B="d")
    assert core.eval_shell_str("run $A $UNSET -k=$B") == ["run", "-a", "b c", "d", "d", "-k=$B"]
    assert core.eval_shell_str(lambda: ("x y", lambda: "$B", "")) == ["x y", "d", ""]


@pytest.mark.parametrize(
    ("argument", "error", "message"),
    [
        (None, TypeError, "NoneType"),
        ([1], TypeError, "found 1"),
        ("$A", ValueError, r"\$A -> \$B -> \$A"),
        ("it's", ValueError, "it's"),
        ("$TMP", ValueError, r"value of \$TMP"),
    ],
)
def test_what_eval_shell_str_rejects(argument, error, message):
    os.environ.update(A="x $B", B="$A", TMP="'")
    with pytest.raises(error, match=message):
        core.eval_shell_str(argument)


@given(st.lists(st.text("aé \t\n'\"\\#*;")))
def test_quoted_arguments_come_back(words):
    assert core.eval_shell_str(shlex.join(words)) == words


def test_variables_that_always_have_a_value():
    os.environ.update(TMP="/scratch", TEMP="")
    assert core.expand_env_vars("$TMPDIR/$TEMP/$USER") == "/scratch//" + core.get_login_username()


@given(st.text("${}AB1_é/"))
def test_expansion_agrees_with_string_template(text):
    os.environ.update(A=r"$B\1", A1="")
    try:
        expected = string.Template(text).substitute(os.environ)
    except (KeyError, ValueError):
        with pytest.raises(ValueError, match=r"stray|not set"):
            core.expand_env_vars(text)
    else:
        assert core.expand_env_vars(text) == expected


def test_expansion():
    os.environ["A"] = r"$B\1"
    assert core.expand_env_vars("${A}_$$A$Aé") == r"$B\1_$A$B\1é"
    with pytest.raises(ValueError, match="variable UNSET"):
        core.expand_env_vars("a/$UNSET")
    with pytest.raises(ValueError, match="position 1"):
        core.expand_env_vars("5$")
