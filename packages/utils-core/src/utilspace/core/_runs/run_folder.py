"""Rank 0's side of a run's folder: becoming its writer, and committing steps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from .._formats.errors import DamagedFileError, NewerFormatError, UnreadableFileError
from .._formats.parallel import in_order
from .._formats.shards.encoding import unseal
from .._formats.shards.folders import open_step
from .._formats.shards.index import Head, Index, StepGoneError, encode_index
from .._formats.shards.ledger import Commit, Ledger
from .._formats.shards.names import (
    INDEX,
    list_files,
    new_token,
    report_name,
    step_folder,
    step_numbers,
)
from .._formats.shards.survey import Survey, survey
from .._stores.lease import LeaseLostError
from .._stores.lookup import join, store_of
from .._trees.plain import Json
from .deleting import delete_step, sweep
from .retention import Retention

_log = logging.getLogger("utilspace")


class RunFolder:
    """A run's folder, as one job knows it.

    Attributes:
        path: The folder.
        store: Where it is.
        retention: Which steps stay.
        damaged: The steps that were found damaged.
    """

    def __init__(self, path: str, retention: Retention) -> None:
        self.path = path
        self.store = store_of(path)
        self.retention = retention
        self.damaged: set[int] = set()
        self._lease = self.store.lease(path)
        self._ledger: Ledger | None = None  # while this job is the writer
        self._seen: set[tuple[int, str | None]] = set()  # the saves that it has found or made
        self._has_looked = False
        self._loss: str | None = None
        self._unlisted: set[int] = set()  # purged, unless the listing was stale
        self._unswept: list[int] = []

    def survey_to_resume(self) -> Survey:
        """Find the steps to go on from. Unless this job is the writer, it starts afresh."""
        if self._ledger is not None:
            with suppress(LeaseLostError), self._as_writer():
                self._lease.confirm()
        if self._ledger is not None:
            return survey(self.path)
        found = survey(self.path)
        self._seen, self._has_looked, self._loss = _saves(found.ledger), True, None
        # A job may have replaced a step, and been killed before it wrote the ledger.
        late = [step for step in found.ledger.steps if step >= found.ledger.last]
        jobs: list[Callable[[], object]] = [partial(self._see, step) for step in late]
        jobs.append(self._lease.watch)
        list(in_order(((0, job) for job in jobs), 0, self.store.requests_at_once))
        return found

    def is_prepared_for(self, step: int) -> bool:
        """Tell whether `prepare` will have nothing to ask the store."""
        ledger = self._ledger
        return ledger is not None and max(ledger.last, *ledger.steps, 0) < step

    def prepare(self, step: int) -> tuple[str, dict[str, float]]:
        """Become the writer and check that a step may be saved.

        Returns:
            The writer's name in the ledger, and any metrics that the step has.
        """
        if self._loss is not None:
            raise LeaseLostError(f"{self._loss}. This job must resume again before it saves")
        with self._as_writer():
            ledger = self._ledger or self._take_over()
            for newer in sorted((known for known in ledger.steps if known > step), reverse=True):
                if self._is_there(newer):
                    raise ValueError(
                        f"cannot save step {step}: expected a step from {newer} on, the newest in "
                        f"{self.path}; resume from it, or go back in a new folder with `start_from`"
                    )
            if step < ledger.last:
                replace(ledger, last=step).write(self._lease)
                ledger.last = step
        if step not in ledger.steps:
            return ledger.writer, {}
        folder = self._folder(step)
        if self.store.is_link(folder):
            raise ValueError(f"cannot save step {step}: {folder} is a link to another run's step")
        with suppress(StepGoneError, DamagedFileError):  # a newer format is not ours to replace
            return ledger.writer, Index(folder).head.metrics
        return ledger.writer, {}

    def commit(self, head: Head, contents: Json) -> str | None:
        """Commit a step whose data is stored, and delete what then goes. Return any warning."""
        ledger, data = self._ledger, encode_index(head, contents)
        if ledger is None:
            raise LeaseLostError(self._loss or f"this job is no longer the writer of {self.path}")
        self._seen.add((head.step, head.token))
        with self._as_writer():
            self._lease.put(join(self._folder(head.step), INDEX), data)
            replaced = ledger.steps.get(head.step)
            commit = ledger.entry(head.step, head.token, head.metrics, unseal(data, "index"))
            ledger.steps[head.step], ledger.last = commit, head.step
            self.damaged.discard(head.step)
            self._unlisted.discard(head.step)
            errors = self._tidy(ledger, head, replaced)
        _log.info("saved step %d in %s", head.step, self.path)
        return f"step {head.step} is saved, but older files remain: {errors[0]}" if errors else None

    def discard(self, step: int) -> None:
        """Delete what a failed save has left, as far as that can be done.

        Raises:
            LeaseLostError: If this job turns out to have lost the folder.
        """
        if self._ledger is not None:
            with suppress(OSError), self._as_writer():
                sweep(self._lease, self._ledger, step)
                self._lease.confirm()

    def release(self, sweep_first: bool = False) -> None:
        """Stop being the writer, perhaps after deleting what has come late from killed jobs."""
        ledger, self._ledger = self._ledger, None
        try:
            if ledger is not None and sweep_first:
                with suppress(OSError, LeaseLostError):
                    for step in step_numbers(self.store.list(self.path)):
                        if step not in ledger.steps:
                            sweep(self._lease, ledger, step)
        finally:
            self._lease.release()

    def forget_lease(self) -> None:
        """Stop being the writer, and leave the lease to the process that has taken it."""
        self._lease, self._ledger = self.store.lease(self.path), None

    @contextmanager
    def _as_writer(self) -> Iterator[None]:
        """Remember a loss of the lease, so that this job never takes it back unawares."""
        try:
            yield
        except LeaseLostError as error:
            self._ledger, self._loss = None, str(error)
            self._lease.release()
            raise

    def _see(self, step: int) -> None:
        with suppress(StepGoneError, UnreadableFileError):
            self._seen.add((step, Index(self._folder(step)).head.token))

    def _take_over(self) -> Ledger:
        self._lease.take()
        try:
            ledger, names = survey(self.path)
            ledger.writer, listed = new_token(), step_numbers(names)
            # The last writer may have been at work from its last commit on. The rest can wait.
            self._unswept = [step for step in listed if step < ledger.last and step in ledger.steps]
            self._unlisted = ledger.steps.keys() - listed
            for step in sorted({*listed, *ledger.steps}):
                if step >= ledger.last or step not in ledger.steps:
                    sweep(self._lease, ledger, step)
            self._check_nothing_new(ledger)
            # The training loop waits for this, and the first commit writes the ledger again.
            ledger.write(self._lease, sync=False)
        except BaseException:
            self._lease.release()
            raise
        self._ledger, self._seen, self._has_looked = ledger, _saves(ledger), True
        return ledger

    def _check_nothing_new(self, ledger: Ledger) -> None:
        """Refuse to write over what another job has saved since this one resumed."""
        unseen = _saves(ledger) - self._seen if self._has_looked else set()
        if news := [step for step, token in unseen if token and (step, None) not in self._seen]:
            raise RuntimeError(
                f"another job has written step {max(news)} to {self.path} since this one resumed. "
                "Resume again, or give each job its own folder"
            )

    def _is_there(self, step: int) -> bool:
        """Tell whether a step is not known to be damaged. Its data is not read: all ranks wait."""
        if step not in self.damaged:
            try:
                with open_step(self._folder(step), (0, 1)) as reader:
                    reader.size_of(0)
            except (StepGoneError, DamagedFileError):
                self.damaged.add(step)
        return step not in self.damaged

    def _tidy(self, ledger: Ledger, head: Head, replaced: Commit | None) -> list[OSError]:
        """Write the ledger, and then delete. One failure must not keep all the rest on the disk."""
        errors: list[OSError] = []
        with _collecting(errors):
            outdated = self._drop_outdated(ledger, head.step, errors)
            for step in outdated:
                with _collecting(errors):
                    delete_step(self._lease, step)
            while self._unswept:
                if (step := self._unswept.pop()) in ledger.steps:
                    sweep(self._lease, ledger, step)
            if replaced is not None:
                sweep(self._lease, ledger, head.step, replaced.token)
        with _collecting(errors):  # other ranks take the end of their report for that of the save
            reports = [report_name(head.token, rank) for rank in range(1, head.ranks)]
            self.store.delete(self._folder(head.step), reports)
        return errors

    def _drop_outdated(self, ledger: Ledger, newest: int, errors: list[OSError]) -> list[int]:
        """Write the ledger without the steps that go, and return those that are to be deleted."""
        steps = {step: each.metrics for step, each in ledger.steps.items() if step <= newest}
        kept = self.retention.kept(steps, self.damaged | self._unlisted)
        staying, outdated = dict(ledger.steps), []
        for step in sorted(ledger.steps.keys() - kept):
            with _collecting(errors):
                found = self._found_in(step, ledger) if step < newest else None
                if found == ledger.steps[step]:
                    outdated.append(step)
                    del staying[step]
                elif found is not None:  # put there by hand; it counts by its own metrics next time
                    staying[step] = found
                elif list_files(self._folder(step)).is_empty:
                    del staying[step]  # any other damaged step stays until the run passes it
        if outdated and self.store.is_remote:
            ledger.deleted_below = max(ledger.deleted_below, outdated[-1] + 1)
        replace(ledger, steps=staying).write(self._lease)
        ledger.steps = staying
        return outdated

    def _found_in(self, step: int, ledger: Ledger) -> Commit | None:
        """Return a step's entry, or that of another save in its place; None for a newer format."""
        entry = ledger.steps[step]
        try:
            found = Index(self._folder(step)).entry_in(ledger)
        except (StepGoneError, UnreadableFileError) as error:
            return None if isinstance(error, NewerFormatError) else entry
        return found if found and entry.token not in (None, found.token) else entry

    def _folder(self, step: int) -> str:
        return step_folder(self.path, step)


def _saves(ledger: Ledger) -> set[tuple[int, str | None]]:
    return {(step, commit.token) for step, commit in ledger.steps.items()}


@contextmanager
def _collecting(errors: list[OSError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        errors.append(error)
