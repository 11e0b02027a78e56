"""Deleting old steps, and the leftovers of saves that were killed, failed or were replaced.

Whatever is deleted was listed before the lease was last confirmed, and belongs to a save that is
no longer committed. So a writer that is paused here, and wakes after losing the lease, takes
nothing from its successor.
"""

import logging

from .._formats.errors import UnreadableFileError
from .._formats.shards.index import Index, StepGoneError, renewed
from .._formats.shards.ledger import Commit, Ledger
from .._formats.shards.names import INDEX, list_files, step_folder, token_of
from .._stores.lease import Lease
from .._stores.lookup import join, store_of

_log = logging.getLogger("utilspace")


def delete_step(lease: Lease, step: int) -> None:
    """Delete a step, its index first. Of a link to a step elsewhere, only the link goes."""
    store, folder = store_of(lease.folder), step_folder(lease.folder, step)
    if store.is_link(folder):
        lease.confirm()
    else:
        files = list_files(folder)
        lease.remove(join(folder, INDEX))
        store.delete(folder, [*files.data, *files.transient])
    store.prune(folder)


def sweep(lease: Lease, ledger: Ledger, step: int, replaced: str | None = None) -> None:
    """Delete the leftovers in a step's folder, and note in the ledger which save it holds.

    No save of this job may be under way. `replaced` is the token of one that it has just replaced.
    """
    store, folder = store_of(lease.folder), step_folder(lease.folder, step)
    if store.is_link(folder):
        return
    files = list_files(folder)
    tokens = set(map(token_of, files.data))
    may_land = tokens - {replaced} if store.is_remote else set()  # saves whose index may be late
    try:
        index = _index(folder)  # by its name, since the listing may be stale
        if index and may_land - {index.head.token}:
            lease.pin(join(folder, INDEX), renewed)
            index = _index(folder)
    except UnreadableFileError:
        return  # nothing tells which files are the step's
    commit = index.entry_in(ledger) if index else None
    if commit.token not in tokens if commit else step in ledger.steps:
        return  # it has lost its data or its index, if only for a moment
    if commit and commit.token != ledger.steps.get(step, Commit()).token:
        ledger.steps[step] = commit

    token, is_revoked = commit.token if commit else None, index is not None and commit is None
    if (to_revoke := sorted(may_land - {token, *ledger.revoked})) or is_revoked:
        ledger.revoked += to_revoke
        ledger.deleted_below = max(ledger.deleted_below, step + 1 if is_revoked else 0)
        ledger.write(lease)
    if is_revoked:
        lease.remove(join(folder, INDEX))
    leftovers = [name for name in files.data if token_of(name) != token] + files.transient
    if leftovers:
        lease.confirm()
        store.delete(folder, leftovers)
        _log.info("deleted what earlier saves had left in %s", folder)
    if commit is None:
        store.prune(folder)


def _index(folder: str) -> Index | None:
    try:
        return Index(folder)
    except StepGoneError:
        return None
