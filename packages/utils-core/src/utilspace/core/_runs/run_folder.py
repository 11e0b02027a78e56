"""Rank 0's side of a run's folder: becoming its writer, committing steps, and deleting.

Whatever is deleted was listed before the lease was last confirmed, and belongs to a save that is
no longer committed. So a writer that is paused there, and wakes after losing the lease, takes
nothing from its successor.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress

from .._formats.errors import DamagedFileError, NewerFormatError, UnreadableFileError
from .._formats.shards.folders import open_step
from .._formats.shards.index import Head, Index, StepGoneError, encode_index, renewed
from .._formats.shards.ledger import Commit, Ledger, Survey, survey
from .._formats.shards.names import (
    INDEX,
    LEDGER,
    list_files,
    new_token,
    report_name,
    step_folder,
    step_numbers,
    token_of,
)
from .._stores.lease import LeaseLostError
from .._stores.lookup import join, store_of
from .._trees.plain import Json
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
        self._seen: dict[int, Commit] | None = None  # when it resumed, or last wrote
        self._loss: str | None = None
        self._unswept: list[int] = []

    def survey_to_resume(self) -> Survey:
        """Find the steps to go on from. Unless this job is the writer, it starts afresh."""
        if self._ledger is not None:
            with suppress(LeaseLostError):
                self._confirm()
        found = survey(self.path)
        if self._ledger is None:
            self._seen, self._loss = dict(found.ledger.steps), None
            # A job may have replaced its last step, and been killed before it wrote the ledger.
            for step in self._seen.keys() & {found.ledger.last}:
                with suppress(StepGoneError, UnreadableFileError):
                    self._seen[step] = Commit(Index(self._folder(step)).head.token)
            self._lease.watch()
        return found

    def is_prepared_for(self, step: int) -> bool:
        """Tell whether `prepare` will have nothing to ask the store."""
        return self._ledger is not None and all(known < step for known in self._ledger.steps)

    def prepare(self, step: int) -> tuple[str, dict[str, float]]:
        """Become the writer and check that a step may be saved.

        Returns:
            The writer's name in the ledger, and any metrics that the step has.
        """
        if self._loss is not None:
            raise LeaseLostError(f"{self._loss}. This job must resume again before it saves")
        ledger = self._ledger or self._take_over()
        for newer in sorted((known for known in ledger.steps if known > step), reverse=True):
            if self._is_there(newer):
                raise ValueError(
                    f"cannot save step {step}: expected a step from {newer} on, the newest in "
                    f"{self.path}; resume from it, or go back in a new folder with `start_from`"
                )
        if step not in ledger.steps:
            return ledger.writer, {}
        folder = step_folder(self.path, step)
        if self.store.is_link(folder):
            raise ValueError(f"cannot save step {step}: {folder} is a link to another run's step")
        with suppress(StepGoneError, DamagedFileError):  # a newer format is not ours to replace
            return ledger.writer, Index(folder).head.metrics
        return ledger.writer, {}

    def commit(self, head: Head, contents: Json) -> str | None:
        """Commit a step whose data is stored, and delete what then goes. Return any warning."""
        ledger, folder = self._own_ledger(), step_folder(self.path, head.step)
        try:
            self._lease.put(join(folder, INDEX), encode_index(head, contents))
            is_replacement = head.step in ledger.steps
            ledger.steps[head.step], ledger.last = Commit(head.token, head.metrics), head.step
            self.damaged.discard(head.step)
            errors = self._tidy(head, is_replacement)
        except LeaseLostError as error:
            self._lose(error)
            raise
        _log.info("saved step %d in %s", head.step, self.path)
        return f"step {head.step} is saved, but older files remain: {errors[0]}" if errors else None

    def discard(self, step: int) -> None:
        """Delete what a failed save has left, as far as that can be done."""
        if self._ledger is not None:
            with suppress(OSError, LeaseLostError):
                self._sweep(self._ledger, [step])

    def release(self, sweep: bool = False) -> None:
        """Stop being the writer. With `sweep`, first delete what has come late from killed jobs."""
        ledger, self._ledger = self._ledger, None
        try:
            if ledger is not None:
                self._seen = ledger.steps
                with suppress(OSError, LeaseLostError):
                    listed = step_numbers(self.store.list(self.path)) if sweep else []
                    self._sweep(ledger, [step for step in listed if step not in ledger.steps])
        finally:
            self._lease.release()

    def _take_over(self) -> Ledger:
        self._lease.take()
        try:
            ledger, names = survey(self.path)
            listed = step_numbers(names)
            # The last writer may have been at work from its last commit on. The rest can wait.
            recent = [step for step in listed if step >= ledger.last or step not in ledger.steps]
            self._sweep(ledger, recent, pin=True)
            self._check_nothing_new(ledger)
            self._unswept = sorted(set(listed) - set(recent))
            self.damaged |= ledger.steps.keys() - listed
            ledger.writer = new_token()
            # The training loop waits for this, and the first commit writes the ledger again.
            self._lease.put(join(self.path, LEDGER), ledger.encode(), sync=False)
        except BaseException:
            self._lease.release()
            raise
        self._ledger = ledger
        return ledger

    def _check_nothing_new(self, ledger: Ledger) -> None:
        """Refuse to write over what another job has saved since this one resumed."""
        if self._seen is None:
            return
        news = [
            step
            for step, (token, _) in ledger.steps.items()
            if step not in self._seen or self._seen[step].token not in (None, token)
        ]
        if news:
            raise RuntimeError(
                f"another job has written step {max(news)} to {self.path} since this one resumed. "
                "Resume again, or give each job its own folder"
            )

    def _is_there(self, step: int) -> bool:
        """Tell whether a step is not known to be damaged. Its data is not read: all ranks wait."""
        if step not in self.damaged:
            try:
                with open_step(step_folder(self.path, step), (0, 1)) as reader:
                    reader.size_of(0)
            except (StepGoneError, DamagedFileError):
                self.damaged.add(step)
        return step not in self.damaged

    def _tidy(self, head: Head, is_replacement: bool) -> list[OSError]:
        """Write the ledger, and then delete. One failure must not keep all the rest on the disk."""
        ledger, errors = self._own_ledger(), []
        try:
            outdated = self._outdated(ledger, head.step)
            steps = {step: commit for step, commit in ledger.steps.items() if step not in outdated}
            staying = Ledger(steps, ledger.writer, ledger.last, ledger.revoked)
            self._lease.put(join(self.path, LEDGER), staying.encode())
            ledger.steps = steps
            for step in outdated:
                try:
                    self._delete_step(step)
                except OSError as error:
                    errors.append(error)
            unswept, self._unswept = self._unswept, []
            self._sweep(ledger, [step for step in unswept if step in steps])
            if is_replacement:
                self._sweep(ledger, [head.step])
            # The reports go last, since other ranks take that for the end of the save.
            reports = [report_name(head.token, rank) for rank in range(1, head.ranks)]
            self.store.delete(step_folder(self.path, head.step), reports)
        except OSError as error:
            errors.append(error)
        return errors

    def _outdated(self, ledger: Ledger, newest: int) -> list[int]:
        """Return the steps that go. Later ones are damaged, and stay until the run passes them."""
        steps = {step: commit.metrics for step, commit in ledger.steps.items() if step <= newest}
        kept = self.retention.kept(steps, self.damaged)
        outdated = [step for step in steps if step not in kept and not self._is_newer_format(step)]
        later = [step for step in ledger.steps if step > newest]
        return outdated + [step for step in later if list_files(self._folder(step)).is_empty]

    def _is_newer_format(self, step: int) -> bool:
        try:
            Index(self._folder(step))
        except (StepGoneError, UnreadableFileError) as error:
            return isinstance(error, NewerFormatError)
        return False

    def _delete_step(self, step: int) -> None:
        """Delete a step, its index first. Of a link to a step elsewhere, only the link goes."""
        folder = self._folder(step)
        if self.store.is_link(folder):
            self._lease.confirm()
        else:
            files = list_files(folder)
            self._lease.remove(join(folder, INDEX))
            self.store.delete(folder, [*files.data, *files.transient])
        self.store.prune(folder)

    def _sweep(self, ledger: Ledger, steps: Iterable[int], pin: bool = False) -> None:
        """Delete what killed, failed and replaced saves have left. No save may be under way."""
        for step in steps:
            folder = self._folder(step)
            if self.store.is_link(folder):
                continue
            files, head = list_files(folder), None
            try:
                head = Index(folder).head  # by its name, since the listing may be stale
            except StepGoneError:
                pass
            except UnreadableFileError:
                continue  # nothing tells which files are the step's
            is_revoked = head is not None and head.token in ledger.revoked
            if head is not None and not is_revoked:
                ledger.steps[step] = Commit(head.token, head.metrics)
            elif step in ledger.steps:
                continue  # it has lost its index, if only for a moment
            token = ledger.steps.get(step, Commit()).token
            leftovers = [name for name in files.data if token_of(name) != token]
            if is_revoked:
                self._lease.remove(join(folder, INDEX))
            elif leftovers and token is not None and pin:
                self._lease.pin(join(folder, INDEX), renewed)
            if leftovers or files.transient:
                self._lease.confirm()
                self.store.delete(folder, [*leftovers, *files.transient])
                _log.info("deleted the leftovers of an unfinished save in %s", folder)
            if token is None:
                ledger.revoked += set(map(token_of, leftovers))
                self.store.prune(folder)

    def _confirm(self) -> None:
        try:
            self._lease.confirm()
        except LeaseLostError as error:
            self._lose(error)
            raise

    def _lose(self, error: LeaseLostError) -> None:
        self._ledger, self._loss = None, str(error)
        self._lease.release()

    def _own_ledger(self) -> Ledger:
        if self._ledger is None:
            raise LeaseLostError(self._loss or f"this job is no longer the writer of {self.path}")
        return self._ledger

    def _folder(self, step: int) -> str:
        return step_folder(self.path, step)
