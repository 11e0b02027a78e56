"""Checkpoints in an S3 bucket on two ranks, beside DCP with AWS's s3torchconnector.

The server is on loopback: MinIO if `minio` is on the PATH, and else moto, which is so slow that
only the CPU times and the requests say anything.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..harness import Figure, Options, compare, job
from ..sharded.launch import free_port, launch

LATENCY = 0.02  # seconds added to each request
# With keys and an endpoint, and without metadata addresses, no client leaves this machine.
_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "MINIO_ROOT_USER": "testing",
    "MINIO_ROOT_PASSWORD": "testing-secret",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}


@job
def buckets(options: Options) -> Iterator[Figure]:
    """Save 197 MB in 300 tensors on 2 ranks, load them, and load them cut along the other axis."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(_SETTINGS)
    tally = options.scratch / "requests"
    tally.touch()
    with _server(options.scratch / "server") as (server, port):
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{_delay(port, tally)}"
        elapsed, cpu, requests = launch("on_s3", 2, options)
    rival = "DCP with s3torchconnector"
    for verb in "save", "load", "reshard":
        name, theirs = f"S3 on {server}, {verb}", f"DCP {verb}"
        yield compare(name, cpu[verb], rival, cpu[theirs])
        yield compare(f"{name}, elapsed", elapsed[verb], rival, elapsed[theirs])
        counts = requests[verb], requests[theirs]
        yield Figure(
            f"{name}, requests", f"{counts[0]}", rival, f"{counts[1]}", counts[1] / counts[0]
        )


@contextmanager
def _server(folder: Path) -> Iterator[tuple[str, int]]:
    """Run a server that has the bucket "bench", and give its name and port."""
    import botocore.config
    import botocore.session

    port = free_port()
    if shutil.which("minio"):
        name, command = "MinIO", ["minio", "server", "--address", f"127.0.0.1:{port}", str(folder)]
    else:
        name, command = "moto", [sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            patient = botocore.config.Config(retries={"max_attempts": 10})  # until it has started
            create = botocore.session.Session().create_client
            client = create("s3", endpoint_url=f"http://127.0.0.1:{port}", config=patient)
            client.create_bucket(Bucket="bench")
            yield name, port
        finally:
            process.kill()


def _delay(port: int, tally: Path) -> int:
    """Return a port that forwards to another, late, and adds a byte to `tally` for each request."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)

    def forward(source: socket.socket, sink: socket.socket, is_client: bool) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        buffer = memoryview(bytearray(1 << 18))
        with suppress(OSError), tally.open("ab", buffering=0) as file:
            while size := source.recv_into(buffer):
                # A client waits for each reply, so a request starts what one call receives.
                if is_client and re.match(rb"[A-Z]{3,6} /\S* HTTP/1", buffer[:size]):
                    file.write(b".")
                    time.sleep(LATENCY)
                sink.sendall(buffer[:size])
            sink.shutdown(socket.SHUT_WR)

    def accept() -> None:
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in (client, server, True), (server, client, False):
                threading.Thread(target=forward, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]
