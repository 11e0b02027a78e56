"""Fetching the bytes of a URL: all of the file, or an OSError."""

import base64
import re
import socket
import unicodedata
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse, IncompleteRead, InvalidURL
from itertools import chain, islice, tee
from urllib.error import ContentTooShortError, HTTPError, URLError
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from .._python.extras import core_version
from .._text.secrets import hide_in_url, hide_secrets

_BLOCK_SIZE = 1 << 20
_MAX_SILENCE = 30.0  # seconds
_GZIP_START = b"\x1f\x8b"
_GZIP_TYPE = re.compile(r"application/(x-)?(gzip|gunzip|tgz|gtar|compressed-tar).*")

# The content codings that compress, each with the endings of files that are kept in that form.
# Servers also put "binary", "UTF-8" and the like in that header; as in browsers, those are ignored.
_CODINGS = {
    "gzip": (".gz", ".tgz", ".svgz", ".gzip", ".bgz"),
    "deflate": (".zz", ".zlib"),
    "br": (".br",),
    "zstd": (".zst", ".zstd", ".tzst"),
    "compress": (".z",),
}

Report = Callable[[int, int], None]


class DownloadError(OSError, ValueError):
    """A download that failed on a bad value: a malformed URL, or another digest."""


def malformed_url(url: str) -> DownloadError:
    """Return the error for a URL that cannot be parsed. urllib's own quote parts of a password."""
    return DownloadError(
        f"cannot request {hide_in_url(url)!r}: expected a URL such as https://host/path, with any "
        "punctuation in a password escaped, but this one or one that it redirects to is malformed"
    )


def local_paths(url: str) -> list[str]:
    """Return the path that a `file:` URL names, and none for any other."""
    parts = urlsplit(url.strip())
    return [urllib.request.url2pathname(parts.path)] if parts.scheme == "file" else []


@contextmanager
def open_download(url: str, name: str, report: Report) -> Iterator[Iterator[bytes]]:
    """Request a file, and give an iterator over its bytes, which raises unless they all arrive.

    Args:
        url: As a browser shows it.
        name: What the file will be called, which may show that it is an archive.
        report: Is called with the bytes received so far, and their total or -1.
    """
    try:
        with _request(url) as response:
            if response.status not in (200, None):  # None for file: and ftp:
                reason = f"{response.reason} (expected 200, for the whole file)"
                raise HTTPError(response.url, response.status, reason, response.headers, None)
            _require_whole_range(response)
            paths = [unquote(urlsplit(address).path) for address in (url, response.url)]
            names = [name, *paths, response.headers.get_filename("")]
            yield _decode(_read_body(response, report), response, names)
    except zlib.error as error:
        raise URLError(f"the server sent damaged compressed data ({error})") from error
    except HTTPError as error:
        error.url = error.filename = hide_in_url(error.filename)
        error.msg = hide_secrets(error.msg)  # it may quote a redirect
        raise
    except HTTPException as error:
        if isinstance(error, OSError):
            raise
        found = hide_secrets(repr(error))
        raise URLError(f"expected a valid HTTP exchange, found {found}") from None


def _request(url: str) -> HTTPResponse:
    timeout = socket.getdefaulttimeout() or _MAX_SILENCE
    try:
        response: HTTPResponse = urllib.request.urlopen(_new_request(url), timeout=timeout)
    except (ValueError, OverflowError, InvalidURL):
        raise malformed_url(url) from None
    except URLError as error:
        if not isinstance(error, HTTPError) and hide_secrets(str(error)) != str(error):
            raise URLError(hide_secrets(str(error.reason))) from None  # FTP's quote the path
        raise
    return response


def _new_request(url: str) -> urllib.request.Request:
    """Send a user and password as a browser does. urllib would look them up as the host's name."""
    parts = urlsplit(url.strip())
    credentials, at, host = parts.netloc.rpartition("@")
    logs_in = at and parts.scheme in ("http", "https")
    if logs_in:
        url = url.replace(parts.netloc, host, 1)
    request = urllib.request.Request(_to_ascii(url))
    request.add_header("User-Agent", f"utilspace/{core_version()}")
    if logs_in:
        pair = unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair).decode()}")
    return request


def _to_ascii(url: str) -> str:
    """Spell a URL as a browser sends it. Escapes that it already has stay as they are."""
    url = url.strip()
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ftp"):
        return url
    # The "idna" codec follows the rules of 2003, by which faß.de would lead to fass.de.
    host = re.sub(r"[^.:@]+", lambda label: _punycode(label[0]), parts.netloc)
    url = url.replace(parts.netloc, host, 1)
    return re.sub(r"[^!-~]+", lambda text: quote(text[0]), url)


