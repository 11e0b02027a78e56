"""The small files by which ranks tell rank 0 that their data is stored."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .._formats.errors import DamagedFileError
from .._formats.parallel import in_order
from .._formats.shards.encoding import MAX_BYTES, from_json, seal, to_json, unseal
from .._formats.shards.index import Head
from .._formats.shards.names import data_name, list_files, report_name, token_of
from .._stores.lookup import join, store_of
from .._trees.plain import Json

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0  # seconds
_TRUST_IN_LISTINGS = 0.5  # seconds, after which a report that is not listed is tried by its name


class Reports:
    """The reports of one save.

    Attributes:
        sent: Each that this rank has sent or, if it is rank 0, received.
    """

    def __init__(self, folder: str, head: Head) -> None:
        self.sent: dict[int, Json] = {}
        self._folder = folder
        self._store = store_of(folder)
        self._head = head
        self._started = time.monotonic()

    @property
    def are_all_in(self) -> bool:
        """Whether every rank's is here."""
        return len(self.sent) == self._head.ranks

    def missing(self) -> list[int]:
        """Return the ranks that have not reported."""
        return [rank for rank in range(self._head.ranks) if rank not in self.sent]

    def in_order(self) -> list[Json]:
        """Return the report of each rank."""
        return [self.sent[rank] for rank in range(self._head.ranks)]

    def send(self, rank: int, report: Json) -> None:
        """Store a rank's report, unless that rank is the one to read it."""
        if rank:
            self._store.put(self._path(rank), seal(to_json(report)))
        self.sent[rank] = report

    def send_failure(self, rank: int) -> None:
        """Spare rank 0 the wait. What was written goes first, since it may fill the disk."""
        with suppress(OSError):
            self._store.delete(self._folder, [data_name(self._head.token, rank)])
            if rank:
                self._store.put(self._path(rank), seal(to_json(None)))

    def receive(self) -> bool:
        """Read the reports that have come, and tell whether that is all; raise if a rank failed."""
        if self.are_all_in:
            return True
        names = set(self._store.list(self._folder))
        listed = [rank for rank in self.missing() if report_name(self._head.token, rank) in names]
        jobs = ((0, partial(self._read, rank)) for rank in listed)
        list(in_order(jobs, 0, self._store.requests_at_once if len(listed) > 1 else None))
        if not self._store.is_remote and time.monotonic() - self._started > _TRUST_IN_LISTINGS:
            all(map(self._read, self.missing()))  # up to the first that is really missing
        return self.are_all_in

    def is_waiting(self, rank: int) -> bool:
        """Tell whether a rank's report is still there. Rank 0 deletes it once the save ends."""
        try:
            self._store.get(self._path(rank), 1)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    def check_data_is_there(self) -> None:
        """Raise FileNotFoundError if data that was reported has been deleted since."""
        names, length = set(self._store.list(self._folder)), self._store.segment_bytes
        for rank, report in self.sent.items():
            for segment in range(-(-report["size"] // length) if length else 1):
                name = data_name(self._head.token, rank, segment)
                if name not in names:  # the listing may only be stale
                    self._store.open(join(self._folder, name)).close()

    def watch(self) -> "Watch":
        """Start to watch the save's progress."""
        return Watch(self._progress)

    def _progress(self) -> object:
        """Return what changes while any rank writes: the names, and the size of one open file."""
        files, token = list_files(self._folder), self._head.token
        names = {name for name in (*files.data, *files.transient) if token_of(name) == token}
        for rank in range(self._head.ranks - 1, -1, -1):
            if data_name(token, rank) in names and report_name(token, rank) not in names:
                with self._store.open(join(self._folder, data_name(token, rank))) as file:
                    return names, file.size
        return names

    def _read(self, rank: int) -> bool:
        try:
            data = self._store.get(self._path(rank), MAX_BYTES)
            report = from_json(unseal(data, "report")[0])
        except (FileNotFoundError, DamagedFileError):  # on a disk it may be half written
            return False
        if report is None:
            raise RuntimeError(f"rank {rank} could not write its file in {self._folder}")
        self.sent[rank] = report
        return True

    def _path(self, rank: int) -> str:
        return join(self._folder, report_name(self._head.token, rank))


class Watch:
    """Paces the polling of a folder, and tells for how long nothing in it has changed."""

    def __init__(self, progress: Callable[[], object]) -> None:
        self._progress = progress
        self._seen: object = None
        self._started = self._changed = self._looked = self._woken = time.monotonic()

    def pause(self) -> None:
        """Sleep for a small part of the wait so far, and at least as long as the last look took."""
        now = time.monotonic()
        time.sleep(
            min(max(_FIRST_PAUSE + (now - self._started) / 20, now - self._woken), _LONGEST_PAUSE)
        )
        self._woken = time.monotonic()

    def is_quiet_for(self, seconds: float) -> bool:
        """Tell whether no file has appeared, grown or gone for that long."""
        now = time.monotonic()
        if now - self._looked < seconds / 20:
            return False
        with suppress(OSError):
            if (seen := self._progress()) != self._seen:
                self._seen, self._changed = seen, time.monotonic()
        self._looked = time.monotonic()
        return now - self._changed > seconds
