"""The processes of a job, as far as core needs them."""

from collections.abc import Sequence


class Group:
    """The ranks that act together, as they are now. This class is a lone process.

    A backend overrides the collectives, and names its subclass as `_group` in its `Checkpoints`
    and its `Preemption`.

    Attributes:
        has_watchdog: Whether a collective that waits for long ends the job. Another thread than
            the one that made the object must then be able to call `all_gather`.
    """

    rank = 0
    size = 1
    has_watchdog = False

    def all_gather(self, data: bytes) -> Sequence[bytes]:
        """Return every rank's bytes, which are of one length, in the order of the ranks."""
        return [data]

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's bytes. Every rank passes bytes of that length."""
        return self.all_gather(data)[0]

    def any(self, flag: bool) -> bool:
        """Tell whether the flag of any rank is true."""
        return b"\1" in self.all_gather(bytes([flag]))
