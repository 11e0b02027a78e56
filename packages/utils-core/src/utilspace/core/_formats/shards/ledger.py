"""Which steps of a run were committed.

Putting its index in place commits a step. The ledger is written right after that, and before
anything is deleted. So it tells a step that has lost its files from the leftovers of a killed save,
and it is read by its name, which a mount answers truly when its listings are stale.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._stores.folder_lease import LOCK_NAME
from ..._stores.lookup import join, store_of
from ..errors import DamagedFileError, UnreadableFileError, check_version, parse_or_refuse
from ..reader import naming_file
from . import encoding
from .encoding import MAX_BYTES, from_json, seal, to_json, unseal
from .index import VERSION, Index, StepGoneError
from .names import INDEX, LEDGER, list_files, step_folder, step_numbers

_FORMAT = "utilspace-run"
_MOST_REVOKED = 100


class Commit(NamedTuple):
    """The save that a step holds. Both fields are None if nothing readable tells."""

    token: str | None = None
    metrics: dict[str, float] | None = None


@dataclass
class Ledger:
    """The ledger of a run.

    Attributes:
        steps: Those that were committed and not deleted by a writer, whatever became of them.
        writer: Names the job that wrote it.
        last: The step that was committed last. A later save may be under way from there on.
        revoked: The tokens of saves that a writer has taken for leftovers. Should the index of one
            still land, it commits nothing.
    """

    steps: dict[int, Commit] = field(default_factory=dict)
    writer: str = ""
    last: int = 0
    revoked: list[str] = field(default_factory=list)

    def encode(self) -> bytes:
        """Return the bytes of the file."""
        steps = [
            [step, token, None if metrics is None else encoding.encode_metrics(metrics)]
            for step, (token, metrics) in sorted(self.steps.items())
        ]
        fields = vars(self) | {"steps": steps, "revoked": self.revoked[-_MOST_REVOKED:]}
        return seal(to_json({"format": _FORMAT, "version": VERSION, **fields}))

    @classmethod
    def read(cls, run: str) -> "Ledger | None":
        """Return a run's ledger; None if it is missing or damaged, as the steps can tell too."""
        path = join(run, LEDGER)
        try:
            data = store_of(run).get(path, MAX_BYTES)
            with naming_file(path):
                return parse_or_refuse(lambda: cls._decode(data), "{}")
        except (FileNotFoundError, DamagedFileError):
            return None

    @classmethod
    def _decode(cls, data: bytes) -> "Ledger":
        fields = from_json(unseal(data, "ledger")[0])
        check_version(fields["version"], VERSION)
        steps = {
            step: Commit(token, None if metrics is None else encoding.decode_metrics(metrics))
            for step, token, metrics in fields["steps"]
        }
        encoding.check_counts([*steps, fields["last"]])
        return cls(steps, str(fields["writer"]), fields["last"], list(fields["revoked"]))


class Survey(NamedTuple):
    """A run's folder at about one moment.

    Attributes:
        ledger: With every step that was committed, damaged ones included.
        names: The folder's listing.
    """

    ledger: Ledger
    names: list[str]


def survey(run: str) -> Survey:
    """Find the steps of a run, also those that the ledger lacks."""
    store = store_of(run)
    while True:
        names = store.list(run)
        if INDEX in names:
            raise ValueError(f"expected the folder of a run, found that of one step: {run}")
        stored = Ledger.read(run)  # after the listing, so that it has whatever that has missed
        ledger = stored or Ledger()
        for step in step_numbers(names):
            if step not in ledger.steps and (found := _unlisted(run, step, stored, names)):
                ledger.steps[step] = found
        # A writer of version 1 may have committed a step, and deleted all that were listed.
        if stored or ledger.steps or step_numbers(store.list(run)) == step_numbers(names):
            return Survey(ledger, names)


def _unlisted(run: str, step: int, ledger: Ledger | None, names: list[str]) -> Commit | None:
    """Tell what a step's folder holds if the ledger does not; None if that was never committed."""
    folder = step_folder(run, step)
    try:
        head = Index(folder).head
    except StepGoneError:
        files = list_files(folder)
        if ledger is not None:
            return Commit() if files.is_dead_link else None
        # Under the lock, an empty folder is that of a save in version 1 that has just begun.
        was_purged = files.is_empty and LOCK_NAME not in names and store_of(run).is_folder(folder)
        return Commit() if was_purged or files.is_dead_link or files.looks_committed else None
    except UnreadableFileError:
        return Commit()
    is_revoked = ledger is not None and head.token in ledger.revoked
    return None if is_revoked else Commit(head.token, head.metrics)
