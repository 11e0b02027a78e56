"""Downloads from a loopback server that stalls, cuts off or lies."""

import errno
import gzip
import hashlib
import http.server
import io
import os
import re
import socket
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
import zlib
from pathlib import Path
from urllib.error import ContentTooShortError, HTTPError, URLError

import pytest

from utilspace.core import get_file

PATIENCE = 60  # seconds; reached only when a test fails
BODY = bytes(range(256)) * 1600
DIGEST = hashlib.sha256(BODY).hexdigest()
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n" % len(BODY)
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNK = b"%x\r\n%s\r\n" % (len(BODY), BODY)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.last_headers = self.headers
        echo = OK + b"\r\n" + self.path.encode()
        try:
            for part in self.server.replies.pop(0) if self.server.replies else [echo]:
                part.wait(PATIENCE) if hasattr(part, "wait") else self.wfile.write(part)
        except ConnectionError:
            pass


@pytest.fixture
def server():
    """Plays `replies` (bytes to send, events to wait for) in turn, then echoes each path."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.resume = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.resume.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Lists every file in and around the cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a" / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


def fetch(*arguments, **options):
    return Path(get_file(*arguments, **options))


def start(url):
    source = "import sys; from utilspace.core import get_file; print(get_file(sys.argv[1]))"
    return subprocess.Popen([sys.executable, "-c", source, url], stdout=subprocess.PIPE, text=True)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_download_reports_and_a_cached_file_does_not(server, capsys):
    server.replies = [[b"HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\n"], [SIZED, BODY]]
    path = fetch(server.url + "/data/a.bin")
    assert (path.name, path.read_bytes()) == ("a.bin", BODY)
    out = capsys.readouterr().out
    assert out.startswith("Downloading: a.bin\n\r[") and out.endswith("#] 100.00% Done\n")
    assert get_file(server.url + "/data/a.bin") == str(path)
    assert (capsys.readouterr().out, server.requests) == ("", ["/data/a.bin", "/moved"])


@pytest.mark.parametrize(
    ("reply", "content"),
    [
        (CHUNKED + CHUNK + b"0\r\n\r\n", BODY),
        (CHUNKED + b"0\r\n\r\n", b""),
        (OK + b"Content-Length: 0\r\n\r\n", b""),
        (OK + b"Content-Length: many\r\n\r\nabc", b"abc"),
        (CHUNKED[:-2] + b"Content-Length: 9\r\n\r\n1\r\na\r\n0\r\n\r\n", b"a"),
    ],
    ids=["chunked", "empty chunked", "empty", "bad length", "chunks outrank the length"],
)
def test_whole_bodies(server, reply, content):
    server.replies = [[reply]]
    assert fetch(server.url + "/a").read_bytes() == content


def test_a_killed_download_is_made_again_and_swept_up(server, files):
    server.replies = [[SIZED, BODY[:200_000], server.resume], [SIZED, BODY]]
    with start(server.url + "/a.bin") as process:
        wait_until(lambda: any(path.stat().st_size for path in files()))
        process.kill()
    path = fetch(server.url + "/a.bin")
    assert path.read_bytes() == BODY
    assert files() == [path]


@pytest.mark.parametrize(
    "reply",
    [SIZED + BODY[:-1], SIZED, CHUNKED + CHUNK[:999], CHUNKED + CHUNK, OK + b"Content-Le"],
    ids=["last byte", "body", "within a chunk", "between chunks", "within the headers"],
)
def test_a_response_that_is_cut_off_leaves_nothing(server, files, reply):
    server.replies = [[reply], [SIZED, BODY]]
    with pytest.raises(ContentTooShortError, match="cut off after"):
        get_file(server.url + "/a.bin")
    assert files() == []
    assert fetch(server.url + "/a.bin").read_bytes() == BODY


def test_a_full_disk_leaves_nothing(server, files, run_python):
    server.replies = [[SIZED, BODY], [SIZED, BODY]]
    source = """
        import resource, sys
        from utilspace.core import get_file
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
        try:
            get_file(sys.argv[1])
        except OSError as error:
            print(error.errno)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    """
    assert run_python(source, server.url + "/a.bin").endswith(f"\n{errno.EFBIG}\n")
    assert files() == []
    assert fetch(server.url + "/a.bin").read_bytes() == BODY


@pytest.mark.parametrize("status", [202, 204, 206, 304, 404, 500])
def test_an_http_error_is_raised_at_once_and_not_cached(server, files, status):
    server.replies = [[b"HTTP/1.1 %d No\r\n\r\nan error page" % status]]
    with pytest.raises(HTTPError) as error:
        get_file(server.url + "/a.bin")
    error.value.close()
    assert (error.value.code, files(), server.requests) == (status, [], ["/a.bin"])
    assert fetch(server.url + "/a.bin").read_text() == "/a.bin"


def test_a_refused_connection(files):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(URLError, match="while downloading a"):
            get_file(f"http://127.0.0.1:{deaf.getsockname()[1]}/a")
    assert files() == []


@pytest.mark.parametrize("sent", [b"", SIZED + BODY[:999]], ids=["headers", "body"])
def test_a_stalled_server_is_given_up_on(server, files, sent):
    server.replies = [[sent, server.resume]]
    socket.setdefaulttimeout(0.2)
    began = time.monotonic()
    try:
        with pytest.raises(OSError, match="timed out"):
            get_file(server.url + "/a.bin")
    finally:
        socket.setdefaulttimeout(None)
    assert time.monotonic() - began < 25
    wait_until(lambda: server.requests)
    assert (files(), server.requests) == ([], ["/a.bin"])


def test_the_default_is_30_seconds(server, monkeypatch):
    urlopen, timeouts = urllib.request.urlopen, []

    def spy(url, timeout=None):
        timeouts.append(timeout)
        return urlopen(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", spy)
    get_file(server.url + "/a.bin")
    assert timeouts == [30]


def test_an_unknown_length_prints_little(server, capsys):
    server.replies = [[OK + b"\r\n", BODY]]
    assert fetch(server.url + "/a.bin").read_bytes() == BODY
    bars = capsys.readouterr().out.split("\r")[1:]
    assert set(bars[:-1]) == {f"[{'.' * 30}] 0.00%"} and len(bars) < 50


def test_eight_processes_get_one_whole_copy(server, files):
    server.replies = [[SIZED, BODY[:200_000], server.resume, BODY[200_000:]]] * 8
    processes = [start(server.url + "/a.bin") for _ in range(8)]
    try:
        wait_until(lambda: len(files()) == 8)
    finally:
        server.resume.set()
        outputs = [process.communicate()[0] for process in processes]
    (path,) = files()
    assert {output.splitlines()[-1] for output in outputs} == {str(path)}
    assert path.read_bytes() == BODY


def test_urls_that_end_alike_are_kept_apart_across_runs(server):
    paths = [fetch(f"{server.url}/{folder}/a.bin") for folder in "xy"]
    assert [(path.name, path.read_text()) for path in paths] == [
        ("a.bin", "/x/a.bin"),
        ("a.bin", "/y/a.bin"),
    ]
    with start(server.url + "/y/a.bin") as process:
        assert process.stdout.read() == f"{paths[1]}\n"
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", ["mine.bin", "sub/mine.bin", Path("sub/../mine.bin")])
def test_urls_that_are_given_one_name_are_kept_apart(server, name):
    targets = ["/x", "/y", "/y?id=1", "/y?id=2", "/y?se=1", "/y?token=1"]
    for target in targets * 2:
        path = fetch(server.url + target, name)
        assert (path.name, path.read_text()) == ("mine.bin", target)
    assert server.requests == targets


@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=A&X-Amz-Credential={0}&X-Amz-Date={0}&X-Amz-Signature={0}",
        "x-goog-date={0}&x-goog-signature={0}",
        "AWSAccessKeyId=K&Expires={0}&Signature={0}&x-amz-security-token={0}",
        "GoogleAccessId=K&Expires={0}&Signature={0}",
        "Expires={0}&Signature={0}&Key-Pair-Id=K",
        "Policy={0}&Signature={0}&Key-Pair-Id=K",
        "sv=2022&sp=r&se={0}&sr=b&sig={0}",
    ],
)
def test_a_new_signature_finds_a_named_file(server, signature):
    first, second = (fetch(f"{server.url}/a?id=1&{signature.format(n)}", "a") for n in (1, 2))
    assert first == second != fetch(f"{server.url}/a?id=2&{signature.format(2)}", "a")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "query", ["policy", "Expires", "Signature", "sig", "sig=1&st", "X-Amz-Signature=1&policy"]
)
def test_a_parameter_that_is_no_part_of_a_signature_names_another_file(server, query):
    for target in f"/a?{query}=ppo", f"/a?{query}=sac":
        assert fetch(server.url + target, "a").read_text() == target


def test_a_name_and_a_digest_find_the_file_from_any_mirror(server):
    server.replies = [[SIZED, BODY]]
    first, second = (fetch(f"{server.url}/{n}", "a[1].bin", sha256=DIGEST) for n in (1, 2))
    assert (first, server.requests) == (second, ["/1"])


def test_a_file_that_was_cached_by_name_alone_serves_only_where_nothing_better_does(server, capsys):
    old = Path(os.environ["XDG_CACHE_HOME"], "utilspace/downloads/v1/by-name/a")
    old.parent.mkdir(parents=True)
    old.write_bytes(BODY)
    assert (fetch(server.url + "/x", "a", sha256=DIGEST), server.requests) == (old, [])
    server.replies = [[]]
    assert fetch(server.url + "/x", "a") == old and str(old) in capsys.readouterr().err
    assert fetch(server.url + "/y", "a").read_text() == "/y"
    server.replies = [[]]
    with pytest.raises(OSError):  # the name is now known to stand for another URL too
        get_file(server.url + "/x", "a")
    assert old.read_bytes() == BODY


SECRET = "s3cr3t"


@pytest.mark.parametrize(
    ("url", "reply"),
    [
        ("http://me:{secret}@{host}/a?t={secret}", b"HTTP/1.1 403 No\r\n\r\n"),
        ("http://{host}/a?t={secret}", b"HTTP/1.1 202 Later\r\n\r\n"),
        ("http://{host}/a?t={secret}", SIZED),
        ("http://{host}/a?t={secret}", b"GET /a?t=s3cr3t\r\n"),
        ("http://{host}/a?t=a {secret}", b"HTTP/1.1 302 Go\r\nLocation: http://[bad\r\n\r\n"),
        ("http://{host}/a", b"HTTP/1.1 302 Go\r\nLocation: other://x/a?t=s3cr3t\r\n\r\n"),
        ("http://me:{secret}/{secret}@{host}/a", b""),
        ("http://me:{secret}?{secret}@{host}/a", b""),
        ("http://me:[{secret}]@{host}/a", b""),
        ("/a?t={secret}", b""),
        ("file:///no/such/file?t={secret}", b""),
    ],
)
def test_no_error_shows_a_credential(server, capsys, url, reply):
    server.replies = [[reply]]
    shown = []
    try:
        get_file(url.format(secret=SECRET, host=server.url.removeprefix("http://")), "a")
    except OSError as error:  # `pytest.raises` would keep urllib's connection in a cycle
        shown = [*traceback.format_exception(error), repr((error, vars(error)))]
        if isinstance(error, HTTPError):
            error.close()
    assert shown and SECRET not in "".join([*shown, *capsys.readouterr()])


def test_a_password_is_sent_but_not_after_a_redirect(server):
    url = server.url.replace("//", "//me:p%40ss@")
    assert fetch(url + "/a").read_text() == "/a"
    assert server.last_headers["Authorization"] == "Basic bWU6cEBzcw=="
    server.replies = [[b"HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\n"]]
    assert fetch(url + "/b").read_text() == "/moved"
    assert "Authorization" not in server.last_headers


def test_the_query_is_part_of_the_key_and_the_fragment_is_not(server):
    first, second = (f"/c.bin?sig={letter * 1000}/y" for letter in "ab")
    for target in first, second, first + "#part":
        path = fetch(server.url + target)
        assert (path.name, path.read_text()) == ("c.bin", target.removesuffix("#part"))
    assert server.requests == [first, second]


@pytest.mark.parametrize(
    ("target", "name"),
    [("/", "download"), ("/data/", "download"), (f"/{'x' * 300}.gz", f"{'x' * 252}.gz")],
    ids=["root", "folder", "long"],
)
def test_a_url_without_a_usable_name(server, target, name):
    path = fetch(server.url + target)
    assert (path.name, path.read_text()) == (name, target)


@pytest.mark.parametrize("name", ["{}/out", "../out", "a/../../out", "..", ".", ""])
def test_a_name_outside_the_cache_is_refused_before_any_request(server, tmp_path, files, name):
    with pytest.raises(ValueError, match="inside the cache"):
        get_file(server.url + "/a.bin", name.format(tmp_path))
    assert (server.requests, files()) == ([], [])


@pytest.mark.parametrize("target", ["/..", "/a/.", "/..%2F..%2Fout", "/%2e%2e", "/../../out"])
def test_a_name_from_a_url_stays_in_its_folder(server, files, target):
    path = fetch(server.url + target)
    assert files() == [path]
    assert path.parent.parent.name == "by-url"


def test_sha256_is_checked_before_the_file_enters_the_cache(server, files):
    server.replies = [[SIZED, BODY[::-1]], [SIZED, BODY]]
    found = hashlib.sha256(BODY[::-1]).hexdigest()
    with pytest.raises(ValueError, match=f"a.bin has .* {found}, expected {DIGEST}"):
        get_file(server.url + "/a.bin", sha256=DIGEST)
    assert files() == []
    for digest in DIGEST, DIGEST.upper():
        assert fetch(server.url + "/a.bin", sha256=digest).read_bytes() == BODY
    assert len(server.requests) == 2


def test_sha256_replaces_a_cached_file_that_differs_but_only_by_a_match(server):
    path = fetch(server.url + "/a.bin")
    server.replies = [[SIZED, BODY], [SIZED, BODY]]
    with pytest.raises(ValueError, match="discarded"):
        get_file(server.url + "/a.bin", sha256="0" * 64)
    assert path.read_text() == "/a.bin"
    assert fetch(server.url + "/a.bin", sha256=DIGEST).read_bytes() == BODY


@pytest.mark.parametrize("digest", ["", DIGEST[:32], f"sha256:{DIGEST}"])
def test_a_malformed_sha256_is_refused_before_any_request(server, digest):
    with pytest.raises(ValueError, match="64 hexadecimal digits"):
        get_file(server.url + "/a.bin", sha256=digest)
    assert server.requests == []


def answer_with(body, *headers):
    lines = [*headers, f"Content-Length: {len(body)}", "", ""]
    return [OK + "\r\n".join(lines).encode() + body]


@pytest.mark.parametrize("lengths", [b"4, 4", b"4\r\nContent-Length: 4", b"04,4"])
def test_a_doubled_length_still_counts(server, files, lengths):
    head = OK + b"Content-Length: %s\r\n\r\n" % lengths
    server.replies = [[head + b"da"], [head + b"data"]]
    with pytest.raises(ContentTooShortError, match="2 of 4 bytes"):
        get_file(server.url + "/a")
    assert fetch(server.url + "/a").read_bytes() == b"data"


PACKED = gzip.compress(BODY)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([b"garbage\r\n\r\n"], "valid HTTP"),
        ([], "closed connection"),
        ([OK + b"X: " + b"x" * 70_000 + b"\r\n\r\n"], "LineTooLong"),
        ([b"HTTP/1.1 302 Found\r\nLocation: http://[bad\r\n\r\n"], "cannot request"),
        (answer_with(b"data", "Content-Length: 2"), r"one Content-Length, found \[2, 4\]"),
        ([OK + b"Content-Length: 2, 2\r\n\r\ndata"], "the 2 bytes of Content-Length, found 4"),
        ([OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"], "Transfer-Encoding"),
        (answer_with(b"data", "Content-Encoding: br"), "Content-Encoding .* found br"),
        (answer_with(b"data", "Content-Encoding: gzip"), "damaged compressed data"),
        (answer_with(PACKED[:-1], "Content-Encoding: gzip"), "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_failure_is_an_os_error_and_leaves_nothing(server, files, answer, message):
    server.replies = [answer]
    with pytest.raises(OSError, match=message):
        get_file(server.url + "/a")
    assert files() == []


def test_a_malformed_url_and_a_wrong_digest_are_os_errors_too(server):
    for url in "a.bin", "http://[bad/a.bin", server.url + "/a.bin":
        with pytest.raises(OSError) as error:
            get_file(url, sha256=DIGEST)
        assert isinstance(error.value, ValueError)


@pytest.mark.parametrize(
    ("name", "encoding", "body", "content"),
    [
        ("a.txt", "gzip", PACKED, BODY),
        ("a.zip", "X-GZip", PACKED + PACKED, BODY + BODY),
        ("a.txt", "gzip", gzip.compress(bytes(3 << 20)), bytes(3 << 20)),
        ("a.txt", "gzip", b"", b""),
        ("a.txt", "deflate", zlib.compress(BODY), BODY),
        ("a.txt", "deflate", zlib.compress(BODY, wbits=-15), BODY),
        ("a.txt", "gzip, deflate", zlib.compress(PACKED), BODY),
        ("a.txt", "UTF-8", BODY, BODY),
        ("a.tar.gz?x=1", "gzip", PACKED, PACKED),
        ("a.TGZ", "gzip", gzip.compress(PACKED), PACKED),
        ("7", "gzip\r\nContent-Type: application/x-gzip", PACKED, PACKED),
        ("a.zst", "zstd", b"an archive", b"an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_encoding_is_undone_unless_it_describes_the_file(server, name, encoding, body, content):
    server.replies = [answer_with(body, f"Content-Encoding: {encoding}")]
    digest = hashlib.sha256(content).hexdigest()
    assert fetch(f"{server.url}/{name}", sha256=digest).read_bytes() == content


@pytest.mark.parametrize(
    ("shown", "sent"),
    [
        ("/a b.txt", "/a%20b.txt"),
        ("/café%20x?q=語 1&r=%2F", "/caf%C3%A9%20x?q=%E8%AA%9E%201&r=%2F"),
        ("/a[1]+b,c;d\n", "/a[1]+b,c;d"),
    ],
)
def test_a_url_as_a_browser_shows_it(server, shown, sent):
    assert fetch(server.url + shown).read_text() == sent


def test_a_host_name_as_a_browser_shows_it(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)  # so that the name is never looked up
    monkeypatch.setattr(urllib.request, "_opener", None)
    assert fetch("http://Faß.invalid:81/a").read_text() == "http://xn--fa-hia.invalid:81/a"


def test_the_agent_names_the_library_after_a_redirect_too(server):
    server.replies = [[b"HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\n"]]
    get_file(server.url + "/a")
    assert re.fullmatch(r"utilspace/\d+\.\d+\S*", server.last_headers["User-Agent"])


def test_a_local_file(tmp_path):
    (tmp_path / "a b").write_bytes(BODY)
    (tmp_path / "a b").chmod(0o600)
    copy = fetch((tmp_path / "a b").as_uri())
    assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (BODY, 0o600)


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Range: bytes 0-2/9\r\nContent-Length: 3",
        b"Content-Range: bytes 6-8/9\r\nContent-Length: 3",
        b"Malformed header: x\r\nContent-Length: 9",
        b"Content-Length: +9",
    ],
)
def test_a_part_is_known_by_any_header(server, files, headers):
    server.replies = [[OK, headers, b"\r\n\r\nabc"]]
    with pytest.raises(ContentTooShortError, match="3 of 9 bytes"):
        get_file(server.url + "/a")
    assert files() == []


def test_a_range_may_be_the_whole_file(server):
    server.replies = [[OK, b"Content-Range: bytes 0-2/3\r\n\r\nabc"]]
    assert fetch(server.url + "/a").read_bytes() == b"abc"


def test_an_archive_may_be_named_by_a_header_and_an_encoding_be_padded(server):
    packed, encoded = gzip.compress(BODY), OK + b"Content-Encoding: gzip\r\n"
    server.replies = [
        [encoded, b'Content-Disposition: attachment; filename="a.tar.gz"\r\n\r\n', packed],
        [encoded, b"\r\n", packed, bytes(100)],
    ]
    assert fetch(server.url + "/get?id=1").read_bytes() == packed
    assert fetch(server.url + "/get?id=2").read_bytes() == BODY


def test_a_name_that_the_log_cannot_encode(server, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert fetch(server.url + "/語.txt").name == "語.txt"
    assert sys.stdout.buffer.getvalue().startswith(rb"Downloading: \u8a9e.txt")


@pytest.mark.parametrize("url", ["http://[::1#part", "http://127.0.0.1/\udcff"])
def test_a_url_that_gives_no_key_is_an_os_error(url):
    with pytest.raises(OSError, match="cannot request"):
        get_file(url)
