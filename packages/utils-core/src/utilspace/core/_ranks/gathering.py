"""Giving every rank the trees of all ranks."""

from collections.abc import Callable
from typing import TypeVar

from .arrival import restore_types
from .exchange import AllGather, exchange, require_alone
from .wire import Received

T = TypeVar("T")


def gather_across_ranks(
    tree: T, all_gather: AllGather | None, make: Callable[[Received], object]
) -> list[T]:
    """Return every rank's tree, in the order of the ranks. This is a backend's `all_gather`.

    Args:
        tree: Plain values and arrays, in any containers. It is left alone.
        all_gather: As for `reduce_across_ranks`. Without a group the tree is sent all the same, to
            this rank alone, so that one process gets the results and the errors that many would.
        make: Makes the backend's own kind of array, in place of those that were sent.

    Raises:
        TypeError: If some rank has a key or a value that cannot be sent.
        ValueError: If some rank lacks the values of an array.
        RuntimeError: If the job has several ranks, but no group.

    Examples:
        >>> gather_across_ranks({"text": ["a", "b"]}, lambda data: [data] * 2, print)
        [{'text': ['a', 'b']}, {'text': ['a', 'b']}]
    """
    if all_gather is None:
        require_alone("all_gather")
    messages = exchange(lambda message: message.encode(tree), all_gather or _alone)
    return [restore_types(each.decode(each.head, make), tree, make) for each in messages]


def _alone(data: bytes) -> list[bytes]:
    return [data]
