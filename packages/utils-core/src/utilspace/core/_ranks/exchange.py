"""One message from every rank to every rank, over whatever a backend has for gathering bytes."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from .._trees.plain import Json
from .lookup import get_world_size
from .wire import Incoming, Outgoing

AllGather: TypeAlias = Callable[[bytes], Sequence[bytes]]


def gather_messages(message: bytes, all_gather: AllGather) -> list[bytes]:
    """Return every rank's message, whatever their lengths."""
    sizes = [int.from_bytes(size) for size in all_gather(len(message).to_bytes(8))]
    padded = all_gather(message.ljust(max(sizes), b"\0"))
    return [data[:size] for data, size in zip(padded, sizes, strict=True)]


def exchange(compose: Callable[[Outgoing], Json], all_gather: AllGather) -> list[Incoming]:
    """Return every rank's message. If `compose` fails on any rank, raise its error on all."""
    failure = None
    try:
        outgoing = Outgoing()
        data = outgoing.to_bytes({"sent": compose(outgoing)})
    except Exception as error:  # raising now would leave the other ranks waiting
        failure = error
        report = {"error": str(error), "is_type_error": isinstance(error, TypeError)}
        data = Outgoing().to_bytes(report)
    messages = [Incoming(data) for data in gather_messages(data, all_gather)]
    for rank, message in enumerate(messages):
        if "error" in message.head:
            kind = TypeError if message.head["is_type_error"] else ValueError
            raise kind(f"rank {rank}: {message.head['error']}") from failure
        message.head = message.head["sent"]
    return messages


def require_alone(function: str) -> None:
    """Refuse to go on without a group if there are other ranks, whose data would be missing."""
    size = get_world_size()
    if size > 1:
        raise RuntimeError(
            f"{function} expected a process group of this job's {size} ranks, found none in its "
            "backend; call torch.distributed.init_process_group or jax.distributed.initialize first"
        )
