"""The requests to one bucket: their retries and time limits. Only this file calls obstore."""

import errno
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from ..._python.extras import import_extra
from .clouds import CLOUDS, Settings
from .errors import Refusal, explain
from .tasks import try_task

T = TypeVar("T")
Version = dict[str, str]  # the ETag, and on Google Cloud Storage the generation
Check = Callable[[], None]  # raises if a request is no longer to be sent

PATIENCE = 180.0  # seconds for which a request is tried again after its first failure
FIRST_PATIENCE = 10.0  # for reading from a server that has never answered, as after a typo
TIMEOUT = 30.0  # seconds until a reply must begin, or go on; doubled after each timeout

_SLOWEST_UPLOAD = 1e6  # bytes a second; the time until a reply includes the upload
_LONGEST_PAUSE = 4.0
_WARN_AFTER = 5.0
_LOGGER = logging.getLogger("utilspace")
_jitter = random.SystemRandom()  # the global generator belongs to the training run
_user_pid: int | None = None


class Content(NamedTuple):
    """Some bytes of an object, with the size and the version of all of it."""

    data: memoryview
    size: int
    version: Version


class Bucket:
    """One bucket. Its methods take whole URLs, and raise only `OSError`.

    Attributes:
        is_patient: Whether the server has answered, or there is something to lose by giving up.
    """

    def __init__(self, scheme: str, name: str) -> None:
        self.is_patient = False
        self._cloud, self._name, self._prefix = CLOUDS[scheme], name, f"{scheme}://{name}/"
        self._obstore = import_extra("obstore", f"{scheme}://")
        if scheme == "s3":
            import_extra("botocore", "s3://")
        self._lock = threading.RLock()
        self._settings: Settings | None = None
        self._clients: dict[tuple[float, bool], Any] = {}
        self._warned_at = -PATIENCE
        self._is_object_store = False

    def get(
        self, url: str, span: range, version: Version | None = None, check: Check | None = None
    ) -> Content | None:
        """Read as much of a span as there is; None if it starts at the end or past it."""
        options: dict[str, object] = {"range": (span.start, span.stop)}
        if version is not None:
            options["if_match"] = version.get("e_tag")
        try:
            return self._persist(url, lambda client: self._get(client, url, options), check)
        except OSError as error:
            if error.errno != errno.ERANGE:
                raise
        return None

    def get_start(self, url: str, limit: int) -> Content:
        """Read the first bytes of an object. Servers refuse any range of an empty one."""
        content = self.get(url, range(max(limit, 1)))
        content = content or self._persist(url, lambda client: self._get(client, url, {}))
        return content._replace(data=content.data[:limit])

    def exists(self, url: str) -> bool:
        """Tell whether an object can be read. The reply to a HEAD gives no cause for a no."""
        with suppress(OSError):
            return bool(self._persist(url, lambda client: client.head(self._key(url))))
        return False

    def names(self, folder: str) -> list[str]:
        """Return the names of the objects and the folders in a folder."""
        key = self._key(folder)
        listing = self._persist(folder, lambda client: client.list_with_delimiter(key or None))
        paths = [*listing["common_prefixes"], *(found["path"] for found in listing["objects"])]
        # obstore takes a web page for an empty listing. A site that has any page gives itself away.
        made_up = f"{folder.rstrip('/')}/{os.urandom(8).hex()}"
        if not (paths or self._is_object_store) and self.exists(made_up):
            raise OSError(errno.EIO, "the endpoint is no object store", folder)
        self._is_object_store = True
        # Consoles and mounts mark a folder by an empty object of the folder's own name.
        return list(dict.fromkeys(path.rpartition("/")[2] for path in paths if path != key))

    def put(self, url: str, data: bytes | memoryview) -> None:
        """Store an object by one request, which leaves nothing behind if it is cut off."""
        self._persist(url, lambda client: self._put(client, url, data), upload=len(data))

    def swap(
        self, url: str, data: bytes, old: Version | None, check: Check | None = None
    ) -> Version | None:
        """Store an object if it has the `old` version, or for None is absent; else return None."""
        request = partial(self._put, url=url, data=data, mode=old or "create")
        try:
            return self._persist(url, request, check, upload=len(data))
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.ENOENT):
                raise
        try:
            found = self.get_start(url, len(data) + 1)
        except FileNotFoundError:
            return None
        if found.version == old:
            raise OSError(errno.ENOTSUP, "the server refuses a condition that holds", url)
        # What is in the way may be an earlier attempt, whose reply was lost.
        return found.version if found.data == data else None

    def put_parts(self, url: str, parts: Iterator[bytes], part_bytes: int, at_once: int) -> None:
        """Store an object by a multipart upload, which is aborted if `parts` raises."""
        timeout = max(PATIENCE / 2, part_bytes * at_once / _SLOWEST_UPLOAD / 4)
        self.is_patient = True
        self._persist(url, lambda client: None)  # finds the settings
        options = {"use_multipart": True, "chunk_size": part_bytes, "max_concurrency": at_once}
        outcome = self._attempt(
            lambda client: client.put(self._key(url), parts, **options), timeout, retries=True
        )
        if isinstance(outcome, Refusal):
            raise outcome.as_error(url)

    def delete(self, urls: Sequence[str], check: Check | None = None) -> None:
        """Delete those of the objects of one folder that exist."""
        folder = urls[0].rpartition("/")[0]
        keys = [self._key(url) for url in urls]
        try:
            self._persist(folder, lambda client: client.delete(keys), check, upload=0)
        except FileNotFoundError:  # Azure and Google stop at the first that is missing
            names = set(self.names(folder)) if len(urls) > 1 else set()
            left = [url for url in urls if url.rpartition("/")[2] in names]
            for batch in [[url] for url in left] if len(left) == len(urls) else [left]:
                if batch:
                    self.delete(batch, check)

    def _key(self, url: str) -> str:
        return url[len(self._prefix) :].rstrip("/")

    def _get(self, client: Any, url: str, options: dict[str, object]) -> Content:
        result = client.get(self._key(url), options=options)
        meta = result.meta
        return Content(memoryview(result.bytes()), meta["size"], _version(meta))

    def _put(
        self,
        client: Any,
        url: str,
        data: bytes | memoryview,
        mode: Version | Literal["create", "overwrite"] = "overwrite",
    ) -> Version:
        view = memoryview(data).cast("B")  # obstore would try plain bytes as a path
        return _version(client.put(self._key(url), view, mode=mode, use_multipart=False))

    def _persist(
        self,
        url: str,
        request: Callable[[Any], T],
        check: Check | None = None,
        upload: int | None = None,
    ) -> T:
        """Send a request until it succeeds, or fails for good. `upload` is None for a read.

        obstore's own retries cannot be interrupted, skip a conditional put that timed out, and
        would send a write long after its `check`.
        """
        refuse_forked(url, will_use=True)
        timeout, pause = TIMEOUT, 0.05
        while timeout < (upload or 0) / _SLOWEST_UPLOAD:
            timeout *= 2
        failed_at: float | None = None
        has_renewed = False
        while True:
            if check is not None:
                check()
            outcome = self._attempt_interruptibly(request, timeout, is_write=upload is not None)
            if not isinstance(outcome, Refusal):
                self.is_patient = True
                return outcome
            if outcome.wants_new_settings and not has_renewed:
                self._settings, has_renewed = None, True
                continue
            self.is_patient |= outcome.number not in (errno.EHOSTUNREACH, errno.ETIMEDOUT)
            failed_at = failed_at or time.monotonic()
            waited = time.monotonic() - failed_at
            patience = PATIENCE if self.is_patient or upload is not None else FIRST_PATIENCE
            if not outcome.is_passing or waited >= patience:
                raise outcome.as_error(url)
            if waited >= _WARN_AFTER and failed_at > self._warned_at:
                self._warned_at = time.monotonic()
                left = patience - waited
                _LOGGER.warning("%s: %s; trying again for %.0f s", url, outcome.cause, left)
            if outcome.number == errno.ETIMEDOUT and upload:
                timeout *= 2  # the line may be slow, not down
            time.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _attempt_interruptibly(
        self, request: Callable[[Any], T], timeout: float, is_write: bool
    ) -> T | Refusal:
        """Python runs no signal handler while the main thread is inside obstore."""
        is_main = threading.get_ident() == threading.main_thread().ident
        task = try_task(lambda: self._attempt(request, timeout)) if is_main else None
        if task is None:
            return self._attempt(request, timeout)
        try:
            return task.result()
        finally:
            if is_write:  # it cannot be called back, and must not land after a later one
                task.wait()

    def _attempt(
        self, request: Callable[[Any], T], timeout: float, retries: bool = False
    ) -> T | Refusal:
        """Return the refusal, so that no error has obstore's own as its context."""
        try:
            return request(self._client(timeout, retries))
        except Refusal as refusal:
            return refusal
        except (self._obstore.exceptions.BaseError, OSError, ValueError) as error:
            return explain(error)

    def _client(self, timeout: float, retries: bool) -> Any:
        with self._lock:
            settings = self._settings
            if settings is None:
                settings = self._settings = self._cloud.find_settings(self._name)
                self._clients = {}
            if (timeout, retries) not in self._clients:
                limits = {"timeout": "1d", "read_timeout": timedelta(seconds=timeout)}
                settings = settings | {"client_options": settings["client_options"] | limits}
                config = {
                    "max_retries": 1000 if retries else 0,
                    "retry_timeout": timedelta(seconds=PATIENCE),
                }
                create = getattr(self._obstore.store, self._cloud.store_class)
                self._clients[timeout, retries] = create(
                    self._name, retry_config=config, **settings
                )
            return self._clients[timeout, retries]


def is_forked() -> bool:
    """Tell whether this process was forked from one that had used a bucket."""
    return _user_pid not in (None, os.getpid())


def refuse_forked(url: str, will_use: bool = False) -> None:
    """Raise in a forked child, where obstore lacks its threads and would hang the parent too."""
    global _user_pid
    if is_forked():
        cause = (
            "a process cannot use buckets if it was forked from one that had used them; "
            "start it by the method 'spawn' or 'forkserver'"
        )
        raise OSError(errno.ENOTSUP, cause, url)
    if will_use:
        _user_pid = os.getpid()


def _version(meta: dict[str, Any]) -> Version:
    return {field: meta[field] for field in ("e_tag", "version") if meta[field] is not None}
