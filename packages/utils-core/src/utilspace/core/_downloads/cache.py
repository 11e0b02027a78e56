"""Downloading files into a cache that never holds a partial one."""

import glob
import hashlib
import os
import re
import sys
import time
from urllib.parse import urldefrag, urlsplit

from .._files.atomic import atomic_write
from .._files.paths import StrPath
from .._files.permissions import as_private_as
from .._system.progress import redraw_line

_CELLS = 30
_MAX_NAME = 255  # bytes, on nearly every file system
_REDRAW_AFTER = 0.1  # seconds

# How S3, Google Cloud, CloudFront and Azure sign a URL: the parameters that show each scheme, and
# all that belong to it. They name no file, but elsewhere a `policy` or a `sig` may.
_V4 = r"(?i)x-(amz|goog)-(algorithm|credential|date|expires|security-token|signature|signedheaders)"
_SIGNATURES = [
    ({"x-amz-signature"}, _V4),
    ({"x-goog-signature"}, _V4),
    ({"signature", "awsaccesskeyid"}, "Signature|AWSAccessKeyId|Expires|x-amz-security-token"),
    ({"signature", "googleaccessid"}, "Signature|GoogleAccessId|Expires"),
    ({"signature", "key-pair-id"}, "Signature|Key-Pair-Id|Expires|Policy"),
    ({"sig", "sv"}, r"s(ig|[eiprstv]|ip|pr|rt|k(oid|tid|[estv]))"),
]


