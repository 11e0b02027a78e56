import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple

import pytest


class Request(NamedTuple):
    method: str
    path: str
    headers: dict


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        wire = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
        wire.requests.append(request)
        fault = wire.fault(request)
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, bytes):
            self.reply(200, [("Content-Type", "text/html")] * (b"html" in fault), fault)
        elif isinstance(fault, tuple):
            status, code, *headers = fault
            text = f"<Error><Code>{code}</Code><Echo>{request}</Echo></Error>"
            self.reply(status, headers, text.encode())
        else:
            status, headers, body = self.forward(request, body)
            if fault == "drop the reply":
                self.close_connection = True
            else:
                self.reply(status, headers, body, is_cut=fault == "cut the reply")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def forward(self, request, body):
        connection = http.client.HTTPConnection(self.server.target)
        connection.request(request.method, request.path, body, request.headers)
        reply = connection.getresponse()
        body = reply.read()
        connection.close()
        if span := re.match(r"bytes (\d+)-(\d+)", reply.getheader("Content-Range", "")):
            self.server.fetched.append((request.path, int(span[1]), int(span[2]) + 1))
        unwanted = "connection", "transfer-encoding", "content-length"
        return reply.status, [h for h in reply.getheaders() if h[0].lower() not in unwanted], body

    def reply(self, status, headers, body, is_cut=False):
        self.send_response_only(status)
        for header in *headers, ("Content-Length", len(body)):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)
        self.close_connection = is_cut


class Wire(ThreadingHTTPServer):
    """Stands before a server, records the requests, and lets `fault` spoil any.

    A fault is None, "drop", "drop the reply", "cut the reply", a reply's body, or a tuple of a
    status, a code and headers.
    """

    request_queue_size = 128

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.forget()

    def forget(self):
        self.requests, self.fetched = [], []

    def spoil(self, method, *faults, where=""):
        """Give the next such requests one of the faults each."""
        left = list(faults)
        self.fault = lambda r: (
            left.pop(0) if left and r.method == method and where in r.path else None
        )

    def bytes_fetched(self):
        """Return how many bytes were fetched, and fail if one was twice."""
        for (path, _, stop), (next_path, start, _) in pairwise(sorted(self.fetched)):
            assert path != next_path or stop <= start
        return sum(stop - start for _, start, stop in self.fetched)

    def handle_error(self, *args):
        """A client may hang up."""


@pytest.fixture
def wire(s3, s3_server, monkeypatch):
    """Put a `Wire` before the server of `s3`."""
    with Wire(s3_server.removeprefix("http://")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_TEST", s3)  # a new client, even if the port is an old one
        yield server
        server.shutdown()
