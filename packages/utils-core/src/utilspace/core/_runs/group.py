"""Agreement between ranks: what fails on one is raised on all, so that none is left waiting."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._formats.errors import DamagedFileError, NewerFormatError, UnreadableFileError
from .._formats.shards.index import StepGoneError
from .._ranks.exchange import gather_messages
from .._ranks.group import Group as Ranks
from .._trees.plain import Json

_SHORT = 128  # bytes

# The errors that other ranks raise as the same type, subclasses first.
_KINDS: tuple[type[Exception], ...] = (
    *(DamagedFileError, NewerFormatError, UnreadableFileError, StepGoneError, FileNotFoundError),
    *(TimeoutError, OSError, MemoryError, TypeError, ValueError, RuntimeError),
)


@dataclass
class Values:
    """One value from each rank."""

    mine: Json = None
    of_each_rank: list[Json] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        """Whether any two are unequal."""
        return any(value != self.of_each_rank[0] for value in self.of_each_rank)


class Group:
    """The ranks that use a run's folder together. Each method is a collective."""

    def __init__(self, ranks: Ranks) -> None:
        self.rank, self.size = ranks.rank, ranks.size
        self._all_gather = ranks.all_gather

    def gather(self, message: Json) -> list[Json]:
        """Return every rank's message."""
        if self.size == 1:
            return [message]
        data = json.dumps(message).encode()
        # The loop waits for this, and most messages are short enough for a single round.
        messages = self._all_gather(data[:_SHORT].ljust(_SHORT, b"\n"))
        if not all(start.endswith(b"\n") for start in messages):
            messages = gather_messages(data, self._all_gather)
        return [json.loads(data) for data in messages]

    @contextmanager
    def agreeing(self) -> Iterator[Values]:
        """Run a block that has no collective on every rank; if it fails on any, all raise alike.

        What the block sets as `mine` is gathered on the way.
        """
        values, own_error = Values(), None
        try:
            yield values
            message = {"value": values.mine}
        except Exception as error:
            own_error = error
            message = _describe(error)
        messages = self.gather(message)
        failed = [rank for rank, message in enumerate(messages) if "error" in message]
        if failed:
            rank = max(failed, key=lambda rank: messages[rank]["weight"])
            if own_error is not None and messages[rank] == messages[self.rank]:
                raise own_error
            raise _rebuild(messages[rank], rank) from own_error
        values.of_each_rank = [message["value"] for message in messages]

    def from_first(self, action: Callable[[], Json]) -> Json:
        """Run an action on rank 0 alone, and give all its result or its error."""
        with self.agreeing() as result:
            if self.rank == 0:
                result.mine = action()
        return result.of_each_rank[0]


def check_same_step(steps: Sequence[int]) -> None:
    """Raise ValueError unless all ranks have named one step."""
    for rank, step in enumerate(steps):
        if step != steps[0]:
            raise ValueError(
                f"expected one step on all ranks, found {steps[0]} on rank 0 "
                f"and {step} on rank {rank}"
            )


def _describe(error: Exception) -> Json:
    # Damage is skipped and a vanished step is looked for again, so any other error outweighs them.
    weight = 2
    if isinstance(error, DamagedFileError):
        weight = 0
    elif isinstance(error, StepGoneError):
        weight = 1
    text = str(error)
    kinds = [number for number, kind in enumerate(_KINDS) if isinstance(error, kind)]
    if not kinds:
        kinds, text = [_KINDS.index(RuntimeError)], repr(error)
    errno = None
    if isinstance(error, OSError) and isinstance(error.errno, int):
        errno, text = error.errno, text.removeprefix(f"[Errno {error.errno}] ")
    return {"error": text, "kind": kinds[0], "errno": errno, "weight": weight}


def _rebuild(message: Json, rank: int) -> Exception:
    kind: type[Exception] = _KINDS[message["kind"]]
    text = f"on rank {rank}: {message['error']}"
    if message["errno"] is None:
        return kind(text)
    return kind(message["errno"], text)
