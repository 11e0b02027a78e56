"""What a `Checkpoints` object keeps between saves: the lock, the save in flight, its memory."""

import os
import warnings
from collections.abc import Callable

from .._formats.shards.index import Head
from .._formats.shards.names import new_token
from .._formats.shards.writing import Values
from .._python.garbage import collector_paused
from .._ranks.group import Group as Ranks
from .._trees.aliases import Tree
from .differences import Comparison, has_submesh
from .folder import RunFolder
from .group import Group, check_same_step
from .saving import Save
from .shares import Share
from .stage import Stage, live_boxes

_PATHS_SHOWN = 5

Request = Callable[[], tuple[int, dict[str, float] | None]]
"""Returns the step and the metrics of a save, or raises what is wrong with them."""


class Writer:
    """This rank's side of the saves into one folder."""

    def __init__(self, run: RunFolder, framework: str, ranks: type[Ranks]) -> None:
        self._run = run
        self._framework, self._ranks = framework, ranks
        self._pid = os.getpid()
        self._stage = Stage()
        self._in_flight: Save | None = None
        self._is_first_save = True
        self._reported: set[str] = set()

    def save(self, request: Request, tree: Tree, background: bool) -> None:
        """Finish the last save and start the next. This is a collective."""
        self.wait()
        group = Group(self._ranks())
        with group.agreeing() as notes:
            step, metrics = request()
            with collector_paused():
                share = Share(tree, self._framework, group)
                comparison = Comparison(share, group, in_full=self._is_first_save)
            token = None
            if group.rank == 0:
                earlier_metrics = self._run.prepare(step)
                token = new_token()
                if metrics is None:  # or rotation would forget that this step is the best
                    metrics = earlier_metrics
            # Copying first lets the ranks agree on everything in this one exchange.
            boxes = []
            if background and not share.on_submesh:
                boxes = self._snapshot(share)
            notes.mine = [step, token, comparison.summary()]
        steps, tokens, summaries = zip(*notes.of_each_rank, strict=True)
        check_same_step(steps)
        differing = comparison.differing_paths(summaries)
        self._is_first_save = False
        new = [path for path in differing if path not in self._reported]
        if new:
            self._reported.update(new)
            _warn_about(new)
        if background and (new or has_submesh(summaries)):
            boxes.clear()  # the exchange has changed who writes what
            with group.agreeing():
                boxes = self._snapshot(share)

        retention = self._run.retention
        head = Head(step, tokens[0], [], metrics or {}, retention.best, retention.mode)
        self._in_flight = Save(self._run, group, head, share)
        if background:
            del share, comparison  # freeing a tensor would hand the GIL to the new thread
            self._in_flight.write_in_background(boxes)
        else:
            try:
                parts = share.parts_to_write(self._reported)
                self._in_flight.write(live_boxes(parts), sum(part.spec.nbytes for part in parts))
            except BaseException:  # Ctrl-C or `sys.exit`, which is all that the caller need hear
                self._in_flight = None
                raise
            self.wait()

    def wait(self) -> None:
        """Finish the save in flight, and raise its error on every rank. This is a collective."""
        if self._in_flight is None:
            return
        try:
            self._in_flight.finish(Group(self._ranks()))
        except Exception:
            if not self._in_flight.is_running():  # or a signal handler has only cut the wait short
                self._in_flight = None
            raise
        self._in_flight = None

    def settle(self) -> None:
        """Wait until the folder shows the outcome of the save in flight, with no collective."""
        if self._in_flight is not None:
            self._in_flight.settle()

    def close(self) -> None:
        """Finish the save in flight, and free the lock and the memory. This is a collective."""
        try:
            self.wait()
        finally:
            self.close_alone()

    def close_alone(self) -> None:
        """Do as `close` does, with no collective."""
        if os.getpid() != self._pid:  # a forked child has neither the thread nor the lock
            return
        in_flight, self._in_flight = self._in_flight, None
        try:
            if in_flight is not None:
                in_flight.finish_alone()
        finally:
            self._stage = Stage()
            self._run.release()

    def abandon(self) -> None:
        """Close for an owner that never did, and so cannot be given an error."""
        try:
            self.close_alone()
        except Exception as error:
            message = f"the last save to {self._run.path} failed: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _snapshot(self, share: Share) -> list[Values]:
        with collector_paused():
            return self._stage.snapshot(share.parts_to_write(self._reported))


def _warn_about(paths: list[str]) -> None:
    listed = ", ".join(paths[:_PATHS_SHOWN])
    if len(paths) > _PATHS_SHOWN:
        listed += f" and {len(paths) - _PATHS_SHOWN:,} more"
    message = (
        f"the ranks differ at {listed}; only rank 0's value is saved. "
        "Wrap what differs by rank in PerRank"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=4)
