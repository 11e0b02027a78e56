"""The names in a run's folder, and what they tell about each step.

    step-000000500/
        utilspace-index.jsonl          commits the step, and names the token
        0123456789abcdef-3.data        rank 3's share of the save with that token
        0123456789abcdef-3.pending     exists while that save is being written or deleted

So data files with no index are the leftovers of a killed save if a marker is beside them, and
otherwise a committed step that has lost its index.
"""

import os
import re
from typing import NamedTuple

from ..._stores.lookup import join, store_of
from ..._stores.protocol import DeadLinkError

INDEX = "utilspace-index.jsonl"

_STEP = re.compile(r"step-([0-9]{9}|[1-9][0-9]{9,})")
_RANK_FILE = re.compile(r"([0-9a-f]{16})-[0-9]+\.(data|pending)")
_TEMPORARY = re.compile(rf"\.{re.escape(INDEX)}\.[0-9a-f]{{24}}.*\.tmp")  # from `atomic_write`


def new_token() -> str:
    """Return a name for one save."""
    return os.urandom(8).hex()


def step_folder(run: str, step: int) -> str:
    """Return the path of a step's folder."""
    return join(run, f"step-{step:09d}")


def data_name(token: str, rank: int) -> str:
    """Return the name of a rank's data file."""
    return f"{token}-{rank}.data"


def marker_name(token: str, rank: int) -> str:
    """Return the name of the file that marks a rank's data as not committed."""
    return f"{token}-{rank}.pending"


class StepFiles(NamedTuple):
    """The files of a step's folder that are ours. The dicts give the token of each name."""

    has_index: bool
    is_dead_link: bool
    data: dict[str, str]
    markers: dict[str, str]
    temporaries: list[str]
    """Those of an index that was never put in place."""

    @property
    def was_committed(self) -> bool:
        """Whether there is an index, or must have been one."""
        if self.has_index or self.is_dead_link:
            return True
        return not set(self.data.values()) <= set(self.markers.values())


def list_files(folder: str) -> StepFiles:
    """List a step's folder, which need not exist."""
    names, is_dead_link = [], False
    try:
        names = store_of(folder).list(folder)
    except DeadLinkError:
        is_dead_link = store_of(folder).is_link(folder)
    except NotADirectoryError:
        pass
    tokens: dict[str, dict[str, str]] = {"data": {}, "pending": {}}
    for name in names:
        match = _RANK_FILE.fullmatch(name)
        if match:
            tokens[match[2]][name] = match[1]
    temporaries = list(filter(_TEMPORARY.fullmatch, names))
    return StepFiles(INDEX in names, is_dead_link, tokens["data"], tokens["pending"], temporaries)


def step_numbers(run: str) -> list[int]:
    """Return the numbers of a run's step folders in order, whatever those hold."""
    names = store_of(run).list(run)
    return sorted(int(match[1]) for match in map(_STEP.fullmatch, names) if match)


def committed_steps(run: str) -> list[int]:
    """Return the steps that were committed, in order, damaged ones included."""
    numbers = step_numbers(run)
    while True:
        steps = [step for step in numbers if list_files(step_folder(run, step)).was_committed]
        # A writer may have committed a step that we did not list, and deleted all that we did.
        listed, numbers = numbers, step_numbers(run)
        if steps or numbers == listed:
            return steps
