"""Rank 0's side of a run's folder: the writer's lock, the order of steps, and deleting."""

from contextlib import suppress

from .._formats.errors import DamagedFileError, NewerFormatError
from .._formats.reader import naming_file
from .._formats.shards.index import Head, Index, StepGoneError
from .._formats.shards.names import committed_steps, list_files, step_folder, step_numbers
from .._formats.shards.reading import StepReader, open_data_file
from .._formats.shards.writing import remove_step, remove_unused
from .._stores.lookup import store_of
from .retention import Retention


class RunFolder:
    """A run's folder, as its one writer sees it.

    Attributes:
        path: The folder.
        retention: Which steps stay.
        damaged: The steps that were found damaged.
    """

    def __init__(self, path: str, retention: Retention) -> None:
        self.path = path
        self.retention = retention
        self.damaged: set[int] = set()
        self._store = store_of(path)
        self._lease = self._store.lease(path)
        self._locked = False
        self._seen_at_resume: list[int] | None = None

    def steps_to_resume_from(self) -> list[int]:
        """Return the committed steps, and remember them until this job becomes the writer."""
        steps = steps_of(self.path)
        if not self._locked:
            self._seen_at_resume = steps
        return steps

    def emptied_steps(self) -> list[int]:
        """Return the steps whose folder is empty although no writer is at work or was killed."""
        empty = []
        for step in step_numbers(self.path):
            folder = step_folder(self.path, step)
            if self._store.is_folder(folder) and not self._store.list(folder):
                empty.append(step)
        return [] if ".utilspace-writer.lock" in self._store.list(self.path) else empty

    def prepare(self, step: int) -> dict[str, float]:
        """Become the writer, check that `step` may be saved, and return any metrics that it has."""
        if not self._is_writer():
            self.release()
            self._take_lock()
            self._check_no_news()
            self.remove_leftovers()
        for newer in reversed(step_numbers(self.path)):
            if newer > step and self._is_intact(newer):
                raise ValueError(
                    f"cannot save step {step}: expected a step from {newer} on, the newest in "
                    f"{self.path}; resume from it, or use another folder"
                )
        folder = step_folder(self.path, step)
        if self._store.is_link(folder):
            raise ValueError(f"cannot save step {step}: {folder} is a link to another run's step")
        with suppress(StepGoneError, DamagedFileError), naming_file(folder):
            return Index(folder).head.metrics  # one of a newer format is not ours to replace
        return {}

    def check_lock(self) -> None:
        """Raise RuntimeError if another job has taken the folder from us."""
        if not self._is_writer():
            raise RuntimeError(
                f"lost the lock on {self.path}: another job took it, or the folder is gone"
            )

    def release(self) -> None:
        """Stop being the writer."""
        self._locked = False
        self._lease.release()

    def remove_leftovers(self) -> None:
        """Delete what killed or failed saves have left. No save may be running."""
        if not self._is_writer():
            return
        for step in step_numbers(self.path):
            folder = step_folder(self.path, step)
            if not self._store.is_link(folder):
                with suppress(OSError):  # the next job tries again
                    remove_unused(folder)

    def rotate(self, newest: int) -> None:
        """Delete the steps that need not stay now that `newest` is committed."""
        self.damaged.discard(newest)
        if self.retention.keep is None:
            return
        intact, candidates = {}, []
        for step in step_numbers(self.path):
            if step > newest:
                break  # it is damaged, and stays until the run has passed it
            try:
                intact[step] = self._checked_head(step).metrics
            except NewerFormatError:
                continue
            except (DamagedFileError, StepGoneError):
                pass
            candidates.append(step)
        kept = self.retention.kept(intact) | {newest}
        errors = []
        for step in candidates:
            if step not in kept:
                try:
                    remove_step(step_folder(self.path, step))
                except OSError as error:  # which must not keep all later steps on the disk
                    errors.append(error)
        if errors:
            raise errors[0]

    def _checked_head(self, step: int) -> Head:
        """Return a step's head, unless damage is known or shows without reading the data."""
        folder = step_folder(self.path, step)
        head = Index(folder).head
        if step in self.damaged or head.step != step:
            raise DamagedFileError(folder)
        for rank in range(len(head.sizes)):
            open_data_file(folder, head, rank).close()
        return head

    def _is_intact(self, step: int) -> bool:
        if step in self.damaged:
            return False
        try:
            with open_step(self.path, step) as reader:
                reader.verify_all()
        except StepGoneError:
            return False
        except DamagedFileError:
            self.damaged.add(step)
            return False
        return True

    def _check_no_news(self) -> None:
        """Refuse to write over what another job has saved since this one resumed."""
        if self._seen_at_resume is None:
            return
        news = set(steps_of(self.path)) - set(self._seen_at_resume)
        if news:
            self.release()
            raise RuntimeError(
                f"another job has written step {max(news)} to {self.path} since this one resumed. "
                "Resume again, or give each job its own folder"
            )
        self._seen_at_resume = None

    def _is_writer(self) -> bool:
        return self._lease._is_held()

    def _take_lock(self) -> None:
        self._lease.take()
        self._locked = True


def open_step(run: str, step: int, ranks: tuple[int, int] | None = None) -> StepReader:
    """Open one step of a run."""
    reader = StepReader(step_folder(run, step), ranks)
    if reader.head.step != step:
        reader.close()
        raise DamagedFileError(f"cannot load {reader.name}: it holds step {reader.head.step}")
    return reader


def steps_of(run: str) -> list[int]:
    """Return the committed steps of a run in order, damaged ones included."""
    if list_files(run).has_index:
        raise ValueError(f"expected the folder of a run, found that of one step: {run}")
    return committed_steps(run)
