import pickle

import pytest

from utilspace.core import BehaviorVersion, NotSpecified, validate_broadcast_all_sources


@pytest.fixture(autouse=True)
def initial_state():
    saved = BehaviorVersion._get_state()
    BehaviorVersion._reset()
    yield
    BehaviorVersion._reset(saved)


def state():
    return BehaviorVersion.get(), BehaviorVersion.get_if_set(), BehaviorVersion.is_set()


def test_the_minimum_serves_until_a_version_is_set():
    BehaviorVersion.set(None)
    assert state() == (0, None, False)
    BehaviorVersion.set_min_behavior_version(5)
    BehaviorVersion.set_min_behavior_version(2)
    with pytest.raises(ValueError, match="at least 5"):
        BehaviorVersion.set(4)
    with pytest.raises(ValueError, match="38"):
        BehaviorVersion.set_min_behavior_version(39)
    with pytest.raises(TypeError):
        BehaviorVersion.set(7.5)
    assert state() == (5, None, False)


@pytest.mark.parametrize("version", [0, 12])
def test_a_version_is_set_once(version):
    BehaviorVersion.set(version)
    BehaviorVersion.set(version)
    BehaviorVersion.set_min_behavior_version(version)
    for change, value in ("set", 13), ("set", None), ("set_min_behavior_version", 13):
        with pytest.raises(RuntimeError, match=str(version)):
            getattr(BehaviorVersion, change)(value)
    assert state() == (version, version, True)


def test_a_future_version_is_taken_with_a_warning():
    with pytest.warns(UserWarning, match="39"):
        BehaviorVersion.set(39)
    assert BehaviorVersion.get() == 39


def test_require():
    BehaviorVersion.set(7)
    BehaviorVersion.require(True, "fine", 1)
    with pytest.warns(DeprecationWarning) as warned:
        for message in "aba":
            BehaviorVersion.require(False, message, 8)
    assert [(str(w.message)[0], w.filename) for w in warned] == [("a", __file__), ("b", __file__)]
    with pytest.raises(BehaviorVersion.RequirementNotSatisfied) as caught:
        BehaviorVersion.require(False, "a", 7)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert str(copy) == "a (required since behavior_version >= 7)"


def test_callbacks_and_saved_states(monkeypatch):
    seen = []
    monkeypatch.setattr(BehaviorVersion, "reset_callbacks", [lambda: seen.append("reset")])
    changed = [lambda: seen.append(BehaviorVersion.get())]
    monkeypatch.setattr(BehaviorVersion, "handle_new_min_version_callbacks", changed)
    for _ in range(2):
        BehaviorVersion.set_min_behavior_version(3)
        BehaviorVersion.set(9)
    saved = pickle.dumps(BehaviorVersion._get_state())
    BehaviorVersion._reset()
    BehaviorVersion._reset(pickle.loads(saved))
    assert seen == [3, 9, "reset", 0, "reset", 9]


def test_broadcasting():
    message = r"\(a, b\) would be broadcast to c"
    with pytest.warns(DeprecationWarning, match=message):
        validate_broadcast_all_sources(NotSpecified, iter("ab"), "c")
    with pytest.raises(ValueError, match=message):
        validate_broadcast_all_sources(False, "ab", "c")
    BehaviorVersion.set(4)
    validate_broadcast_all_sources(True, "ab", "c")
    with pytest.raises(BehaviorVersion.RequirementNotSatisfied, match=message):
        validate_broadcast_all_sources(NotSpecified, "ab", "c")
