"""The record of which steps of a run were committed.

Putting its index in place commits a step. The ledger is written right after that, and before
anything is deleted. So it tells a step that has lost its files from the leftovers of a killed save,
and it is read by its name, which a mount answers truly when its listings are stale.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._stores.lease import Lease
from ..._stores.lookup import join
from ..._trees.plain import Json
from ..errors import DamagedFileError, check_version, parse_or_refuse
from ..reader import naming_file
from . import encoding
from .encoding import from_json, seal, to_json
from .names import LEDGER
from .sealed import read_sealed

_FORMAT, _VERSION = "utilspace-run", 2
_MOST_REVOKED = 100


class Commit(NamedTuple):
    """The save that a step holds.

    Attributes:
        token: That of the save; None if nothing readable tells.
        metrics: Likewise.
        spare: The lines of its index, if a late delete may hit that.
    """

    token: str | None = None
    metrics: dict[str, float] | None = None
    spare: tuple[Json, ...] = ()


@dataclass
class Ledger:
    """The ledger of a run.

    In a bucket, a request that a writer sent before it lost the lease may land at any later time.
    The last two attributes make that harmless.

    Attributes:
        steps: Those that were committed and not deleted by a writer, whatever became of them.
        writer: Names the job that wrote it.
        last: No save is under way below this step, which is usually the last to be committed.
        revoked: The tokens of saves that a writer has taken for leftovers. Should the index of one
            still land, it commits nothing.
        deleted_below: No writer has set out to delete an index from this step on.
    """

    steps: dict[int, Commit] = field(default_factory=dict)
    writer: str = ""
    last: int = 0
    revoked: list[str] = field(default_factory=list)
    deleted_below: int = 0

    def entry(self, step: int, token: str, metrics: dict[str, float], lines: list[bytes]) -> Commit:
        """Return what to record of a step whose index has those lines."""
        spare = tuple(map(from_json, lines)) if step < self.deleted_below else ()
        return Commit(token, metrics, spare)

    def write(self, lease: Lease, sync: bool = True) -> None:
        """Store it as `Lease.put` does."""
        lease.put(join(lease.folder, LEDGER), self.encode(), sync)

    def encode(self) -> bytes:
        """Return the bytes of the file."""
        steps = [
            [step, token, None if metrics is None else encoding.encode_metrics(metrics), *spare]
            for step, (token, metrics, spare) in sorted(self.steps.items())
        ]
        fields = vars(self) | {"steps": steps, "revoked": self.revoked[-_MOST_REVOKED:]}
        return seal(to_json({"format": _FORMAT, "version": _VERSION, **fields}))

    @classmethod
    def read(cls, run: str) -> "Ledger | None":
        """Return a run's ledger; None if it is missing or damaged, as the steps can tell too."""
        path = join(run, LEDGER)
        try:
            with naming_file(path):
                lines = read_sealed(path, "ledger")
                return parse_or_refuse(lambda: cls._decode(from_json(lines[0])), "{}")
        except (FileNotFoundError, NotADirectoryError, DamagedFileError):
            return None

    @classmethod
    def _decode(cls, fields: Json) -> "Ledger":
        check_version(fields["version"], _VERSION)
        steps = {
            step: Commit(token, metrics and encoding.decode_metrics(metrics), tuple(spare))
            for step, token, metrics, *spare in fields["steps"]
        }
        last, deleted_below = fields["last"], fields.get("deleted_below", 0)
        encoding.check_counts([*steps, last, deleted_below])
        return cls(steps, str(fields["writer"]), last, list(fields["revoked"]), deleted_below)
