"""The lease on a folder of a bucket: one object, replaced on a condition and never deleted.

Version 1 is the line `utilspace-lease 1 NONCE`, and after it the record of a lock file while the
lease is held. The nonce is new each time, since the version of an object may be a hash of it.
"""

import errno
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ..._locks.holder import new_record, parse_record
from .. import lease
from ..lease import Lease, Sighting
from .client import Bucket, Version, is_forked
from .tasks import try_task

LEASE_NAME = ".utilspace-writer.lease"  # not the name of a folder's lock, which a copy brings along
_FIRST_LINE = re.compile(rb"utilspace-lease 1 \w+\n")
_MAX_LEASE_BYTES = 1 << 12
_NO_SUCH_VERSION = {"e_tag": '"' + "0" * 32 + '"', "version": "1"}
_KNOWN_VERSIONS = 100
_RELEASE_SECONDS = 10.0  # an outage is no reason to keep a job from ending


class BucketLease(Lease):
    """A file is put on condition of a version that was learned before the lease was confirmed.

    So no two puts of one file may have the same bytes. A delete can have no condition: one whose
    holder stops between the confirmation and the request still takes effect.
    """

    def __init__(self, bucket: Bucket, folder: str) -> None:
        super().__init__(folder)
        self._bucket = bucket
        self._url = f"{folder.rstrip('/')}/{LEASE_NAME}"
        self._seen: Version | None = None
        self._record: bytes | None = None
        self._released = threading.Event()
        self._versions: dict[str, Version] = {}

    def take(self) -> None:
        self._bucket.is_patient = True  # a save depends on it
        super().take()

    def put(self, path: str, data: bytes, sync: bool = True) -> None:
        old = self._versions.pop(path, None)
        while (new := self._bucket.swap(path, data, old, self.confirm)) is None:
            try:
                old = self._bucket.get_start(path, 0).version
            except FileNotFoundError:
                old = None
        self._versions[path] = new
        if len(self._versions) > _KNOWN_VERSIONS:
            del self._versions[next(iter(self._versions))]
        self.confirm()  # a new file may have come after a successor deleted what it refers to

    def remove(self, path: str) -> None:
        self._versions.pop(path, None)
        self._bucket.delete([path], self.confirm)
        self.confirm()  # a successor may by now count on what the file refers to

    def pin(self, path: str, renew: Callable[[bytes], bytes]) -> None:
        with suppress(FileNotFoundError):
            while True:
                data, _, old = self._bucket.get_start(path, 1 << 40)
                if new := self._bucket.swap(path, renew(bytes(data)), old, self.confirm):
                    self._versions[path] = new
                    return

    def release(self) -> None:
        record, self._record = self._record, None
        if record is None or is_forked():
            return
        self._released.set()
        if task := try_task(partial(self._free, record)):
            task.wait(_RELEASE_SECONDS)
        else:
            self._free(record)

    def _look(self) -> Sighting | None:
        record, self._seen = self._read()
        if record == b"":
            return None
        version, holder = str(self._seen), parse_record(record or b"")
        if holder is None:
            return Sighting(version, f"an unknown process holds {self._url}")
        who = f"process {holder.process.pid} on {holder.host} holds {self._url}"
        return Sighting(version, who, holder.process.is_dead())

    def _claim(self, seen: Sighting | None) -> bool:
        if seen is not None and seen.version != str(self._seen):
            return False
        record = new_record()
        version = self._write(record, self._seen)
        if version is None:
            return False
        if self._write(b"", None) or self._write(b"", _NO_SUCH_VERSION):
            cause = "the server ignores conditional writes, so it cannot keep two jobs apart"
            raise OSError(errno.ENOTSUP, cause, self.folder)
        self._record, self._released, self._versions = record, threading.Event(), {}
        try_task(partial(self._beat, record, version, self._released))
        return True

    def _is_held(self) -> bool:
        return self._record is not None and self._version_if(self._record) is not None

    def _beat(self, record: bytes, version: Version | None, released: threading.Event) -> None:
        while version and not released.wait(lease.PATIENCE / lease.BEATS_IN_PATIENCE):
            with suppress(OSError):
                version = self._write(record, version) or self._version_if(record)

    def _free(self, record: bytes) -> None:
        with suppress(OSError):  # it then lapses
            while (version := self._version_if(record)) and not self._write(b"", version):
                pass

    def _version_if(self, record: bytes) -> Version | None:
        found, version = self._read()
        return version if found == record else None

    def _read(self) -> tuple[bytes | None, Version | None]:
        """Return the holder's record, which is empty if the lease is free and None if unknown."""
        try:
            data, _, version = self._bucket.get_start(self._url, _MAX_LEASE_BYTES)
        except FileNotFoundError:
            return b"", None
        first_line = _FIRST_LINE.match(data)
        return first_line and bytes(data[first_line.end() :]), version

    def _write(self, record: bytes, old: Version | None) -> Version | None:
        content = b"utilspace-lease 1 %s\n%s" % (os.urandom(8).hex().encode(), record)
        return self._bucket.swap(self._url, content, old)
