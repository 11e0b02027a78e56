"""Opening a step's folder, or a run's folder for its newest step."""

import itertools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..errors import DamagedFileError
from ..reader import naming_file
from .index import Index, StepGoneError
from .ledger import Ledger
from .names import INDEX, LEDGER, StepFiles, list_files, step_folder, step_numbers
from .reading import Version2Reader
from .step_reader import StepReader
from .survey import survey
from .version_1 import Version1Reader

T = TypeVar("T")

Ranks = tuple[int, int]
"""The reader's rank, and the number of ranks in its job."""

RETRIES = 50  # about ten seconds, which outlasts what mounts take to show a new file


def open_step(folder: str, ranks: Ranks | None) -> StepReader:
    """Open a step. One of as many ranks as saved it gets its own tree, and any other reader all."""
    index = Index(folder)
    with naming_file(folder):
        if index.fields["version"] == 1:
            return Version1Reader(folder, index)
        rank, size = ranks or (0, 1)
        return Version2Reader(folder, index, rank if size == index.head.ranks else None)


def find_step(folder: str, names: list[str]) -> str | None:
    """Return a step's folder itself, or the newest step in a run's; None for any other folder."""
    files = StepFiles.among(names)
    if files.has_index:
        return folder
    if files.data or files.transient:
        with suppress(StepGoneError):  # the listing may be stale
            Index(folder)
            return folder
        _check_not_lost(folder, files)
        raise FileNotFoundError(f"{folder} holds no committed step")
    if LEDGER not in names and not step_numbers(names):
        return None
    steps = survey(folder, names if LEDGER in names else None).ledger.steps
    for step in sorted(steps, reverse=True):
        newest = step_folder(folder, step)
        try:
            Index(newest)
        except StepGoneError:
            if survey(folder).ledger.steps != steps:
                raise
            _check_not_lost(newest, list_files(newest))
        else:
            return newest
    if LEDGER not in names and not steps:  # another tool may name its steps as we do
        return None
    raise FileNotFoundError(f"{folder} holds no committed step")


def again_if_replaced(attempt: Callable[[], T]) -> T:
    """Try again, after a pause, if another job deletes or replaces the step that is being read."""
    for count in itertools.count():
        try:
            return attempt()
        except StepGoneError:
            if count >= RETRIES:
                raise
        time.sleep(min(0.001 * 2**count, 0.25))
    raise AssertionError


def _check_not_lost(folder: str, files: StepFiles) -> None:
    """Raise if a folder without an index has the data of a committed step."""
    run, name = os.path.split(folder.rstrip("/"))
    ledger = Ledger.read(run)
    is_listed = ledger is None or not ledger.steps.keys().isdisjoint(step_numbers([name]))
    if files.looks_committed and is_listed:
        raise DamagedFileError(f"cannot load {folder}: {INDEX} is missing")
