"""Agreement between ranks: what fails on one is raised on all, so that none is left waiting."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .._formats.errors import DamagedFileError, NewerFormatError, UnreadableFileError
from .._formats.shards.index import StepGoneError
from .._ranks.exchange import gather_messages
from .._ranks.group import Group
from .._trees.plain import Json

PULSE = 1.0  # seconds between the signs of life of a rank that is busy with storage

_SHORT = 256  # bytes; the loop waits for each exchange, and most messages need only one of these
_BUSY = b"busy".ljust(_SHORT, b"\n")

# The errors that other ranks raise as the same type, subclasses first.
_KINDS: tuple[type[Exception], ...] = (
    *(DamagedFileError, NewerFormatError, UnreadableFileError, StepGoneError, FileNotFoundError),
    *(TimeoutError, OSError, MemoryError, TypeError, ValueError, RuntimeError),
)


@dataclass
class Exchange:
    """What this rank says in one exchange, and afterwards what each has said."""

    mine: Json = None
    of_each_rank: list[Json] = field(default_factory=list)


class Agreement:
    """The ranks that use a run's folder together. Each method but `busy` is a collective."""

    def __init__(self, group: Group) -> None:
        self.rank, self.size = group.rank, group.size
        self._group = group

    def gather(self, message: Json) -> list[Json]:
        """Return every rank's message, once none is busy."""
        if self.size == 1:
            return [message]
        data = json.dumps(message).encode()
        messages: Sequence[bytes] = [_BUSY]
        while _BUSY in messages:
            messages = self._group.all_gather(data[:_SHORT].ljust(_SHORT, b"\n"))
        if not all(start.endswith(b"\n") for start in messages):
            messages = gather_messages(data, self._group.all_gather)
        parsed = {data: json.loads(data) for data in set(messages)}  # thousands may say the same
        return [parsed[data] for data in messages]

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's bytes, of any length."""
        length = int.from_bytes(self._group.broadcast(len(data).to_bytes(8)))
        room = 1 << length.bit_length()  # few distinct lengths, since JAX compiles for each
        return self._group.broadcast(data[:room].ljust(room))[:length]

    @contextmanager
    def agreeing(self) -> Iterator[Exchange]:
        """Run a block on every rank; if it fails on any, all raise alike.

        What the block sets as `mine` is gathered on the way.
        """
        exchange, own_error = Exchange(), None
        try:
            yield exchange
            message = {"value": exchange.mine}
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
        exchange.of_each_rank = [message["value"] for message in messages]

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Wait for storage, as the last thing in an `agreeing` block, for as long as it takes.

        The other ranks may already be in the exchange, and a watchdog would end a job whose
        collective stands still. So a thread joins that collective now and then, to say "not yet".
        """
        if self.size == 1 or not self._group.has_watchdog:
            yield
            return
        done = threading.Event()

        def pulse() -> None:
            with suppress(Exception):  # a rank has died, which the exchange itself will find
                while not done.wait(PULSE):
                    self._group.all_gather(_BUSY)

        thread = threading.Thread(target=pulse, name="utilspace-pulse", daemon=True)
        with suppress(RuntimeError):  # Python is exiting
            thread.start()
        try:
            yield
        finally:
            done.set()
            if thread.ident is not None:
                thread.join()

    def from_first(self, action: Callable[[], Json]) -> Json:
        """Let rank 0 alone ask storage, and give all its result or its error."""
        with self.agreeing() as exchange:
            if self.rank == 0:
                with self.busy():
                    exchange.mine = action()
        return exchange.of_each_rank[0]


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
    weight = 0 if isinstance(error, DamagedFileError) else 2 - isinstance(error, StepGoneError)
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    kinds = [number for number, kind in enumerate(_KINDS) if isinstance(error, kind)]
    if not kinds:
        kinds, text = [_KINDS.index(RuntimeError)], text.replace(str(error), repr(error), 1)
    errno = None
    if isinstance(error, OSError) and isinstance(error.errno, int):
        errno, text = error.errno, text.removeprefix(f"[Errno {error.errno}] ")
    return {"error": text, "kind": kinds[0], "errno": errno, "weight": weight}


def _rebuild(message: Json, rank: int) -> Exception:
    kind: type[Exception] = _KINDS[message["kind"]]
    text = f"on rank {rank}: {message['error']}"
    return kind(text) if message["errno"] is None else kind(message["errno"], text)
