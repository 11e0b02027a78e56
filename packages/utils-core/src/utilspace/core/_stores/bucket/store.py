"""A bucket as a `Store`. A folder is there as long as an object is below it."""

import errno
import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import IO

from ..lease import Lease
from ..protocol import Blob, Sink, Store
from .client import Bucket
from .clouds import CLOUDS
from .lease import BucketLease
from .ranges import PART_BYTES
from .reading import BucketBlob
from .writing import upload

_stores: dict[tuple[object, ...], "BucketStore"] = {}


class BucketStore(Store):
    """One bucket. `Store` describes the methods."""

    is_remote = True
    segment_bytes = PART_BYTES
    requests_at_once = 8

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def is_folder(self, path: str) -> bool:
        return self.names_in(path) is not None

    def names_in(self, path: str) -> list[str] | None:
        try:
            return self.list(path) or None
        except PermissionError:  # reading a file takes no right to list
            if _has_key(path) and self._bucket.exists(path):
                return None
            raise

    def list(self, folder: str) -> list[str]:
        return self._bucket.names(folder)

    def open(self, path: str, size: int | None = None) -> Blob:
        return BucketBlob(self._bucket, _file(path), size)

    def get(self, path: str, limit: int) -> bytes:
        return bytes(self._bucket.get_start(_file(path), limit).data)

    def replace(self, path: str, size: int = 0) -> AbstractContextManager[IO[bytes]]:
        url, names = _file(path), []
        with suppress(OSError):  # writing takes no right to list, and outlasts a longer outage
            names = self.list(url)
        if names:  # the server would take the file, and one of the two would hide the other
            raise IsADirectoryError(
                errno.EISDIR, "expected the URL of a file, found a folder's", url
            )
        return upload(self._bucket, url, size)

    def create(self, path: str, size: int = 0) -> AbstractContextManager[Sink]:
        return self.replace(path, size)

    def put(self, path: str, data: bytes | memoryview) -> None:
        self._bucket.put(_file(path), data)

    def delete(self, folder: str, names: Iterable[str]) -> None:
        if urls := [f"{folder.rstrip('/')}/{name}" for name in names]:
            self._bucket.delete(urls)

    def lease(self, folder: str) -> Lease:
        return BucketLease(self._bucket, folder)


def bucket_store(url: str) -> Store:
    """Return the store of a URL, without asking any server. It is new if the variables are."""
    scheme, name = _parse(url)
    prefix = CLOUDS[scheme].variables
    variables = [(key, os.environ.get(key)) for key in os.environ if key.startswith(prefix)]
    key = scheme, name, *variables
    if key not in _stores:
        _stores.setdefault(key, BucketStore(Bucket(scheme, name)))
    return _stores[key]


def _parse(url: str) -> tuple[str, str]:
    """Return the scheme and the bucket. A URL is quoted only once it is known to hold no secret."""
    scheme, _, rest = url.partition(":/")
    if scheme not in CLOUDS:
        raise ValueError(f"expected a path, s3://, gs:// or az://, found a URL with {scheme}://")
    name, _, key = rest.removeprefix("/").partition("/")
    if not re.fullmatch(r"[\w.$-]+", name, re.ASCII) or re.search(r"\?.*=", key):
        raise ValueError(
            f"expected {scheme}://BUCKET/PATH with no user, port or query. Credentials and the "
            "server are taken from where the cloud's command line has them"
        )
    if not rest.startswith("/"):
        raise ValueError(
            f"expected {scheme}://{rest}, found {url}. Give a URL as text: pathlib drops a slash"
        )
    segments = key.removesuffix("/").split("/") if key else []
    if {"", ".", ".."} & set(segments) or re.search(r"[\0-\x1f\x7f\ud800-\udfff]", key):
        raise ValueError(
            f"expected no '//', '.', '..' or control character in a URL, found {url!r}"
        )
    return scheme, name


def _has_key(url: str) -> bool:
    return url.count("/") > 2 and not url.endswith("/")


def _file(url: str) -> str:
    if not _has_key(url):
        raise IsADirectoryError(errno.EISDIR, "expected the URL of a file, found a folder's", url)
    return url
