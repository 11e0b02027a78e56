"""The names in a run's folder.

utilspace-run.json                 the ledger: which steps were committed
step-000000500/
    utilspace-index.jsonl          commits the step, and names the token
    0123456789abcdef-3.data        rank 3's share of the save with that token
    0123456789abcdef-3.1.data      its second segment, where a store wants segments
    0123456789abcdef-3.report      tells rank 0 that the share is stored, until the commit
"""

import os
import re
from typing import NamedTuple

from ..._stores.lookup import join, store_of
from ..._stores.protocol import DeadLinkError

INDEX = "utilspace-index.jsonl"
LEDGER = "utilspace-run.json"

_STEP = re.compile(r"step-([0-9]{9}|[1-9][0-9]{9,})")
# Version 1 marked a save that was under way by ".pending" files, and staged its index as ".tmp".
_DATA = re.compile(r"[0-9a-f]{16}-[0-9]+(\.[0-9]+)?\.data")
_TRANSIENT = re.compile(
    rf"[0-9a-f]{{16}}-[0-9]+\.(report|pending)|\.{re.escape(INDEX)}\.[0-9a-f]{{24}}.*\.tmp"
)


def new_token() -> str:
    """Return a name for one save, or one writer."""
    return os.urandom(8).hex()


def token_of(name: str) -> str:
    """Return the token of the save that a data file or a report belongs to."""
    return name.partition("-")[0]


def step_folder(run: str, step: int) -> str:
    """Return the path of a step's folder."""
    return join(run, f"step-{step:09d}")


def step_numbers(names: list[str]) -> list[int]:
    """Return the numbers of the step folders among some names, in order."""
    return sorted(int(match[1]) for match in map(_STEP.fullmatch, names) if match)


def data_name(token: str, rank: int, segment: int = 0) -> str:
    """Return the name of a rank's data file, or of a further segment of it."""
    return f"{token}-{rank}.{segment}.data" if segment else f"{token}-{rank}.data"


def report_name(token: str, rank: int) -> str:
    """Return the name of a rank's report."""
    return f"{token}-{rank}.report"


class StepFiles(NamedTuple):
    """What a listing of a step's folder shows.

    Attributes:
        has_index: Whether it shows the index.
        data: The data files.
        transient: The files that exist only while a save is under way.
        is_empty: Whether it is a folder with no files at all, ours or others'.
        is_dead_link: Whether it is a link that leads nowhere.
    """

    has_index: bool
    data: list[str]
    transient: list[str]
    is_empty: bool = False
    is_dead_link: bool = False

    @classmethod
    def among(cls, names: list[str]) -> "StepFiles":
        """Pick our files out of a listing."""
        data, transient = (list(filter(kind.fullmatch, names)) for kind in (_DATA, _TRANSIENT))
        return cls(INDEX in names, data, transient, not names)

    @property
    def looks_committed(self) -> bool:
        """Whether there is data that no report marks as unfinished."""
        return not set(map(token_of, self.data)) <= set(map(token_of, self.transient))


def list_files(folder: str) -> StepFiles:
    """List a step's folder, which need not exist."""
    try:
        return StepFiles.among(store_of(folder).list(folder))
    except DeadLinkError:
        return StepFiles(False, [], [], is_dead_link=True)
    except NotADirectoryError:
        return StepFiles(False, [], [])
