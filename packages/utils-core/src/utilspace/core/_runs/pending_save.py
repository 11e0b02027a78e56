"""One save, from its snapshot to its commit.

Each rank writes its data, and then a report. Rank 0 waits for the reports and commits the index.
None of that needs a collective, so a thread can do it. The ranks learn how it went when they next
meet, or else from the folder.
"""

import enum
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress

from .._formats.errors import UnreadableFileError
from .._formats.shards.index import Head, Index, StepGoneError
from .._formats.shards.ledger import Ledger
from .._formats.shards.names import step_folder
from .._formats.shards.writing import RankContents, Values, index_contents, write_rank
from .._stores.lease import LeaseLostError
from .._system.threads import unfinished_work
from .._trees.plain import Json
from .agreement import Agreement
from .reports import Reports
from .run_folder import RunFolder

PATIENCE = 300.0  # seconds without progress, after which a silent rank counts as dead
PATIENCE_AFTER_AN_ERROR = 20.0  # then one probably is, and the job should end soon


class SaveState(enum.Enum):
    """How far a save is, as far as this rank knows."""

    WRITING = enum.auto()
    WRITTEN = enum.auto()
    COMMITTED = enum.auto()
    FAILED = enum.auto()


class PendingSave:
    """A save that all ranks have agreed on."""

    def __init__(self, run: RunFolder, rank: int, head: Head) -> None:
        self._run = run
        self._rank = rank
        self._head = head
        self._folder = step_folder(run.path, head.step)
        self._reports = Reports(self._folder, head)
        self._state = SaveState.WRITING
        self._has_written = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_cancelled = False
        self._error: Exception | None = None
        self._warning: str | None = None

    def write(self, contents: RankContents, values: Values) -> None:
        """Write this rank's data and report. An error is kept for later."""
        try:
            report = write_rank(self._folder, self._head.token, self._rank, contents, values)
            self._reports.send(self._rank, report)
            self._state = SaveState.WRITTEN
        except Exception as error:
            self._fail(error)
            self._reports.send_failure(self._rank)
        finally:
            self._has_written.set()

    def write_in_background(self, contents: RankContents, values: Values) -> None:
        """Write, and on rank 0 commit, on a thread."""
        go = threading.Event()  # or the thread would take the GIL before `start` has returned
        task = [contents, values]

        def work() -> None:
            go.wait()
            self.write(task.pop(0), task.pop())  # type: ignore[arg-type]
            self._commit(_patience_of_thread)

        thread = threading.Thread(target=work, name="utilspace-save")
        try:
            if threading.main_thread().is_alive():  # at exit, nothing would wait for the thread
                with suppress(RuntimeError):  # the system has no more threads
                    thread.start()
                    self._thread = thread
                    unfinished_work.add(self)
        finally:
            go.set()
        if self._thread is None:
            self.write(contents, values)
            self._commit(lambda: PATIENCE)

    def is_running(self) -> bool:
        """Tell whether a thread is still at work."""
        return self._thread is not None and self._thread.is_alive()

    def finish(self, ranks: Agreement) -> None:
        """Wait for the commit, and raise on every rank what went wrong on any."""
        if (ranks.rank, ranks.size) != (self._rank, self._head.ranks):  # the group is destroyed
            self.finish_alone(after_an_error=False)
            return
        try:
            with ranks.agreeing(), ranks.busy():
                self._has_written.wait()
                if self._rank not in self._reports.sent and self._error is not None:
                    raise self._error
        except Exception:
            if self._has_written.is_set():  # or a signal handler has only cut the wait short
                self._give_up()
            raise
        warning = ranks.from_first(lambda: self._conclude(PATIENCE_AFTER_AN_ERROR))
        self._state = SaveState.COMMITTED
        if warning is not None:
            warnings.warn(warning, RuntimeWarning, stacklevel=4)

    def finish_alone(self, after_an_error: bool) -> None:
        """Do as `finish` does with no collective, for the other ranks may be anywhere."""
        warning = self._conclude(PATIENCE_AFTER_AN_ERROR if after_an_error else PATIENCE)
        if warning is not None:
            warnings.warn(warning, RuntimeWarning, stacklevel=4)

    def settle(self, after_an_error: bool = False) -> None:
        """Wait, with no collective and no error, until the outcome is known or nothing moves."""
        self._wait(PATIENCE_AFTER_AN_ERROR if after_an_error else PATIENCE)

    def _conclude(self, patience: float) -> str | None:
        """Wait for the outcome, and raise the error or return the warning."""
        self._wait(patience)
        if self._thread is None:
            self._commit(lambda: patience)
        if self._state is not SaveState.COMMITTED:
            self._give_up()
        if self._state is not SaveState.COMMITTED:
            raise self._error or self._timeout()
        return self._warning

    def _wait(self, patience: float) -> None:
        self._has_written.wait()
        watch = self._reports.watch()
        while self._state is SaveState.WRITTEN and not self._reports.are_all_in:
            if self._rank == 0 and not self.is_running():
                return
            if self._rank != 0 and not self._reports.is_waiting(self._rank):
                self._state = SaveState.COMMITTED if self._is_in_place() else SaveState.FAILED
            elif watch.is_quiet_for(patience):
                self._state = SaveState.COMMITTED if self._is_in_place() else self._state
                break
            else:
                watch.pause()
        if self._state is not SaveState.WRITTEN or self._reports.are_all_in:
            self._join()

    def _give_up(self) -> None:
        """Let rank 0 look for the reports once more, and otherwise delete what was written."""
        self._is_cancelled = True
        self._join()
        if self._rank == 0 and self._state is not SaveState.COMMITTED:
            try:
                self._run.discard(self._head.step)
            except LeaseLostError as error:  # which explains any files that have gone
                self._fail(error)

    def _join(self) -> None:
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _commit(self, patience: Callable[[], float | None]) -> None:
        """On rank 0, commit once all have reported. An error is kept for later."""
        if self._rank != 0 or self._state is not SaveState.WRITTEN:
            return
        try:
            contents = index_contents(self._collect(patience), self._run.store.segment_bytes)
            self._reports.check_data_is_there()
            self._warning = self._run.commit(self._head, contents)
            self._state = SaveState.COMMITTED
        except Exception as error:
            self._fail(error)

    def _collect(self, patience: Callable[[], float | None]) -> list[Json]:
        watch = self._reports.watch()
        while True:
            is_last_look = self._is_cancelled
            if self._reports.receive():
                return self._reports.in_order()
            seconds = patience()
            if is_last_look or (seconds is not None and watch.is_quiet_for(seconds)):
                raise self._timeout()
            watch.pause()

    def _is_in_place(self) -> bool:
        try:
            token = Index(self._folder).head.token
        except (StepGoneError, UnreadableFileError):
            return False
        ledger = Ledger.read(self._run.path) or Ledger()
        return token == self._head.token and token not in ledger.revoked

    def _fail(self, error: Exception) -> None:
        self._state, self._error = SaveState.FAILED, error

    def _timeout(self) -> TimeoutError:
        if self._rank != 0:
            reason = f"rank 0 has not committed it in {self._folder}. It has failed, or died"
        else:
            reason = f"rank {self._reports.missing()[0]} has not finished in {self._folder}"
        return TimeoutError(f"step {self._head.step} is not saved: {reason}")


def _patience_of_thread() -> float | None:
    """While the loop runs, its next collective tells whether the other ranks live."""
    if threading.main_thread().is_alive():
        return None
    return PATIENCE_AFTER_AN_ERROR if hasattr(sys, "last_value") else PATIENCE
