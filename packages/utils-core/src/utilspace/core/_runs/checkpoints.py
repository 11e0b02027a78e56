"""The front of a run's folder."""

import operator
import os
import warnings
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Literal, Self, SupportsFloat, SupportsIndex, TypeVar, overload

from .._checkpoints.keys import Rename
from .._checkpoints.rules import LoadOptions
from .._files.paths import StrPath
from .._formats.shards.names import step_folder
from .._frameworks.lookup import adapter, adapter_of, array_kind
from .._frameworks.protocol import ShardedArrayError
from .._ranks.group import Group
from .._stores.lookup import is_url
from .._trees.aliases import Tree
from . import steps
from .agreement import Agreement
from .restoring import Restoring
from .retention import Retention, mode_for
from .run_folder import RunFolder
from .saver import Saver

T = TypeVar("T")
Step = SupportsIndex | Literal["best"]
Select = Hashable | tuple[Hashable, ...]


class Checkpoints:
    """The checkpoints of one run: saved in the background, rotated, and resumed exactly.

    This class serves one process. Those of `utilspace.torch` and `utilspace.jax` serve all ranks
    of a job, and each reads the others' folders. With several ranks, all must call `save`,
    `resume`, `load`, `wait` and `close`, and an error on one is raised on all.

    Making the object touches no file. The first `save` makes it the folder's only writer until
    `close`; anyone may read at any time.

    Args:
        folder: The run's folder, which all ranks share, or the URL of one in a bucket. It is made
            when needed.
        keep: How many of the newest steps stay; by default, all.
        keep_every: The steps that are multiples of this stay too.
        best: The name of a metric. The step with its best value stays too: the earliest among
            equals, and never NaN. If some steps have only metrics of other names, the best by
            each of those stays as well, in case one is misspelt.
        mode: Whether the best value is the "min" or the "max". It may be left out for a loss, an
            error, a perplexity or a WER.
        background: Whether `save` returns before the files are written.

    Raises:
        ValueError: If `keep` or `keep_every` is below 1, or `mode` is needed and is neither of
            the two.

    Examples:
        >>> import numpy as np
        >>> with Checkpoints("runs/a", keep=1, best="loss") as run:
        ...     done, state = run.resume({"w": np.zeros(2)})
        ...     for step, loss in enumerate([0.5, 0.2, 0.4, 0.3], done + 1):
        ...         state["w"] += 1
        ...         run.save(step, state, metrics={"loss": loss})
        >>> run.steps()
        [2, 4]
        >>> Checkpoints("runs/a").resume({"w": np.zeros(2)})
        (4, {'w': array([4., 4.])})
    """

    __module__ = "utilspace.core"

    _framework: ClassVar[str] = "numpy"
    _group: ClassVar[type[Group]] = Group

    def __init__(
        self,
        folder: StrPath,
        *,
        keep: int | None = None,
        keep_every: int | None = None,
        best: str | None = None,
        mode: Literal["min", "max"] | None = None,
        background: bool = True,
    ) -> None:
        if keep is not None:
            keep = integer("keep", keep, least=1)
        if keep_every is not None:
            keep_every = integer("keep_every", keep_every, least=1)
        if best is not None and not isinstance(best, str):
            raise TypeError(f"expected the name of a metric as best, found {best!r}")
        retention = Retention(keep, keep_every, best, mode_for(best, mode))
        self._run = RunFolder(absolute(folder), retention)
        self._background = background
        self._busy = False
        self._saver = Saver(self._run, self._group)
        weakref.finalize(self, self._saver.abandon)

    def save(
        self,
        step: SupportsIndex,
        tree: Tree,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> None:
        """Save a step, with each rank's global random state, and then delete the old ones.

        In the background, this returns as soon as the tree may change again. It first waits for
        the save before it, and raises that one's error if it failed.

        Args:
            step: Its number. Saving a step again replaces it, whole or not at all.
            tree: All that `save_tree` takes, and sharded arrays. What differs between ranks is
                saved for each.
            metrics: Numbers by name, for `best` and `metrics`. Each counts by its mean over the
                ranks that give it. A step that is saved again keeps those that it is not given.

        Raises:
            ValueError: If a newer step is not known to be damaged, or the ranks name other steps.
            TypeError: If the tree holds what cannot be saved; the message gives its path.
            RuntimeError: If another job is writing to the folder, or has taken it from this one.
            OSError: If the files cannot be written. The earlier steps are still there.
        """

        def arguments() -> tuple[int, dict[str, float] | None]:
            return integer("step", step, least=0), None if metrics is None else _numbers(metrics)

        with self._alone():
            self._saver.save(arguments, tree, self._background)

    def resume(
        self,
        like: T,
        *,
        start_from: StrPath | None = None,
        strict: bool = True,
        rename: Rename | None = None,
        cast: bool = False,
    ) -> tuple[int, T]:
        """Put the newest intact step back into `like`, and return its number and the tree.

        Each rank gets what it saved, where it was and as it was. Live objects, mutable containers
        and mutable arrays are filled in place, and the global random state is restored. Other
        values are replaced inside their container, so take an immutable root from the result.
        What does not fit is refused before anything has changed.

        Lists may have grown or shrunk, and so may a dict that starts empty or holds plain values.
        None stands for any value, and an empty array for any array. Where `like` has one array or
        container twice and the step has two, a live object keeps it, or else the first path, and
        the other gets a new one. So does a NumPy array whose dtype has changed. A container's
        attributes beside its fields come back too, except those of a registered pytree.

        Each damaged step is skipped with a `RuntimeWarning`. A run that never had a step gives
        `(0, like)`, unless it has something to start from.

        Args:
            like: The state of a freshly started program.
            start_from: A step, a run or a file to start from while this run has no step. It may
                be another tool's, whose folder's name gives the number; bare weights give 0.
            strict: As for `load_tree`.
            rename: As for `load_tree`.
            cast: Whether arrays get the dtypes of `like`, which may round a module's weights.
                With `start_from`, these three options apply only to that.

        Raises:
            DamagedFileError: If every step is damaged or gone.
            ValueError: If `like` does not fit, a later release wrote the step, or the folder
                holds only another tool's steps.
            OSError: If a file cannot be read just now.
        """
        given = LoadOptions(like, None, cast, strict, rename, is_resume=True)
        with self._restoring() as restoring:
            if start_from is None:
                found = restoring.newest(given)
            else:
                found = restoring.newest(LoadOptions(like, is_resume=True), has_start=True)
                found = found or restoring.start(absolute(start_from), given)
            found = found or restoring.fresh(like)
            if self._background:
                self._saver.reserve(found.arrays, found.share)
        return found.step, found.tree

    @overload
    def load(
        self,
        step: Step | None = None,
        *,
        like: None = None,
        select: Select = None,
        cast: bool = False,
        strict: bool = True,
        rename: Rename | None = None,
    ) -> Any: ...
    @overload
    def load(
        self,
        step: Step | None = None,
        *,
        like: T,
        select: Select = None,
        cast: bool = False,
        strict: bool = True,
        rename: Rename | None = None,
    ) -> T: ...
    def load(
        self,
        step: Step | None = None,
        *,
        like: Tree = None,
        select: Select = None,
        cast: bool = False,
        strict: bool = True,
        rename: Rename | None = None,
    ) -> Tree:
        """Return the tree of a step, and leave the random state alone.

        Args:
            step: A number or "best"; by default the newest intact step, as for `resume`.
            like: As for `load_tree`. A sharded array in it reads only this rank's part.
            select: As for `load_tree`.
            cast: As for `load_tree`.
            strict: As for `load_tree`.
            rename: As for `load_tree`.

        Raises:
            FileNotFoundError: If there is no such step.
            DamagedFileError: If it is damaged. No other step is ever given for the "best".
            ValueError: If `like` does not fit, or a later release wrote the step.
        """
        options = LoadOptions(like, select, cast, strict, rename)
        with self._restoring() as restoring:
            if isinstance(step, str) and step == "best":
                return restoring.best(options).tree
            if step is not None:
                return restoring.numbered(integer("step", step, least=0), options).tree
            found = restoring.newest(options)
        if found is None:
            raise FileNotFoundError(f"{self._run.path} holds no committed step")
        return found.tree

    def steps(self) -> list[int]:
        """Return the committed steps in order, once a save in flight has ended.

        Their data is not verified. One rank may ask alone.
        """
        self._saver.settle()
        return steps.present_steps(self._run.path)

    def metrics(self, step: Step) -> dict[str, float]:
        """Return the metrics of a step, or of the "best", once a save in flight has ended.

        One rank may ask alone.

        Raises:
            FileNotFoundError: If there is no such step.
        """
        return steps.metrics_of(self._run.path, self._number(step))

    def path(self, step: Step) -> Any:
        """Return the folder of a step, or of the "best", once a save in flight has ended.

        It is a `pathlib.Path`, or in a bucket the URL as text. `load_tree` and the command open
        it. One rank may ask alone.
        """
        folder = step_folder(self._run.path, self._number(step))
        return folder if is_url(folder) else Path(folder)

    def wait(self) -> None:
        """Wait until the save in flight is committed, and raise its error if it failed."""
        with self._alone():
            self._saver.wait()

    def close(self) -> None:
        """Do as `wait` does, and then free the folder for other writers, and the memory."""
        with self._alone():
            self._saver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
            return
        # The other ranks may be inside another collective, or dead.
        try:
            self._saver.close_alone(after_an_error=not isinstance(error, SystemExit))
        except Exception as failure:
            if not isinstance(error, Exception):  # `sys.exit(0)` would hide it
                raise
            error.add_note(f"The last save to {self._run.path} failed too: {failure}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._run.path!r})"

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._busy:
            raise RuntimeError(
                "this Checkpoints object is in use by another thread, or by the code that a "
                "signal interrupted; with Preemption, the loop itself can save"
            )
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    @contextmanager
    def _restoring(self) -> Iterator[Restoring]:
        with self._alone():
            self._saver.wait()
            restoring = Restoring(self._run, adapter(self._framework), Agreement(self._group()))
            yield restoring
        for message in restoring.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _number(self, step: Step) -> int:
        self._saver.settle()
        if isinstance(step, str) and step == "best":
            return steps.best_step(self._run.path, self._run.retention)
        return integer("step", step, least=0)


def absolute(path: StrPath) -> str:
    """Return a path that stays right if the working directory changes."""
    name = os.fsdecode(path)
    return name if is_url(name) else os.path.join(os.getcwd(), name)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    for name in dict(metrics):
        if not isinstance(name, str):
            raise TypeError(f"expected strings as the names of metrics, found {name!r}")
    return {name: _number(name, value) for name, value in dict(metrics).items()}


def integer(name: str, value: Any, least: int) -> int:
    """Return an argument as an integer, or raise TypeError or ValueError."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected an integer as {name}, found {value!r}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"expected {least} or more as {name}, found {number}")
    return number


def _number(name: str, value: Any) -> float:
    try:
        value = adapter_of(value).whole(value)  # one rank's part of a sum would pick the wrong step
    except ShardedArrayError as error:
        raise error.at(f"the metric {name!r}") from None
    try:
        if array_kind(value) == "jax":  # its own `item` fails under the transfer guard
            value = adapter("jax").to_numpy(value)
        if hasattr(value, "item"):  # `float` warns about a tensor that needs a gradient
            value = value.item()
        return float(value.__float__())
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"expected one number as the metric {name!r}, found {value!r}") from error
