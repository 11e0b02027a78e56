"""Loading one step on every rank, and choosing that step."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from .._checkpoints.loading import Load
from .._checkpoints.opening import Options, open_reader
from .._checkpoints.rules import LoadOptions
from .._formats.errors import DamagedFileError, UnreadableFileError
from .._formats.reader import Reader
from .._formats.shards.folders import again_if_replaced, find_step, open_step
from .._formats.shards.index import Index, StepGoneError
from .._formats.shards.names import INDEX, LEDGER, list_files, step_folder
from .._formats.shards.step_reader import StepReader
from .._formats.shards.survey import survey
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array, Framework
from .._python.garbage import collector_paused
from .._stores.lookup import join, store_of
from .._trees.aliases import Tree
from .._trees.live import is_live, restorer_for
from .._trees.walk import leaves_below
from . import random_state, steps
from .agreement import Agreement, check_same_step
from .run_folder import RunFolder


class Restored(NamedTuple):
    """The outcome of a load.

    Attributes:
        step: The number of the step.
        tree: What it gave.
        arrays: Those that were filled or made.
        share: About which fraction of their bytes this rank writes when it saves them.
    """

    step: int
    tree: Tree
    arrays: Sequence[Array]
    share: float


@dataclass
class Restoring:
    """One call of `resume` or `load`. Each method is a collective.

    Attributes:
        run: The folder.
        framework: Whose arrays are made.
        ranks: Those that load together.
        warnings: What the caller is to be told.
    """

    run: RunFolder
    framework: Framework
    ranks: Agreement
    warnings: list[str] = field(default_factory=list)

    def newest(self, options: LoadOptions, has_start: bool = False) -> Restored | None:
        """Load the newest intact step; return None if none was ever committed."""
        if len(set(self.ranks.gather(has_start))) > 1:
            raise ValueError("expected `start_from` on all ranks or on none, found it on some")
        return again_if_replaced(lambda: self._newest(options, has_start))

    def best(self, options: LoadOptions) -> Restored:
        """Load the step with the best metric."""

        def attempt() -> Restored:
            step = self.ranks.from_first(lambda: steps.best_step(self.run.path, self.run.retention))
            try:
                return self._step(step, options)
            except DamagedFileError as error:
                error.add_note(f"Step {step} is the best. To take another, give its number.")
                raise

        return again_if_replaced(attempt)

    def numbered(self, step: int, options: LoadOptions) -> Restored:
        """Load one step."""

        def check() -> None:
            is_known = step in survey(self.run.path).ledger.steps
            if not is_known or not self.run.store.is_folder(step_folder(self.run.path, step)):
                raise steps.no_such_step(self.run.path, step)

        def attempt() -> Restored:
            check_same_step(self.ranks.gather(step))
            self.ranks.from_first(check)
            return self._step(step, options)

        return again_if_replaced(attempt)

    def start(self, path: str, options: LoadOptions) -> Restored:
        """Load a step of another run or tool, the newest in a folder of such, or a file."""

        def locate() -> tuple[str, int | None]:
            names = store_of(path).names_in(path) or []
            if ours := find_step(path, names):
                return ours, None
            theirs, _ = steps.newest_foreign_step(path, names) or (path, None)
            return theirs, steps.foreign_step_number(theirs)

        def attempt() -> Restored:
            found, number = self.ranks.from_first(locate)
            return self._load(found, options, number=number)

        return again_if_replaced(attempt)

    def fresh(self, like: Tree) -> Restored:
        """Return step 0, with the arrays that show without asking an object for its state."""
        leaves = [leaf for _, leaf in leaves_below(like, (), is_live)]
        held = [array for leaf in filter(is_live, leaves) for array in restorer_for(leaf).held()]
        return Restored(0, like, [*held, *filter(array_kind, leaves)], 1 / self.ranks.size)

    def _newest(self, options: LoadOptions, has_start: bool) -> Restored | None:
        known = self.ranks.from_first(lambda: self._list_steps(options.is_resume, has_start))
        if not known:
            with self.ranks.agreeing(), self.ranks.busy():
                # This error is tried again, since the first step may only just have come.
                if self.ranks.rank and survey(self.run.path).ledger.steps:
                    raise StepGoneError(f"rank 0 finds no step in {self.run.path}; is it shared?")
            return None
        faults = []
        for step in known:
            try:
                restored = self._step(step, options)
            except DamagedFileError as error:
                faults.append(f"step {step} is damaged: {error}")
                continue
            self.warnings[:0] = [f"{fault}; using step {step}" for fault in faults]
            return restored
        raise DamagedFileError(
            f"{self.run.path} has no intact step; {'; '.join(faults)}. To start anew, use another "
            f"folder, or delete the steps and {LEDGER}"
        )

    def _list_steps(self, is_resume: bool, has_start: bool) -> list[int]:
        path = self.run.path
        ledger, names = self.run.survey_to_resume() if is_resume else survey(path)
        may_be_foreign = is_resume and not ledger.steps and not has_start
        if may_be_foreign and (foreign := steps.newest_foreign_step(path, names)):
            raise ValueError(
                f"expected steps of utilspace in {path}, found only those of {foreign[1]}; "
                f"to go on from the newest, pass start_from={foreign[0]!r}"
            )
        return sorted(ledger.steps, reverse=True)

    def _step(self, step: int, options: LoadOptions) -> Restored:
        try:
            try:
                restored = self._load(step_folder(self.run.path, step), options, step=step)
            except StepGoneError:
                self.ranks.from_first(lambda: self._check_not_lost(step))
                raise
        except DamagedFileError:
            self.run.damaged.add(step)
            raise
        if options.is_resume:  # all of it was read, so someone has mended it
            self.run.damaged.discard(step)
        return restored

    def _check_not_lost(self, step: int) -> None:
        folder = step_folder(self.run.path, step)
        try:
            Index(folder)
        except StepGoneError:
            # A writer takes a step out of the ledger before it deletes any file.
            if step not in survey(self.run.path).ledger.steps:
                raise
            lost = f"{INDEX} is missing" if list_files(folder).data else "its files are gone"
            raise DamagedFileError(f"cannot load {folder}: {lost}") from None

    def _load(
        self, path: str, options: LoadOptions, step: int | None = None, number: int | None = None
    ) -> Restored:
        """Load one of our steps, which must be `step` if given; or with `number` anything else."""
        ranks = self.ranks
        before = random_state.capture(()) if options.is_resume else {}
        with ExitStack() as stack:
            # Asking an object for its state may draw numbers, and a refusal must change nothing.
            stack.callback(random_state.put_back, before, ())
            with ranks.agreeing() as exchange, ranks.busy(), collector_paused():
                reader = stack.enter_context(self._open(path, number, is_merged=False))
                streams = None
                if isinstance(reader, StepReader):
                    exchange.mine, number = reader.head.token, reader.head.step
                    if step not in (None, number):
                        raise DamagedFileError(f"cannot load {path}: it holds step {number}")
                    streams = (
                        random_state.SavedStreams(reader, ranks) if options.is_resume else None
                    )
            if len(set(exchange.of_each_rank)) > 1:
                raise StepGoneError(f"{path} was replaced, or is not the same on all ranks")
            load = self._match(reader, options, stack)
            # Nothing in `like` is touched until every rank has found its part sound.
            with ranks.agreeing(), ranks.busy():
                load.read()
            with ranks.agreeing():
                load.offer()
            with ranks.agreeing(), ranks.busy():
                load.fill()
            with ranks.agreeing():
                tree = load.restore()
            share = 1 / ranks.size
            if isinstance(reader, StepReader) and reader.head.ranks == ranks.size and streams:
                share = min(1, reader.size_of(ranks.rank) / max(1, load.nbytes))
        self.warnings += load.warnings
        if streams is not None:
            self.warnings += streams.restore(load.arrays, before)
        return Restored(number or 0, tree, load.arrays, share)

    def _open(self, path: str, number: int | None, is_merged: bool) -> Reader:
        if number is not None:
            return open_reader(path, Options(unpickle=self.framework.name == "torch"))
        try:
            return open_step(path, (0, 0) if is_merged else (self.ranks.rank, self.ranks.size))
        except StepGoneError:
            missing = f"rank {self.ranks.rank} does not find {join(path, INDEX)}"
            raise StepGoneError(f"{missing}; do all ranks share that folder?") from None

    def _match(self, reader: Reader, options: LoadOptions, stack: ExitStack) -> Load:
        """Hold `like` against this rank's own tree or, if that is another part, against all."""
        try:
            return self._checked_load(reader, options)
        except UnreadableFileError:
            raise
        except ValueError as misfit:
            is_own_part = isinstance(reader, StepReader) and reader.head.ranks == self.ranks.size
            if not (is_own_part and getattr(reader, "has_several_trees", False)):
                raise
            with self.ranks.agreeing(), self.ranks.busy():
                merged = stack.enter_context(self._open(reader.name, None, is_merged=True))
            try:
                return self._checked_load(merged, options)
            except ValueError:
                raise misfit from None

    def _checked_load(self, reader: Reader, options: LoadOptions) -> Load:
        with self.ranks.agreeing() as exchange, collector_paused():
            load = Load(reader, self.framework, options, (self.ranks.rank, self.ranks.size))
            exchange.mine = f"{load.left_to_others:x}"
        left = -1
        for bits in set(exchange.of_each_rank):
            left &= int(bits, 16)
        load.check_left(left)
        return load
