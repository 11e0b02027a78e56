"""A bucket that is missing, refuses, throttles or drops requests, and a process that forks."""

import itertools
import socket
import sys
import time
from pathlib import Path

import pytest

from utilspace.core import load_tree, save_tree
from utilspace.core._stores import lease
from utilspace.core._stores.bucket import client
from utilspace.core._stores.lookup import store_of


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PATIENCE", 0.05)
    monkeypatch.setattr(client, "PATIENCE", 0.05)


def check_is_no_empty_folder(url, message):
    store = store_of(url)
    for call in store.list, store.is_folder, store.open, load_tree, lambda _: save_tree(url, 1):
        with pytest.raises(OSError, match=message) as caught:
            call(url)
        assert not isinstance(caught.value, FileNotFoundError)
        assert url in str(caught.value) and "testing" not in str(caught.value)
        assert not isinstance(caught.value.__context__, Exception)


def test_a_missing_bucket(s3):
    check_is_no_empty_folder("s3://missing/run", "the bucket does not exist")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_an_unreachable_server(loopback_only, impatient, scheme):
    check_is_no_empty_folder(f"{scheme}://tests/run", "cannot reach http://127.0.0.1:9: .*refused")


@pytest.mark.parametrize("fault", [(403, "AccessDenied"), (404, "Other"), (503, "SlowDown")])
def test_a_refusal(s3, wire, impatient, fault):
    wire.fault = lambda request: fault  # whose reply quotes the request, with its key
    check_is_no_empty_folder(s3, f"answers {fault[0]}")


def test_tests_reach_no_other_address(loopback_only, impatient, monkeypatch):
    with socket.create_server(("127.0.0.2", 0)) as other:
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*other.getsockname()))
        check_is_no_empty_folder("s3://tests/run", "cannot reach")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_file_loads_without_the_right_to_list(s3, wire):
    save_tree(f"{s3}/run/a.npz", 7)
    wire.fault = lambda request: (403, "AccessDenied") if "list-type" in request.path else None
    assert load_tree(f"{s3}/run/a.npz") == 7
    with pytest.raises(PermissionError):
        load_tree(f"{s3}/run")


def test_passing_faults_are_retried(s3, wire):
    store, url = store_of(s3), f"{s3}/a"
    wire.spoil("PUT", (429, "TooManyRequests"), "drop", "drop the reply")
    store.put(url, b"0123456789")
    wire.spoil("GET", (503, "SlowDown"), "cut the reply", (400, "RequestTimeout"))
    assert store.get(url, 100) == b"0123456789"
    wire.spoil("GET", "cut the reply", (500, "InternalError"))
    assert store.list(s3) == ["a"]
    wire.spoil("POST", "drop the reply")
    store.delete(s3, ["a"])
    assert store.list(s3) == []


def test_each_key_of_a_delete_may_fail_on_its_own(s3, wire):
    def failing(code):
        error = f"<Error><Key>{s3[11:]}/a</Key><Code>{code}</Code><Message>no</Message></Error>"
        return f"<DeleteResult>{error}</DeleteResult>".encode()

    wire.spoil("POST", failing("SlowDown"), *[failing("AccessDenied")] * 2)
    with pytest.raises(PermissionError, match="403 to a delete"):
        store_of(s3).delete(s3, ["a"])


def test_a_web_page_is_no_empty_folder(s3, wire):
    wire.fault = lambda request: b"<!doctype html><html><body><p>Sign in</p></body></html>"
    with pytest.raises(OSError, match="is no object store"):
        store_of(s3).list(s3)


def test_a_server_that_hangs_is_asked_again_with_a_warning(s3, wire, monkeypatch, caplog):
    monkeypatch.setattr(client, "TIMEOUT", 0.2)
    monkeypatch.setattr(client, "_WARN_AFTER", 0)
    pauses = iter([1])
    wire.fault = lambda request: time.sleep(next(pauses, 0) if request.method == "PUT" else 0)
    save_tree(f"{s3}/a.npz", 7)
    assert "does not answer; trying again" in caplog.text
    assert load_tree(f"{s3}/a.npz") == 7


@pytest.fixture
def leases(s3, wire):
    pair = store_of(s3).lease(s3), store_of(s3).lease(s3)
    yield pair
    wire.fault = lambda request: None
    for each in pair:
        each.release()


def take_over(successor):
    assert successor._claim(successor.watch())  # as after a long silence


@pytest.mark.parametrize("ignored", ["if-match", "if-none-match"])
def test_a_server_that_ignores_conditions_is_refused(s3, wire, leases, ignored, pytestconfig):
    if pytestconfig.getoption("--s3-port"):
        pytest.skip("only moto takes a request that lacks a signed header")
    wire.fault = lambda request: request.headers.pop(ignored, None) and None
    with pytest.raises(OSError, match="ignores conditional writes"):
        leases[0].take()
    assert leases[1].watch() is None


def test_a_server_that_refuses_every_condition_is_not_asked_for_ever(s3, wire, leases):
    leases[0].take()
    leases[0].put(f"{s3}/index", b"first")
    wire.fault = lambda r: (412, "No") if r.method == "PUT" and "if-match" in r.headers else None
    with pytest.raises(OSError, match="refuses a condition that holds"):
        leases[0].put(f"{s3}/index", b"second")


