"""Finding the steps of a run, from its ledger and its listing."""

from typing import NamedTuple

from ..._stores.folder_lease import LOCK_NAME
from ..._stores.lookup import store_of
from ..errors import UnreadableFileError
from .index import Index, StepGoneError
from .ledger import Commit, Ledger
from .names import INDEX, list_files, step_folder, step_numbers


class Survey(NamedTuple):
    """A run's folder at about one moment.

    Attributes:
        ledger: With every step that was committed, damaged ones included.
        names: The folder's listing.
    """

    ledger: Ledger
    names: list[str]


def survey(run: str, listing: list[str] | None = None) -> Survey:
    """Find the steps of a run, also those that the ledger lacks. A listing saves a request."""
    store = store_of(run)
    while True:
        names, listing = listing or store.list(run), None
        if INDEX in names:
            raise ValueError(f"expected the folder of a run, found that of one step: {run}")
        stored = Ledger.read(run)  # after the listing, so that it has whatever that has missed
        ledger = stored or Ledger()
        for step in step_numbers(names):
            is_unknown = ledger.steps.get(step, Commit()).token is None
            if is_unknown and (found := _look_at(run, step, stored, names)):
                ledger.steps[step] = found
        # A writer of version 1 may have committed a step, and deleted all that were listed.
        if stored or ledger.steps or step_numbers(store.list(run)) == step_numbers(names):
            return Survey(ledger, names)


def _look_at(run: str, step: int, ledger: Ledger | None, names: list[str]) -> Commit | None:
    """Tell what a step's folder holds if the ledger does not; None if that was never committed."""
    folder = step_folder(run, step)
    try:
        return Index(folder).entry_in(ledger or Ledger())
    except StepGoneError:
        files = list_files(folder)
        if ledger is not None:
            return Commit() if files.is_dead_link else None
        # Under the lock, an empty folder is that of a save in version 1 that has just begun.
        was_purged = files.is_empty and LOCK_NAME not in names and store_of(run).is_folder(folder)
        return Commit() if was_purged or files.is_dead_link or files.looks_committed else None
    except UnreadableFileError:
        return Commit()
