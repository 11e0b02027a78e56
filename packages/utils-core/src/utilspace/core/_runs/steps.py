"""Questions about the steps of a run that one rank can answer alone."""

import os
from dataclasses import replace
from functools import partial

from .._formats.errors import DamagedFileError
from .._formats.foreign_steps import lone_number, number_in, step_number, tool_of
from .._formats.parallel import in_order
from .._formats.shards.index import Index, StepGoneError
from .._formats.shards.names import INDEX, step_folder
from .._formats.shards.survey import survey
from .._stores.lookup import join, store_of
from .retention import Retention, mode_for

_FOREIGN_STEPS_SEARCHED = 8


def present_steps(run: str) -> list[int]:
    """Return the committed steps that have their index, in order."""
    steps = survey(run).ledger.steps
    while True:
        present = [step for step in sorted(steps) if steps[step].spare or _has_index(run, step)]
        if not steps or max(steps) in present:
            return present
        before, steps = steps, survey(run).ledger.steps  # a newer step may have taken its place
        if steps == before:
            return present


def metrics_of(run: str, step: int) -> dict[str, float]:
    """Return the metrics that a step was saved with."""
    if step not in survey(run).ledger.steps:
        raise no_such_step(run, step)
    return Index(step_folder(run, step)).head.metrics


def no_such_step(run: str, step: int) -> FileNotFoundError:
    """Return the error for a step that the run does not have."""
    return FileNotFoundError(f"{run} has no step {step}; it has {present_steps(run)}")


def best_step(run: str, retention: Retention) -> int:
    """Return the step with the best metric: that of `retention`, or else of the run's writer.

    The step may be damaged. No other is ever named in its place.
    """
    ledger = survey(run).ledger
    steps = ledger.steps
    if not steps:
        raise FileNotFoundError(f"{run} has no step that could be the best")
    metrics = {step: commit.metrics for step, commit in steps.items()}
    jobs, newest = ((0, partial(_index, run, step)) for step in sorted(steps)), None
    for index in filter(None, in_order(jobs, 0, store_of(run).requests_at_once)):
        if index.head.token not in ledger.revoked:  # a kill may have left the ledger behind
            metrics[index.head.step], newest = index.head.metrics, index
    if newest is None and survey(run).ledger.steps != steps:  # the writer has gone on
        return best_step(run, retention)
    if newest is not None and retention.best is None:
        best, mode = newest.head.best, newest.head.mode
        is_default = newest.fields["version"] == 1 and mode == "min"  # which nobody may have chosen
        retention = replace(retention, best=best, mode=mode_for(best, None if is_default else mode))
    unknown = [step for step, each in metrics.items() if each is None]
    if unknown or (newest is None and retention.best is None):
        step = max(unknown or steps)
        raise DamagedFileError(f"step {step} of {run} is damaged, and may have been the best")
    if retention.best is None:
        raise ValueError("to find the best step, give Checkpoints the name of a metric as `best`")
    known = {step: each or {} for step, each in metrics.items()}
    found = retention.best_step(known, retention.best)
    if found is None:
        raise FileNotFoundError(f"{run} has no step with a number for {retention.best!r}")
    return found


def newest_foreign_step(folder: str, names: list[str]) -> tuple[str, str] | None:
    """Return the path of the newest step of another tool among some names, and that tool."""
    store = store_of(folder)
    numbered = []
    for name in names:
        if (number := number_in(name)) is not None:
            numbered.append((True, number, name))
        elif (number := lone_number(name)) is not None:
            numbered.append((False, number, name))
    for *_, name in sorted(numbered, reverse=True)[:_FOREIGN_STEPS_SEARCHED]:
        path = join(folder, name)
        if store.is_folder(path) and (tool := tool_of(path, store.list(path))):
            return path, tool
    return None


def foreign_step_number(path: str) -> int:
    """Return the number of another tool's step, or of the step that it is a part of; else 0."""
    store, path = store_of(path), path.rstrip("/")
    if not (store.is_folder(path) and tool_of(path, store.list(path))):
        return 0  # bare weights
    parent, name = os.path.split(path)
    if number_in(name) is None and store.is_link(path):  # such as `latest`
        parent, name = os.path.split(os.path.realpath(path))
    numbers = number_in(name), step_number(os.path.basename(parent)), lone_number(name)
    return next((number for number in numbers if number is not None), 0)


def _has_index(run: str, step: int) -> bool:
    try:
        store_of(run).get(join(step_folder(run, step), INDEX), 1)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _index(run: str, step: int) -> Index | None:
    try:
        index = Index(step_folder(run, step))
    except (StepGoneError, DamagedFileError):
        return None
    return index if index.head.step == step else None
