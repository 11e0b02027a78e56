"""Loading one step on every rank, and choosing that step."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._checkpoints.loading import Load
from .._formats.errors import DamagedFileError
from .._formats.reader import naming_file
from .._formats.shards.folders import RETRIES
from .._formats.shards.index import Index, StepGoneError
from .._formats.shards.names import step_folder
from .._formats.shards.reading import StepReader
from .._frameworks.lookup import adapter
from .._python.garbage import collector_paused
from .._trees.aliases import Tree
from .folder import RunFolder, open_step, steps_of
from .group import Group, check_same_step
from .random_state import in_use, unpack

T = TypeVar("T")


@dataclass(frozen=True)
class Restore:
    """One call of `resume` or `load`. Each method is a collective.

    Attributes:
        run: The folder.
        framework: Its name.
        group: The ranks.
        options: Those of `load_tree`.
        is_resume: Whether the run goes on from here, so that the random state is restored too.
    """

    run: RunFolder
    framework: str
    group: Group
    options: dict[str, Any]
    is_resume: bool = False

    def newest(self) -> tuple[int, Tree] | None:
        """Load the newest intact step; return None if none was ever committed."""
        return _again_if_replaced(self._newest)

    def best(self) -> Tree:
        """Load the step with the best metric."""
        return _again_if_replaced(
            lambda: self._load(self.group.from_first(lambda: best_step(self.run)))
        )

    def numbered(self, step: int) -> Tree:
        """Load one step."""

        def check() -> None:
            steps = steps_of(self.run.path)
            if step not in steps:
                raise FileNotFoundError(f"{self.run.path} has no step {step}; it has {steps}")

        def attempt() -> Tree:
            self.group.from_first(check)
            return self._load(step)

        return _again_if_replaced(attempt)

    def _newest(self) -> tuple[int, Tree] | None:
        steps, emptied = self.group.from_first(self._list_steps)
        if not steps:
            self._check_nobody_sees_a_step()
        faults = []
        for step in sorted([*steps, *emptied], reverse=True):
            if step in emptied:
                faults.append(f"the files of step {step} are gone")
                continue
            try:
                tree = self._load(step)
            except DamagedFileError as error:
                faults.append(f"step {step} is damaged: {error}")
                continue
            for fault in faults:
                warnings.warn(f"{fault}; using step {step}", RuntimeWarning, stacklevel=5)
            return step, tree
        if steps or len(emptied) > 1:
            raise DamagedFileError(f"{self.run.path} has no intact step; " + "; ".join(faults))
        if emptied:  # a first save that failed may leave one empty folder too
            message = f"{self.run.path} has no step: {faults[0]}, or were never written"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        return None

    def _list_steps(self) -> list[list[int]]:
        if self.is_resume:
            return [self.run.steps_to_resume_from(), self.run.emptied_steps()]
        return [steps_of(self.run.path), self.run.emptied_steps()]

    def _check_nobody_sees_a_step(self) -> None:
        with self.group.agreeing():
            if steps_of(self.run.path):  # or the first has only just been committed
                raise StepGoneError(
                    f"rank 0 finds no step in {self.run.path}; is it mounted there?"
                )

    def _load(self, step: int) -> Tree:
        try:
            with ExitStack() as stack:
                tree = self._load_in_stages(step, stack)
        except DamagedFileError:
            self.run.damaged.add(step)
            raise
        if self.is_resume:  # all of it was read, so someone has mended it
            self.run.damaged.discard(step)
        return tree

    def _load_in_stages(self, step: int, stack: ExitStack) -> Tree:
        group = self.group
        # Nothing live is touched until every rank has found its part sound.
        with group.agreeing() as token, collector_paused():
            reader = stack.enter_context(open_step(self.run.path, step, (group.rank, group.size)))
            token.mine = [step, reader.head.token]
            load = Load(reader, adapter(self.framework), is_resume=self.is_resume, **self.options)
            if self.is_resume:
                restore_random_state = self._read_random_state(reader)
        check_same_step([step for step, _ in token.of_each_rank])
        if token.differs:
            raise StepGoneError(f"the ranks found different saves in {reader.name}")
        with group.agreeing():
            load.read()
        with group.agreeing():
            tree = load.finish()
            if self.is_resume:
                restore_random_state()
        return tree

    def _read_random_state(self, reader: StepReader) -> Callable[[], object]:
        """Return the function that restores the generators, once `load_state_dict` has run."""
        saved_size, group = len(reader.head.sizes), self.group
        if saved_size == group.size:
            state = unpack(reader.read_random_state(group.rank))

            def restore() -> None:
                for each in in_use(self.framework):
                    each.set_random_state(state)

            return restore
        digest = hashlib.sha256(b"%d %s" % (reader.head.step, reader.read_random_state(0))).digest()

        def reseed() -> None:
            for each in in_use(self.framework):
                each.seed((int.from_bytes(digest) + group.rank) % 2**32)
            message = (
                f"the random states of step {reader.head.step} are of {saved_size} ranks, and this "
                f"job has {group.size}; each rank starts a new stream, so the resume is not exact"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=8)

        return reseed


def best_step(run: RunFolder) -> int:
    """Return the step with the best metric: that of this object, or else of the run's writer."""
    heads = {}
    for step in steps_of(run.path):
        folder = step_folder(run.path, step)
        try:
            with naming_file(folder):
                heads[step] = Index(folder).head
        except DamagedFileError as error:
            warnings.warn(f"{error}; it may have been the best", RuntimeWarning, stacklevel=2)
    if not heads:
        raise FileNotFoundError(f"{run.path} has no step that could be the best")
    retention = run.retention
    if retention.best is None:
        newest = heads[max(heads)]
        retention = replace(retention, best=newest.best, mode=newest.mode)
    if retention.best is None:
        raise ValueError("to find the best step, give Checkpoints the name of a metric as `best`")
    best = retention.best_step({step: head.metrics for step, head in heads.items()})
    if best is None:
        raise FileNotFoundError(f"{run.path} has no step with a number for {retention.best!r}")
    return best


def _again_if_replaced(attempt: Callable[[], T]) -> T:
    """Try again if another job deletes or replaces the step that is being read."""
    for _ in range(RETRIES):
        with suppress(StepGoneError):
            return attempt()
    return attempt()
