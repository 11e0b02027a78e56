import pytest

from utilspace.core import env_bool, rank_matches_filter


@pytest.mark.parametrize(
    ("text", "value"), [(" Yes ", True), ("1", True), ("OFF", False), ("", None), ("2", None)]
)
def test_a_switch(monkeypatch, text, value):
    monkeypatch.setenv("SWITCH", text)
    assert env_bool("SWITCH", default=None) is value


def test_the_first_switch_that_is_set_decides(monkeypatch):
    for name, text in {"SWITCH_B": "maybe", "SWITCH_C": "no", "SWITCH_D": "yes"}.items():
        monkeypatch.setenv(name, text)
    assert env_bool(["SWITCH_A", "SWITCH_B", "SWITCH_C", "SWITCH_D"], default=True) is False


@pytest.mark.parametrize(
    ("text", "ranks"), [(" ALL", [0, 1, 10]), ("*", [0, 1, 10]), ("10 ,, 0", [0, 10]), ("", [])]
)
def test_rank_filters(text, ranks):
    assert [rank for rank in (0, 1, 10) if rank_matches_filter(text, rank)] == ranks