def test_a_put_whose_reply_was_lost_counts(s3, wire, leases):
    wire.spoil("PUT", "drop the reply")
    leases[0].take()
    wire.spoil("PUT", (409, "ConditionalRequestConflict"), "drop the reply")
    leases[0].put(f"{s3}/index", b"first")
    wire.forget()
    leases[0].put(f"{s3}/index", b"second")
    assert [request.method for request in wire.requests] == ["GET", "PUT", "GET"]
    assert store_of(s3).get(f"{s3}/index", 10) == b"second"


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_late_put_replaces_nothing_of_the_successor(s3, wire, leases, is_pinned):
    (first, second), url, puts = leases, f"{s3}/index", itertools.count()
    first.take()
    first.put(url, b"old")

    def overtake(request):
        if request.method == "PUT" and not next(puts):
            take_over(second)
            second.pin(url, lambda old: old + b" ") if is_pinned else second.put(url, b"new")

    wire.fault = overtake
    with pytest.raises(lease.LeaseLostError):
        first.put(url, b"late")
    assert store_of(s3).get(url, 10) == (b"old " if is_pinned else b"new")


@pytest.mark.parametrize("verb", ["put", "remove"])
def test_a_write_is_not_retried_after_a_takeover(s3, wire, leases, verb):
    (first, second), writes = leases, itertools.count()
    first.take()
    first.put(f"{s3}/old", b"old")

    def cut_off(request):
        if request.method != "GET" and not next(writes):
            take_over(second)
            return "drop"

    wire.fault = cut_off
    with pytest.raises(lease.LeaseLostError):
        first.put(f"{s3}/new", b"new") if verb == "put" else first.remove(f"{s3}/old")
    assert sorted(store_of(s3).list(s3)) == [".utilspace-writer.lease", "old"]


def test_the_heartbeat_outlasts_an_outage(s3, wire, leases, monkeypatch, impatient):
    monkeypatch.setattr(lease, "PATIENCE", 1)
    leases[0].take()
    wire.fault = lambda request: "drop the reply"
    time.sleep(0.5)
    wire.fault = lambda request: None
    with pytest.raises(RuntimeError, match="another job"):
        leases[1].take()


def test_a_lease_of_a_later_release_is_waited_for(s3, leases):
    store_of(s3).put(f"{s3}/.utilspace-writer.lease", b"utilspace-lease 2\n")
    assert "unknown process" in leases[0].watch().holder


def test_the_lease_of_a_dead_process_of_this_machine_is_free_at_once(s3, leases, run_python):
    source = "import sys; from utilspace.core._stores.lookup import store_of as s"
    run_python(source + "; s(sys.argv[1]).lease(sys.argv[1]).take()", s3)
    assert leases[0].watch().is_dead


def test_a_folder_marker_is_no_file(s3):
    boto = pytest.importorskip("botocore.session").Session().create_client("s3")
    boto.put_object(Bucket="tests", Key=f"{s3[11:]}/run/")
    assert (store_of(s3).list(s3), store_of(s3).list(f"{s3}/run")) == (["run"], [])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_is_refused_and_the_parent_goes_on(s3, run_python):
    source = """
        import atexit, os, sys
        from utilspace.core import load_tree, save_tree

        url = sys.argv[1]
        for is_used in False, True:
            if is_used:
                save_tree(url, 2)
            if not os.fork():
                try:
                    save_tree(url, 1)
                except OSError as error:
                    print("spawn" in str(error))
                sys.exit()
            os.wait()
        atexit.register(lambda: print(load_tree(url)))
    """
    assert run_python(source, f"{s3}/a.npz", timeout=60).split() == ["True", "2"]


@pytest.mark.skipif(sys.platform != "linux", reason="has a timer's signal")
def test_a_signal_is_handled_while_a_request_hangs(s3, wire, run_python):
    source = """
        import signal, sys
        from utilspace.core._stores.lookup import store_of

        store = store_of(sys.argv[1])
        store.list(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        store.open(sys.argv[1] + "/hangs")
    """
    wire.fault = lambda request: time.sleep(60) if "hangs" in request.path else None
    run_python(source, s3, timeout=25)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("https://host/a?token=secret", "found a URL with https://"),
        ("s3://key:secret@tests/a", "no user"),
        ("az://tests/a?sig=secret", "query"),
        ("s3:///a", "BUCKET"),
        (Path("s3://tests/a"), "pathlib"),
        (Path("/home", "s3://tests/a"), "made a local path"),
        ("s3://tests/a//b", "'//'"),
        ("gs://tests/../b", "'..'"),
    ],
)
def test_a_bad_url_is_refused_and_its_secret_is_not_shown(url, message):
    with pytest.raises(ValueError, match=message) as caught:
        save_tree(url, 1)
    assert "secret" not in str(caught.value)


def test_a_file_needs_a_name(loopback_only):
    for url in "s3://tests", "s3://tests/a/":
        with pytest.raises(IsADirectoryError):
            save_tree(url, 1)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ModuleNotFoundError, match=r"s3:// needs obstore.*'cloud' extra"):
        load_tree("s3://never-used/a.npz")