def _punycode(label: str) -> str:
    if label.isascii():
        return label
    return "xn--" + unicodedata.normalize("NFKC", label).lower().encode("punycode").decode()


def _header_items(response: HTTPResponse, name: str) -> list[str]:
    """Return the items of a header that may be repeated, or be a list with commas."""
    values = list(map(str, response.headers.get_all(name, [])))
    # Python stops parsing at a malformed header, and keeps the remaining ones as the payload.
    values += re.findall(rf"(?im)^{name} *:(.*)", str(response.headers.get_payload()))
    return [item.strip().lower() for item in ",".join(values).split(",") if item.strip()]


def _require_whole_range(response: HTTPResponse) -> None:
    """Refuse a Content-Range that leaves bytes out, which some servers send with a 200."""
    match = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
    if match is None:
        return
    first, last, length = map(int, match.groups())
    if first > 0 or last + 1 < length:
        raise _cut_off(response, f"{last + 1 - first} of {length} bytes")


def _announced_length(response: HTTPResponse) -> int:
    """Return the length of the body, or -1 if it is unknown."""
    if getattr(response, "chunked", False):
        return -1
    codings = _header_items(response, "Transfer-Encoding")
    if set(codings) - {"identity"}:  # the framing would end up in the file
        raise URLError(f"expected the Transfer-Encoding chunked or none, found {codings}")
    items = _header_items(response, "Content-Length")
    lengths = {int(item) for item in items if re.fullmatch(r"\+?[0-9]{1,30}", item)}
    if len(lengths) > 1:
        raise URLError(f"expected one Content-Length, found {sorted(lengths)}")
    return max(lengths, default=-1)


def _read_body(response: HTTPResponse, report: Report) -> Iterator[bytes]:
    """Yield the blocks of a body, and raise unless it is whole."""
    total = _announced_length(response)
    received = 0
    try:
        while block := response.read1(_BLOCK_SIZE):
            received += len(block)
            yield block
            report(received, total)
    except IncompleteRead:
        raise _cut_off(response, f"{received} bytes") from None
    if received < total:
        raise _cut_off(response, f"{received} of {total} bytes")
    if received > total >= 0:
        raise URLError(f"expected the {total} bytes of Content-Length, found {received}")
    # A connection that is cut within the headers gives neither a length nor a body.
    if total < 0 and not received and not getattr(response, "chunked", False):
        raise _cut_off(response, "0 bytes")


def _cut_off(response: HTTPResponse, amount: str) -> ContentTooShortError:
    message = f"the download was cut off after {amount}"
    return ContentTooShortError(message, (hide_in_url(response.url), response.headers))


def _decode(blocks: Iterator[bytes], response: HTTPResponse, names: list[str]) -> Iterator[bytes]:
    """Undo each Content-Encoding, but not one that only describes the file: `data.tar.gz`."""
    for item in reversed(_header_items(response, "Content-Encoding")):
        coding = item.removeprefix("x-")
        if coding not in _CODINGS:
            continue
        is_archive = any(name.lower().endswith(_CODINGS[coding]) for name in names)
        if coding == "gzip" and (
            is_archive or _GZIP_TYPE.match(response.headers.get_content_type())
        ):
            blocks = _undo_second_gzip(blocks)
        elif is_archive:
            break
        elif coding in ("gzip", "deflate"):
            blocks = _inflate(blocks, coding)
        else:
            raise URLError(f"expected the Content-Encoding gzip, deflate or none, found {item}")
    return blocks


def _undo_second_gzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Return the blocks of a gzip file, which the server may have compressed once more."""
    blocks, probe = tee(blocks)
    with suppress(zlib.error):
        if b"".join(islice(_inflate(probe, "gzip"), 2)).startswith(_GZIP_START):
            return _inflate(blocks, "gzip")
    return blocks


def _inflate(blocks: Iterator[bytes], coding: str) -> Iterator[bytes]:
    """Decompress in blocks of bounded size, or raise `zlib.error`."""
    first = next(blocks, b"")
    if not first:
        return
    if coding == "gzip":
        wbits = 16 + zlib.MAX_WBITS
    elif first[0] & 0x0F == zlib.DEFLATED:
        wbits = zlib.MAX_WBITS
    else:
        wbits = -zlib.MAX_WBITS  # some servers leave the zlib header out
    inflater = zlib.decompressobj(wbits)
    for data in chain([first], blocks):
        while data:
            if inflater.eof:  # gzip data may have several members, and padding after them
                data = data.lstrip(b"\0")
                if not data:
                    break
                inflater = zlib.decompressobj(wbits)
            block = inflater.decompress(data, _BLOCK_SIZE)
            data = inflater.unused_data or inflater.unconsumed_tail
            if block:
                yield block
    yield inflater.flush()
    if not inflater.eof:
        raise zlib.error("it is cut short")
