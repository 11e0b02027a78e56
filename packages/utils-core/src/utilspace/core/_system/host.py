"""Facts about the machine and its operating system."""

import platform
import socket
import sys
from contextlib import suppress

from .system_files import optional_file_lines, system_file_lines

_CPU_INFO = "/proc/cpuinfo"
_LSB_RELEASE = "/etc/lsb-release"


def get_hostname() -> str:
    """Return the machine's name as `socket.gethostname` gives it, with any domain."""
    return socket.gethostname()


def is_64bit_platform() -> bool:
    """Tell whether the interpreter is a 64-bit program."""
    return sys.maxsize > 2**32


def get_cpu_model_name() -> str:
    """Return the processor's marketing name.

    Where /proc/cpuinfo has none (macOS, Windows, most ARM machines), the result is
    `platform.processor()`, which may be empty.
    """
    for line in optional_file_lines(_CPU_INFO):
        key, _, value = line.partition(":")
        if key.strip() == "model name":
            return value.strip()
    return platform.processor()


def get_lsb_release() -> dict[str, str]:
    """Return the entries of /etc/lsb-release.

    Many distributions have no such file; `platform.freedesktop_os_release` works on them all.

    Raises:
        FileNotFoundError: There is no such file.
    """
    entries = {}
    for line in system_file_lines(_LSB_RELEASE):
        key, equals, value = line.strip().partition("=")
        if equals and not key.startswith("#"):
            entries[key.strip()] = value.strip().strip('"')
    return entries


def get_ubuntu_major_version() -> int | None:
    """Return 22 on Ubuntu 22.04, and so on; None on any other system, derived ones included."""
    name, version = _distribution()
    major = version.partition(".")[0]
    return int(major) if name.lower() == "ubuntu" and major.isdecimal() else None


def _distribution() -> tuple[str, str]:
    """Return the name and version of the Linux distribution, or empty texts."""
    with suppress(OSError):
        release = get_lsb_release()
        return release.get("DISTRIB_ID", ""), release.get("DISTRIB_RELEASE", "")
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        return release.get("ID", ""), release.get("VERSION_ID", "")
    return "", ""
