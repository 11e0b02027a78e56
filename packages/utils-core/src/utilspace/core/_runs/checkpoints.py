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

from .._files.paths import StrPath
from .._formats.shards.names import list_files, step_folder
from .._frameworks.lookup import adapter_of
from .._frameworks.protocol import ShardedArrayError
from .._ranks.group import Group as Ranks
from .._stores.lookup import store_of
from .._trees.aliases import Tree
from .folder import RunFolder, steps_of
from .group import Group
from .restoring import Restore, best_step
from .retention import Retention
from .writer import Writer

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
        folder: The run's folder, which all ranks share. It is made when needed.
        keep: How many of the newest steps stay; by default, all.
        keep_every: The steps that are multiples of this stay too.
        best: The name of a metric. The step with its best value stays too; NaN is never best.
        mode: Whether the best value is the "min" or the "max".
        background: Whether `save` returns before the files are written.

    Raises:
        ValueError: If `keep` or `keep_every` is below 1, `mode` is neither of the two, or
            `folder` is a URL.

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
    _group: ClassVar[type[Ranks]] = Ranks

    def __init__(
        self,
        folder: StrPath,
        *,
        keep: int | None = None,
        keep_every: int | None = None,
        best: str | None = None,
        mode: Literal["min", "max"] | str = "min",
        background: bool = True,
    ) -> None:
        if keep is not None:
            keep = _integer("keep", keep, least=1)
        if keep_every is not None:
            keep_every = _integer("keep_every", keep_every, least=1)
        if best is not None and not isinstance(best, str):
            raise TypeError(f"expected the name of a metric as best, found {best!r}")
        if mode not in ("min", "max"):
            raise ValueError(f"expected 'min' or 'max' as mode, found {mode!r}")
        path = os.fsdecode(folder)
        if not store_of(path).is_remote:
            path = os.path.join(os.getcwd(), path)  # in case the directory changes
        self._run = RunFolder(path, Retention(keep, keep_every, best, mode))
        self._background = background
        self._busy = False
        self._writer = Writer(self._run, self._framework, self._group)
        weakref.finalize(self, self._writer.abandon)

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
            tree: All that `save_tree` takes, with `PerRank` around what differs by rank.
            metrics: Numbers by name, for `best`. Those of rank 0 count. Without them, a step that
                is saved again keeps those that it has.

        Raises:
            ValueError: If an intact step is newer, or the ranks' steps or arrays do not agree.
            TypeError: If the tree holds what cannot be saved; the message gives its path.
            RuntimeError: If another job is writing to the folder.
            OSError: If the files cannot be written. The earlier steps are still there.
        """

        def request() -> tuple[int, dict[str, float] | None]:
            return _integer("step", step, least=0), self._check_metrics(metrics)

        with self._alone():
            self._writer.save(request, tree, self._background)

    def resume(self, like: T) -> tuple[int, T]:
        """Return the newest intact step and its tree, or `(0, like)` if there never was one.

        Live objects in `like` are restored in place, and so is the global random state. Each
        damaged step is skipped with a `RuntimeWarning`.

        Raises:
            DamagedFileError: If every step is damaged.
            ValueError: If `like` does not fit, or a later release wrote the step.
            OSError: If a file cannot be read just now.
        """
        with self._alone():
            self._writer.wait()
            found = self._restore({"like": like}, is_resume=True).newest()
        return found or (0, like)

    @overload
    def load(
        self,
        step: Step | None = None,
        *,
        like: None = None,
        select: Select = None,
        cast: bool = False,
    ) -> Any: ...
    @overload
    def load(
        self, step: Step | None = None, *, like: T, select: Select = None, cast: bool = False
    ) -> T: ...
    def load(
        self,
        step: Step | None = None,
        *,
        like: Tree = None,
        select: Select = None,
        cast: bool = False,
    ) -> Tree:
        """Return the tree of a step, and leave the random state alone.

        Args:
            step: A number or "best"; by default the newest intact step, as for `resume`.
            like: As for `load_tree`. A sharded array in it reads only this rank's part.
            select: As for `load_tree`.
            cast: As for `load_tree`.

        Raises:
            FileNotFoundError: If there is no such step.
            DamagedFileError: If it is damaged.
            ValueError: If `like` does not fit, or a later release wrote the step.
        """
        with self._alone():
            self._writer.wait()
            restore = self._restore({"like": like, "select": select, "cast": cast})
            if isinstance(step, str) and step == "best":
                return restore.best()
            if step is not None:
                return restore.numbered(_integer("step", step, least=0))
            found = restore.newest()
        if found is None:
            raise FileNotFoundError(f"{self._run.path} holds no committed step")
        return found[1]

    def steps(self) -> list[int]:
        """Return the committed steps in order, once a save in flight has ended.

        Their data is not verified. One rank may ask alone.
        """
        self._writer.settle()
        run = self._run.path
        return [step for step in steps_of(run) if list_files(step_folder(run, step)).has_index]

    def path(self, step: Step) -> Any:
        """Return the folder of a step, or of the "best", once a save in flight has ended.

        `load_tree` and the command open it. One rank may ask alone.
        """
        self._writer.settle()
        if isinstance(step, str) and step == "best":
            step = best_step(self._run)
        folder = step_folder(self._run.path, _integer("step", step, least=0))
        return folder if store_of(folder).is_remote else Path(folder)

    def wait(self) -> None:
        """Wait until the save in flight is committed, and raise its error if it failed."""
        with self._alone():
            self._writer.wait()

    def close(self) -> None:
        """Do as `wait` does, and then free the folder for other writers, and the memory."""
        with self._alone():
            self._writer.close()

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
            self._writer.close_alone()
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

    def _restore(self, options: dict[str, Any], is_resume: bool = False) -> Restore:
        return Restore(self._run, self._framework, Group(self._group()), options, is_resume)

    def _check_metrics(self, metrics: Mapping[str, Any] | None) -> dict[str, float] | None:
        if metrics is None:
            return None
        numbers = {}
        for name, value in dict(metrics or {}).items():
            if not isinstance(name, str):
                raise TypeError(f"expected strings as the names of metrics, found {name!r}")
            numbers[name] = _number(name, value)
        best = self._run.retention.best
        if numbers and best is not None and best not in numbers:
            message = f"this step cannot be the best: its metrics are {list(numbers)}, not {best!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        return numbers


def _integer(name: str, value: Any, least: int) -> int:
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
        if hasattr(value, "item"):  # `float` warns about a tensor that needs a gradient
            value = value.item()
        return float(value.__float__())
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"expected one number as the metric {name!r}, found {value!r}") from error