def show_progress(block_num: int, block_size: int, total_size: int) -> None:
    """Draw a download's progress on stdout; fits `urlretrieve` as its `reporthook`.

    It writes a carriage return and, say, `[##########....................] 33.33%`, with no
    newline. A total of 0 or less means that the size is unknown, and shows an empty bar.
    """
    total = total_size if total_size > 0 else 1
    done = min(max(block_num * block_size, 0), total) if total_size > 0 else 0
    bar = "#" * int(_CELLS * done // total)
    redraw_line(f"[{bar:.<{_CELLS}}] {100 * done / total:.2f}%")


def get_file(url: str, file_name: StrPath | None = None, *, sha256: str | None = None) -> str:
    """Return the path of a cached copy of `url`, downloading it first if there is none.

    The cache is `utilspace/downloads` in `$XDG_CACHE_HOME`, by default `~/.cache`. Only whole
    files enter it, so a download may be killed, or made by many processes at once. A download
    shows its progress on stdout; a cached file costs no request and prints nothing.

    Version 1.x kept a file with a `file_name` without noting its URL. Unless `sha256` vouches for
    such a file, it is downloaded once more. It serves, with a note on stderr, only if that fails.

    Args:
        url: What to download, as a browser shows it or with escapes. Redirects are followed, and
            a `user:password@` is sent with the first request only. A `Content-Encoding` of gzip or
            deflate is undone, unless the name or the headers say that the file is such an archive.
            No error shows the user, the password or the query.
        file_name: The file's name; by default the last segment of the URL's path. Each URL has its
            own file, but with a name, URLs that differ only in a cloud's signature count as one.
        sha256: The expected digest, in hexadecimal. A download is checked before it enters the
            cache. A cached file is checked on each call, and downloaded again if it differs. With
            `file_name`, any cached file of that name and digest serves, whatever its URL.

    Raises:
        OSError: If the download fails in any way; nothing is retried. It is a
            `urllib.error.URLError` if the server cannot be reached, answers with anything but
            200 (`HTTPError`) or sends only part of the file (`ContentTooShortError`), and also
            a `ValueError` for another digest or a malformed URL. The server may be silent for
            30 seconds, or for `socket.getdefaulttimeout()` if that is set.
        ValueError: If `sha256` is no digest, or `file_name` leads out of the cache.
    """
    if sha256 is not None:
        if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise ValueError(f"expected 64 hexadecimal digits as sha256, found {sha256!r}")
        sha256 = sha256.lower()
    if file_name is None:
        path, namesakes, old = os.path.join(_folder_of(url), _name_in(url)), [], None
    else:
        name = _checked_name(os.fspath(file_name))
        path = os.path.join(_folder_of(_unsigned(url)), name)
        everywhere = os.path.join(glob.escape(_cache_directory()), "by-url", "*", glob.escape(name))
        namesakes = glob.glob(everywhere)
        old = os.path.join(_cache_directory(), "by-name", name)  # from 1.x, of an unknown URL
    for candidate in [path, *namesakes, old] if sha256 else [path]:
        if candidate and _is_cached(candidate, sha256):
            return candidate

    try:
        _download(url, path, sha256)
    except OSError as error:
        if _is_cached(path, sha256):  # another process has succeeded meanwhile
            return path
        if old and not sha256 and not namesakes and os.path.isfile(old):
            print(f"Using {old}, since it cannot be downloaded again: {error}", file=sys.stderr)
            return old
        error.add_note(f"while downloading {os.path.basename(path)}")
        raise
    return path


def _printable(name: str) -> str:
    """Escape the letters that standard output cannot encode, as in a log on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return name.encode(encoding, "backslashreplace").decode(encoding)


def _cache_directory() -> str:
    home = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(home):  # the XDG specification says to ignore a relative path
        home = os.path.join(os.path.expanduser("~"), ".cache")
    return os.path.join(home, "utilspace", "downloads", "v1")


def _folder_of(url: str) -> str:
    try:
        key = hashlib.sha256(urldefrag(url).url.encode()).hexdigest()[:32]
        urlsplit(url)
    except ValueError:
        from .transfer import malformed_url

        raise malformed_url(url) from None
    return os.path.join(_cache_directory(), "by-url", key)


def _unsigned(url: str) -> str:
    start, _, query = url.partition("#")[0].partition("?")
    items = [(item.partition("=")[0], item) for item in query.split("&")]
    names = {name.lower() for name, _ in items}
    scheme = next((parameters for signs, parameters in _SIGNATURES if signs <= names), None)
    kept = "&".join(item for name, item in items if not (scheme and re.fullmatch(scheme, name)))
    return f"{start}?{kept}" if kept else start


def _name_in(url: str) -> str:
    # Percent escapes stay as they are, so none can turn into a separator.
    name = os.path.basename(urlsplit(url).path).replace("\0", "%00")
    name = name.encode()[-_MAX_NAME:].decode(errors="ignore")  # the end holds the extension
    return name if name.strip(".") else "download"


def _checked_name(file_name: str) -> str:
    name = os.path.normpath(file_name)
    if os.path.splitdrive(name)[0] or name.split(os.sep)[0] in ("", os.curdir, os.pardir):
        raise ValueError(
            f"expected a relative path inside the cache as file_name, found {file_name!r}"
        )
    return name


def _is_cached(path: str, sha256: str | None) -> bool:
    if not os.path.isfile(path):
        return False
    if sha256 is None:
        return True
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _download(url: str, path: str, sha256: str | None) -> None:
    from .transfer import DownloadError, local_paths, open_download  # urllib is slow to import

    next_redraw = 0.0

    def report(received: int, total: int) -> None:
        nonlocal next_redraw
        if time.monotonic() >= next_redraw:
            show_progress(received, 1, total)
            next_redraw = time.monotonic() + _REDRAW_AFTER

    directory, name = os.path.split(path)
    digest = hashlib.sha256()
    with open_download(url, name, report) as blocks, as_private_as(*local_paths(url)):
        print(f"Downloading: {_printable(name)}", flush=True)
        try:
            os.makedirs(directory, exist_ok=True)
            with atomic_write(path, "wb") as file:
                for block in blocks:
                    file.write(block)
                    if sha256:
                        digest.update(block)
                if sha256 and digest.hexdigest() != sha256:
                    raise DownloadError(
                        f"the download of {name} has the SHA-256 digest {digest.hexdigest()}, "
                        f"expected {sha256}; it was discarded"
                    )
        except BaseException:
            print(flush=True)  # ends the line of the bar
            raise
    show_progress(1, 1, 1)
    print(" Done", flush=True)
