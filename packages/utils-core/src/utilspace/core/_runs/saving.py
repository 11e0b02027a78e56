"""One save, from its snapshot to its commit.

Each rank writes its data file, and then a report of its pieces into its marker. Rank 0 waits for
the reports and commits the index. None of that needs a collective, so a thread can do it. The
ranks learn how it went when they next meet, in `Save.finish`.
"""

import os
import threading
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress

from .._formats.shards import writing
from .._formats.shards.index import Head
from .._formats.shards.names import data_name, marker_name, step_folder
from .._system.threads import ProtectedThread
from .folder import RunFolder
from .group import Group
from .reports import Draft, Report, receive_reports, send_report
from .shares import Share

PATIENCE = 20.0  # seconds in which no file changes, after which a silent rank counts as dead
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Save:
    """A save that all ranks have agreed on. `head` lacks only the sizes of the files."""

    def __init__(self, run: RunFolder, group: Group, head: Head, share: Share) -> None:
        self._run = run
        self._rank, self._size = group.rank, group.size
        self._head = head
        self._folder = step_folder(run.path, head.step)
        self._draft = Draft(share)
        self._reports: dict[int, Report] = {}
        self._thread: threading.Thread | None = None
        self._written = threading.Event()
        self._awaited = threading.Event()  # a caller waits, so the wait for reports must end
        self._cancelled = False
        self._committed = False
        self._write_error: Exception | None = None
        self._commit_error: Exception | None = None
        self._warning: str | None = None

    def write(self, boxes: Iterable[writing.Values], nbytes: int) -> None:
        """Write this rank's files. An error is kept for `finish`."""
        token = self._head.token
        try:
            pieces, size = writing.write_data(self._folder, token, self._rank, boxes, nbytes)
            self._reports[self._rank] = report = self._draft.report(pieces, size)
            if self._rank != 0:
                send_report(self._folder, token, self._rank, report)
        except Exception as error:
            self._write_error = error
            with suppress(OSError):  # make room, and spare rank 0 the wait
                os.unlink(os.path.join(self._folder, data_name(token, self._rank)))
                send_report(self._folder, token, self._rank, None)
        finally:
            self._written.set()

    def write_in_background(self, boxes: list[writing.Values]) -> None:
        """Write, and on rank 0 commit, on a thread."""
        go = threading.Event()  # or the thread would take the GIL before `start` has returned

        def work() -> None:
            go.wait()
            self.write(boxes, sum(values.nbytes for _, _, values in boxes))
            boxes.clear()
            self._commit()

        thread = _SaveThread(target=work, name="utilspace-save")
        thread.awaited = self._awaited
        try:
            if threading.main_thread().is_alive():  # at exit, nothing would wait for the thread
                with suppress(RuntimeError):  # the system has no more threads
                    thread.start()
                    self._thread = thread
        finally:
            go.set()
        if self._thread is None:
            self._awaited.set()
            work()

    def is_running(self) -> bool:
        """Tell whether a thread is still at work."""
        return self._thread is not None and self._thread.is_alive()

    def finish(self, group: Group) -> None:
        """Wait for the commit, and raise on every rank what went wrong on any."""
        if (group.rank, group.size) != (self._rank, self._size):  # the group has been destroyed
            self.finish_alone()
            return
        try:
            with group.agreeing():
                self._await_write()
        except Exception:
            self._cancelled = True
            self._join()
            if not self._committed:
                self._run.remove_leftovers()
            raise
        self._join()
        warning = group.from_first(self._conclude)
        if warning is not None:
            warnings.warn(warning, RuntimeWarning, stacklevel=4)

    def finish_alone(self) -> None:
        """Do as `finish` does with no collective, for the other ranks may be anywhere."""
        self._join()
        if self._write_error is not None:
            self._run.remove_leftovers()
        self._await_write()
        self._conclude()

    def settle(self) -> None:
        """Wait, with no collective and no error, until the folder shows the outcome."""
        self._written.wait()
        marker = os.path.join(self._folder, marker_name(self._head.token, self._rank))
        watch = _Watch(self._folder)
        while os.path.exists(marker) and not (self._write_error or self._commit_error):
            if watch.is_quiet():
                return
            watch.pause()
        if self._rank == 0 and self._committed:
            self._join()

    def _await_write(self) -> None:
        self._written.wait()
        if self._write_error is not None:
            raise self._write_error

    def _conclude(self) -> str | None:
        """Once the thread has ended, raise the commit's error, or return its warning if any."""
        if isinstance(self._commit_error, TimeoutError):
            self._cancelled = True  # one more look, in case the silent rank was only slow
            self._commit()
        elif self._commit_error is None:
            self._commit()  # if no thread has
        if self._commit_error is not None:
            self._run.remove_leftovers()
            raise self._commit_error
        return self._warning

    def _join(self) -> None:
        self._awaited.set()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _commit(self) -> None:
        """On rank 0, commit once all have reported. An error is kept for `finish`."""
        if self._rank != 0 or self._write_error is not None or self._committed:
            return
        self._commit_error = None
        try:
            reports = self._collect_reports()
            head = self._head._replace(sizes=[report.size for report in reports])
            self._run.check_lock()
            writing.commit(self._folder, head, self._draft.contents(reports))
        except Exception as error:
            self._commit_error = error
            return
        self._committed = True
        try:
            try:
                self._run.rotate(self._head.step)
            finally:
                writing.remove_unused(self._folder)  # last, since `settle` watches the markers
        except OSError as error:
            self._warning = f"step {self._head.step} is saved, but older files remain: {error}"

    def _collect_reports(self) -> list[Report]:
        watch = _Watch(self._folder)
        while True:
            is_last_look = self._cancelled
            self._reports |= receive_reports(self._folder, self._head.token, self._missing())
            missing = self._missing()
            if not missing:
                return [self._reports[rank] for rank in range(self._size)]
            is_awaited = self._awaited.is_set() or not threading.main_thread().is_alive()
            if is_last_look or (is_awaited and watch.is_quiet()):
                raise TimeoutError(
                    f"step {self._head.step} is not saved: rank {missing[0]} has not finished its "
                    f"file in {self._folder}. It has died, or it does not share that folder"
                )
            watch.pause()

    def _missing(self) -> list[int]:
        return [rank for rank in range(self._size) if rank not in self._reports]


class _SaveThread(ProtectedThread):
    """A thread that is told when anyone joins it, as `Preemption` does on its way out."""

    awaited: threading.Event

    def join(self, timeout: float | None = None) -> None:
        self.awaited.set()
        super().join(timeout)


class _Watch:
    """Paces the polling of a folder, and tells when its files have stopped changing."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}
        self._started = self._changed = self._looked = time.monotonic()

    def pause(self) -> None:
        """Sleep for a small part of the wait so far."""
        waited = time.monotonic() - self._started
        time.sleep(min(_FIRST_PAUSE + waited / 20, _LONGEST_PAUSE))

    def is_quiet(self) -> bool:
        """Tell whether no file has appeared, grown or gone for `PATIENCE` seconds."""
        now = time.monotonic()
        if now - self._looked < PATIENCE / 20:
            return False
        self._looked = now
        with suppress(OSError), os.scandir(self._folder) as files:
            sizes = {file.name: file.stat().st_size for file in files}
            if sizes != self._sizes:
                self._sizes, self._changed = sizes, now
        return now - self._changed > PATIENCE
