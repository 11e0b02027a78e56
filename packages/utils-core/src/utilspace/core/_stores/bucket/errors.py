"""What went wrong in a request, in words that hold no credentials.

obstore gives the status and the cause only as text. That text quotes URLs and replies, which may
hold a token, so only known fields are taken from it.
"""

import errno
import re

_MISSING_OBJECT = ("NoSuchKey", "BlobNotFound", "404")  # the last is Azure's, in a batch
_MISSING_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_STALE_SETTINGS = ("ExpiredToken", "InvalidToken", "AuthorizationHeaderMalformed")
_DELETE_CODES = {"AccessDenied": "403", "InternalError": "500", "SlowDown": "503"}
_SYSTEM_CAUSE = (
    r'\bOs \{[^}]*message: "([^"]+)"|"(failed to lookup address[^"]*)"'
    r"|(TimedOut|IncompleteMessage|IncompleteBody)"
)


class Refusal(Exception):
    """Why one attempt failed. It never leaves the store, which raises its `as_error`.

    Attributes:
        cause: In words.
        number: The `errno` that fits best.
        is_passing: Whether the same request may well succeed later.
        wants_new_settings: Whether the credentials or the region may have gone out of date.
    """

    def __init__(
        self, cause: str, number: int, is_passing: bool = False, wants_new_settings: bool = False
    ) -> None:
        super().__init__(cause)
        self.cause, self.number = cause, number
        self.is_passing, self.wants_new_settings = is_passing, wants_new_settings

    def as_error(self, url: str) -> OSError:
        """Return the subclass of `OSError` for its number."""
        return OSError(self.number, self.cause, url)


def explain(error: Exception) -> Refusal:
    """Translate an error of obstore."""
    text, kind = str(error), type(error).__name__
    if ours := re.search(r"credential provider: [\w.]*Refusal: (.*)", text):
        return Refusal(ours[1], errno.EACCES, wants_new_settings=True)
    host = re.search(r"Error performing \w+ (\w+://)(?:[^/\s]*@)?([^/?\s]+)", text)
    server = host[1] + host[2] if host else "the server"
    if status := re.search(r"status code: (\d+)([\w ]*)", text):
        found = re.search(r"<Code>(\w+)</Code>", text)
        return _explain_reply(server, int(status[1]), status[2], found[1] if found else "", text)
    if "returned error response" in text:  # S3 can report a passing fault with status 200
        return Refusal(f"{server} is busy", errno.EIO, is_passing=True)
    if failed := re.search(r'DeleteFailed \{.*?code: "(\w+)"', text, re.DOTALL):  # one of a batch
        code = _DELETE_CODES.get(failed[1], failed[1])
        status_of_key = int(code) if code.isdigit() else 400
        return _explain_reply(server, status_of_key, " to a delete", failed[1], text)
    if "redirect without LOCATION" in text:
        return Refusal("the bucket is in another region", errno.EIO, wants_new_settings=True)
    if certificate := re.search(r"InvalidCertificate\(\s*(\w+)", text):
        return Refusal(f"the certificate of {server} is not trusted ({certificate[1]})", errno.EIO)
    if "HttpError" in text and "kind: Builder" not in text:
        found = re.search(_SYSTEM_CAUSE, text)
        cause = next(filter(None, found.groups())) if found else "the connection failed"
        if cause == "TimedOut":
            return Refusal(f"{server} does not answer", errno.ETIMEDOUT, is_passing=True)
        return Refusal(f"cannot reach {server}: {cause}", errno.EHOSTUNREACH, is_passing=True)
    if kind == "PreconditionError":
        return Refusal("the object has changed", errno.ESTALE)
    detail = re.search(r"source: (\w+)", text)
    return Refusal(f"the request failed with {detail[1] if detail else kind}", errno.EIO)


def _explain_reply(server: str, status: int, phrase: str, code: str, text: str) -> Refusal:
    cause = f"{server} answers {status}{phrase}" + (f" ({code})" if code else "")
    if code in _MISSING_OBJECT:
        return Refusal("No such object", errno.ENOENT)
    if code in _MISSING_BUCKET:
        return Refusal(f"the bucket does not exist at {server}", errno.ENXIO)
    if status == 412 or code == "BlobAlreadyExists":
        return Refusal("the object has changed", errno.ESTALE)
    if status == 416:
        return Refusal(cause, errno.ERANGE)
    if status in (401, 403) or code in _STALE_SETTINGS:
        action = re.search(r"not authorized to perform: (\w+:\w+)", text)
        cause += f": it needs {action[1]}" if action else ""
        return Refusal(cause, errno.EACCES, wants_new_settings=True)
    is_race = code in ("ConditionalRequestConflict", "OperationAborted")
    is_busy = status in (408, 429) or code == "RequestTimeout" or (status >= 500 and status != 501)
    return Refusal(cause, errno.EIO, is_passing=is_race or is_busy)
