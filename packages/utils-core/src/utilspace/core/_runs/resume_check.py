"""Proving that a user's loop resumes exactly, by running it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._files.paths import StrPath
from .._formats.shards.encoding import MAX_BYTES
from .._formats.shards.names import INDEX, new_token, step_folder
from .._ranks.lookup import get_world_size
from .._stores.lookup import is_url, join, store_of
from . import random_state
from .agreement import Agreement
from .checkpoints import Checkpoints, absolute, integer
from .comparing import Finding, compare_steps
from .steps import present_steps

Train = Callable[[Any, int], object]

_SHOWN = 20


def assert_resumes_exactly(
    train: Train,
    steps: int,
    *,
    stops: Iterable[int] | None = None,
    folder: StrPath | None = None,
) -> None:
    """Check that a training loop, stopped and resumed, ends as if it had never stopped.

    The loop runs unbroken twice, and in two parts for each stop. The last checkpoints must agree
    bit for bit, dtypes included, and so must what the loop returns. Metrics and global random
    states count if the two unbroken runs agree on them. A last call, on a step whose data is
    missing, must fail: that shows that the loop reads its checkpoint.

    Each call finds the global generators seeded at random, as a new process does. They are put
    back at the end.

    Args:
        train: `train(folder, stop)` builds all of its state, resumes from `Checkpoints(folder)`,
            runs up to step `stop` and saves that. It may return whatever `save` takes, such as
            predictions, or state that it does not save. It may also launch a script.
        steps: The last step.
        stops: The steps to stop at; by default the first, the middle and the last but one.
        folder: Where the runs are kept, in a new subfolder, for `utilspace diff`. By default they
            are temporary.

    Raises:
        AssertionError: If the loop resumes wrongly, is not repeatable even without a stop, saves
            nothing that changes, or ignores `stop` or its checkpoint.
        ValueError: If a stop is not between 1 and `steps - 1`, or this is one of several ranks.
            Those call the function of `utilspace.torch` or `utilspace.jax`.

    Examples:
        >>> def train(folder, stop):
        ...     state, total = {"w": 1.0}, 0.0  # the total is not saved
        ...     with Checkpoints(folder) as run:
        ...         done, state = run.resume(state)
        ...         for step in range(done + 1, stop + 1):
        ...             total += step
        ...             state["w"] += total
        ...         run.save(stop, state)
        >>> try:
        ...     assert_resumes_exactly(train, 3)
        ... except AssertionError as error:
        ...     print(error)
        the loop resumes wrongly from step 1; at step 3, resumed vs unbroken:
          w: 9.0 vs 11.0, 2 apart
    """
    check_resuming(Checkpoints, train, steps, stops, folder)


def check_resuming(
    checkpoints: type[Checkpoints],
    train: Train,
    steps: int,
    stops: Iterable[int] | None,
    folder: StrPath | None,
) -> None:
    """Do as `assert_resumes_exactly`, on the ranks that a backend's `Checkpoints` serves."""
    steps = integer("steps", steps, least=2)
    given = (1, steps // 2, steps - 1) if stops is None else stops
    stops = sorted({integer("a stop", stop, least=1) for stop in given})
    if not stops or stops[-1] >= steps:
        raise ValueError(f"expected stops between 1 and {steps - 1}, found {stops}")
    ranks = Agreement(checkpoints._group())
    if get_world_size() > ranks.size:
        raise ValueError(
            f"expected one process, found {get_world_size()} ranks; set up their group, and let "
            "each call assert_resumes_exactly of utilspace.torch or utilspace.jax"
        )
    before = random_state.capture(())
    try:
        with _new_folder(folder, ranks) as root:
            _Runs(checkpoints, train, root, ranks).check(steps, stops)
    finally:
        random_state.put_back(before, ())


class _Runs:
    """The runs of one loop, each in the folder of its name. Every method is a collective."""

    def __init__(
        self, checkpoints: type[Checkpoints], train: Train, root: str, ranks: Agreement
    ) -> None:
        self._checkpoints = checkpoints
        self._train = train
        self._root = root
        self._ranks = ranks

    def check(self, steps: int, stops: list[int]) -> None:
        # Other calls come between a stop and its resume, to overwrite what it leaves in globals.
        for stop in stops:
            self._run(f"stopped-at-{stop}", stop)
        for name in "unbroken", "again":
            self._keep(name, self._run(name, steps))
        unsteady = self._compare("again", steps)
        _require_none(
            [each for each in unsteady if each.part == "leaf"],
            f"the loop is not repeatable: two unbroken runs differ at step {steps}",
            "Seed its generators and build its state inside `train`, and leave out clock times.",
        )
        first = self._step(f"stopped-at-{stops[0]}", stops[0])
        progress = compare_steps(first, self._step("unbroken", steps), self._ranks)
        if not any(each.part == "leaf" for each in progress):
            raise AssertionError(
                f"the loop saves nothing that changes: steps {stops[0]} and {steps} are the same"
            )
        self._ranks.from_first(lambda: _copy_index(first, self._step("unreadable", stops[0])))
        ignored = {(each.part, each.name) for each in unsteady}
        for stop in stops:
            name, heading = f"stopped-at-{stop}", f"the loop resumes wrongly from step {stop}"
            try:
                returned = self._call(name, steps)
            except Exception as error:
                raise AssertionError(f"{heading}: {type(error).__name__}: {error}") from error
            self._require_step(name, steps)
            self._keep(name, returned)
            del returned  # it may hold a model
            _require_none(
                [x for x in self._compare(name, steps) if (x.part, x.name) not in ignored],
                f"{heading}; at step {steps}, resumed vs unbroken",
                "Is all that the loop carries from one step to the next in the tree that it saves?",
            )
        with suppress(Exception):
            self._call("unreadable", steps)
        if steps in self._steps("unreadable"):
            raise AssertionError(
                f"the loop does not resume: it ran to step {steps} although step {stops[0]} in its "
                "folder could not be read"
            )

    def _run(self, name: str, stop: int) -> object:
        returned = self._call(name, stop)
        self._require_step(name, stop)
        return returned

    def _call(self, name: str, stop: int) -> object:
        folder: Any = join(self._root, name)
        if not is_url(folder):
            folder = Path(folder)
            folder.mkdir(exist_ok=True, parents=True)
        random_state.scramble()
        return self._train(folder, stop)

    def _require_step(self, name: str, stop: int) -> None:
        saved = self._steps(name)
        if saved[-1:] != [stop]:
            found = f"saved step {saved[-1]} last" if saved else "saved nothing"
            raise AssertionError(
                f"train(folder, {stop}) {found}; it must run up to step {stop}, save that with "
                "`Checkpoints(folder)`, and close that object"
            )

    def _keep(self, name: str, returned: object) -> None:
        """Save what a run returned: a later call may change it, and it may be sharded."""
        with self._checkpoints(join(self._root, f"{name}-returned"), background=False) as run:
            run.save(0, {"returned": returned})

    def _compare(self, name: str, steps: int) -> list[Finding]:
        saved = compare_steps(self._step(name, steps), self._step("unbroken", steps), self._ranks)
        kept = self._step(f"{name}-returned", 0), self._step("unbroken-returned", 0)
        return saved + [x for x in compare_steps(*kept, self._ranks) if x.part == "leaf"]

    def _steps(self, name: str) -> list[int]:
        return list(self._ranks.from_first(lambda: present_steps(join(self._root, name))))

    def _step(self, name: str, step: int) -> str:
        return step_folder(join(self._root, name), step)


@contextmanager
def _new_folder(parent: StrPath | None, ranks: Agreement) -> Iterator[str]:
    if parent is not None:
        yield ranks.from_first(lambda: join(absolute(parent), f"resume-check-{new_token()}"))
        return
    root = ranks.from_first(lambda: os.path.abspath(tempfile.mkdtemp(prefix="resume-check-")))
    try:
        yield root
    finally:
        if ranks.rank == 0:
            shutil.rmtree(root, ignore_errors=True)


def _copy_index(step: str, target: str) -> None:
    store = store_of(step)
    store.put(join(target, INDEX), store.get(join(step, INDEX), MAX_BYTES))


def _require_none(findings: list[Finding], heading: str, advice: str) -> None:
    if not findings:
        return
    nouns = {"leaf": "", "metric": "the metric ", "generator": "the global generator of "}
    lines = [f"{nouns[part]}{name}: {text}" for part, name, text in findings]
    if len(lines) > _SHOWN:  # the last are what the loop returned, and often tell the most
        half = _SHOWN // 2
        lines[half:-half] = [f"... and {len(lines) - _SHOWN:,} more"]
    error = AssertionError("\n  ".join([f"{heading}:", *lines]))
    error.add_note(advice)
    raise error
