"""The shared libraries that this process has loaded, on Linux."""

import os
import re
import warnings

from .._files.paths import StrPath
from .commands import try_query, which
from .system_files import system_file_lines

_MAPS = "/proc/self/maps"


def collect_proc_maps_exec_files() -> list[str]:
    """Return the files from which this process has mapped code, each once, in address order.

    Files that have since been deleted are left out.

    Raises:
        FileNotFoundError: The system has no /proc.
    """
    paths = []
    for line in system_file_lines(_MAPS):
        match line.split(maxsplit=5):
            case [_addresses, permissions, _offset, _device, _inode, path] if "x" in permissions:
                paths.append(path)
    return [path for path in dict.fromkeys(paths) if os.path.isabs(path) and os.path.isfile(path)]


def find_sym_in_exec(fn: StrPath, sym: str) -> str | None:
    """Return `objdump`'s lines about a function that a shared library exports, or None.

    Only the exact name matches, and only if the library defines it rather than uses it. The
    result is also None for a file that `objdump` cannot read and, with a warning, without it.
    """
    if not which("objdump"):
        warnings.warn("cannot look for symbols: install objdump (binutils)", RuntimeWarning, 2)
        return None
    table = try_query(["objdump", "-T", os.path.abspath(fn)], timeout=120) or ""
    # ADDRESS FLAGS SECTION <tab> SIZE [VERSION] NAME
    lines = re.findall(rf"^.* \.text\t.* {re.escape(sym)}$", table, re.MULTILINE)
    if not lines:
        return None
    return "\n".join([f"Found '{sym}' in '{os.fspath(fn)}':", *lines])


def dummy_numpy_gemm_call() -> None:
    """Multiply two small matrices, so that NumPy's BLAS library is certainly loaded."""
    import numpy as np

    matrix = np.ones((8, 8), np.float32)
    np.dot(matrix, matrix.copy())


def find_sgemm_libs_from_runtime() -> list[str] | None:
    """Return the loaded libraries that define BLAS's `sgemm_`, to link native code against.

    NumPy's wheels rename that symbol, so the list is often empty. To learn which BLAS is in
    use, see `numpy.show_config` or the threadpoolctl package. None on a system without /proc.
    """
    if not os.path.exists(_MAPS):
        return None
    dummy_numpy_gemm_call()
    return [path for path in collect_proc_maps_exec_files() if find_sym_in_exec(path, "sgemm_")]


def find_libcudart_from_runtime() -> str | None:
    """Return the path of the CUDA runtime that this process has loaded, or None."""
    if not os.path.exists(_MAPS):
        return None
    for path in collect_proc_maps_exec_files():
        if re.fullmatch(r"libcudart\.so(\.\d+)*", os.path.basename(path)):
            return path
    return None
