"""Reading the index or the ledger, which a writer may replace at any moment."""

from ..._stores.lookup import store_of
from ..errors import DamagedFileError, check_limit
from .encoding import MAX_BYTES, unseal


def read_sealed(path: str, what: str) -> list[bytes]:
    """Return the lines of a file that `seal` has made.

    sshfs may cut one version of a file to the length of another. So a wrong checksum counts as
    damage only once two reads agree.
    """
    data = None
    while True:
        before, data = data, store_of(path).get(path, MAX_BYTES + 1)
        check_limit(f"the size of its {what}", len(data), MAX_BYTES, DamagedFileError)
        try:
            return unseal(data, what)
        except DamagedFileError:
            if data == before:
                raise
