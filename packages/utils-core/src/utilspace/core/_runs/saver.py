"""What a `Checkpoints` object keeps between saves: the lease, the save in flight, its memory."""

import atexit
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from .._formats.shards.index import Head
from .._formats.shards.ledger import Ledger
from .._formats.shards.names import new_token
from .._formats.shards.writing import RankContents, Values
from .._frameworks.lookup import adapter_of
from .._frameworks.protocol import Array
from .._python.garbage import collector_paused
from .._ranks.group import Group
from .._system.clocks import backoff
from .._trees.aliases import Tree
from .agreement import Agreement, check_same_step
from .pending_save import PendingSave
from .replicas import Replicas
from .run_folder import RunFolder
from .snapshot import Snapshot, Stagers

TIME_TO_SHOW = 10.0  # seconds in which a shared folder shows a file that another rank has written

Metrics = dict[str, float]
Arguments = Callable[[], tuple[int, Metrics | None]]

_lost_saves: dict[str, str] = {}  # by folder, the failures that there was nobody to raise to


class Saver:
    """This rank's side of the saves into one folder."""

    def __init__(self, run: RunFolder, group: type[Group]) -> None:
        self._run = run
        self._group = group
        self._pid = os.getpid()
        self._stagers = Stagers()
        self._replicas = Replicas()
        self._in_flight: PendingSave | None = None
        self._known_writer: str | None = None

    def save(self, arguments: Arguments, tree: Tree, background: bool) -> None:
        """Finish the last save and start the next. This is a collective.

        Args:
            arguments: Returns the step and the metrics, or raises what is wrong with them.
            tree: What to save.
            background: Whether a thread writes it.
        """
        self.wait()
        ranks = Agreement(self._group())
        with collector_paused():
            head, contents, values = self._take(arguments, tree, ranks, copy=background)
        _lost_saves.pop(self._run.path, None)  # this one takes its place
        pending = PendingSave(self._run, ranks.rank, head)
        if background:
            self._in_flight = pending
            pending.write_in_background(contents, values)
        else:
            with ranks.busy():
                pending.write(contents, values)
            self._in_flight = pending
            self.wait()

    def reserve(self, arrays: Sequence[Array], share: float) -> None:
        """Start to allocate what snapshots of a share of these arrays need, on a thread."""
        for framework in set(map(adapter_of, arrays)):
            self._stagers[framework].reserve(arrays, share)

    def wait(self) -> None:
        """Finish the save in flight, and raise its error on every rank. This is a collective."""
        self._leave_parent()
        if self._in_flight is None:
            return
        try:
            self._in_flight.finish(Agreement(self._group()))
        except Exception:
            if not self._in_flight.is_running():  # or a signal handler has only cut the wait short
                self._in_flight = None
            raise
        self._in_flight = None

    def settle(self) -> None:
        """Wait until the folder shows the outcome of the save in flight, with no collective."""
        self._leave_parent()
        if self._in_flight is not None:
            self._in_flight.settle()

    def close(self) -> None:
        """Finish the save in flight, and free the lease and the memory. This is a collective."""
        try:
            self.wait()
        except BaseException:
            self.close_alone(after_an_error=True)
            raise
        self._free(sweep=True)

    def close_alone(self, after_an_error: bool) -> None:
        """Do as `close` does, with no collective."""
        self._leave_parent()
        in_flight, self._in_flight = self._in_flight, None
        try:
            if in_flight is not None:
                in_flight.finish_alone(after_an_error)
        finally:
            self._free(sweep=False)

    def abandon(self) -> None:
        """Close for an owner that never did, and so cannot be given an error."""
        try:
            self.close_alone(after_an_error=hasattr(sys, "last_value"))
        except Exception as error:
            message = f"the last save to {self._run.path} failed: {error}"
            _lost_saves[self._run.path] = message
            if not threading.main_thread().is_alive():
                _fail_if_saves_are_lost()
            atexit.register(_fail_if_saves_are_lost)
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _leave_parent(self) -> None:
        """Start afresh in a forked child, which has neither the save's thread nor the lease."""
        if os.getpid() != self._pid:
            self._pid, self._in_flight = os.getpid(), None
            self._run.forget_lease()

    def _take(
        self, arguments: Arguments, tree: Tree, ranks: Agreement, copy: bool
    ) -> tuple[Head, RankContents, Values]:
        """Agree on the save and on who writes what, and take this rank's share."""
        run = self._run
        with ranks.agreeing() as exchange:
            step, metrics = arguments()
            snapshot = Snapshot(tree, ranks.rank, ranks.size)
            digests = self._replicas.digests(snapshot.compared())
            exchange.mine = [step, metrics, digests, None, None]
            earlier_metrics: Metrics = {}
            if ranks.rank == 0:
                with nullcontext() if run.is_prepared_for(step) else ranks.busy():
                    writer, earlier_metrics = run.prepare(step)
                exchange.mine[3:] = writer, new_token()
        steps, all_metrics, all_digests, (writer, *_), (token, *_) = zip(
            *exchange.of_each_rank, strict=True
        )
        check_same_step(steps)
        self._check_folder_is_shared(writer, ranks)
        metrics = self._mean(all_metrics, earlier_metrics)
        self._replicas.assign_writers(all_digests, ranks)
        with ranks.agreeing():
            contents, values = snapshot.take(self._stagers, copy)
        head = Head(step, token, ranks.size, metrics, run.retention.best, run.retention.mode)
        return head, contents, values

    def _free(self, sweep: bool) -> None:
        self._stagers = Stagers()
        self._run.release(sweep)

    def _check_folder_is_shared(self, writer: str, ranks: Agreement) -> None:
        """Let every rank find the ledger that rank 0 has written as it became the writer."""
        if writer == self._known_writer or ranks.size == 1:
            return
        with ranks.agreeing(), ranks.busy():
            looks = (Ledger.read(self._run.path) for _ in backoff(TIME_TO_SHOW, longest_pause=0.5))
            if ranks.rank and not any(seen and seen.writer == writer for seen in looks):
                raise FileNotFoundError(
                    f"rank {ranks.rank} does not share the folder {self._run.path} with rank 0: it "
                    "does not see what that has written. Use shared storage or a bucket, and a "
                    "mount that does not cache folders for long"
                )
        self._known_writer = writer

    def _mean(self, of_each_rank: Sequence[Metrics | None], earlier: Metrics) -> Metrics:
        """Return each metric's mean over the ranks that have it."""
        values: dict[str, list[float]] = {}
        for metrics in filter(None, of_each_rank):
            for name, value in metrics.items():
                values.setdefault(name, []).append(value)
        means = {k: v[0] if len(set(v)) == 1 else sum(v) / len(v) for k, v in values.items()}
        merged = earlier | means  # or saving the best step again could get it rotated out
        best = self._run.retention.best
        if means and best is not None and best not in merged:
            message = f"this step cannot be the best: its metrics are {list(merged)}, not {best!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return merged


def _fail_if_saves_are_lost() -> None:
    """End a Python that is exiting, since nothing else can keep it from reporting success."""
    if _lost_saves:
        logging.getLogger("utilspace").error("; ".join(_lost_saves.values()))
        logging.shutdown()
        sys.stdout.flush()
        os._exit(1)
