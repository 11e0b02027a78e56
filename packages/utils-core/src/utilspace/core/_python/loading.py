"""Importing a module by name or by path."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import zlib
from types import ModuleType


def generic_import_module(filename: str | os.PathLike[str]) -> ModuleType:
    """Import a module by its dotted name, or by the path of a `.py` file or of a directory.

    For a path, the nearest directory above it that is no package is appended to `sys.path`,
    and the module gets its ordinary name. Where importing that name would find something
    else, a private one is made up, so you get the file you asked for and nothing is displaced.

    Args:
        filename: Taken for a path if it is path-like, has a slash, or names a `.py` file here.

    Raises:
        ImportError: If there is no module of that name.
        FileNotFoundError: If there is no such path.
        ValueError: If the path is a file that does not end in `.py`.

    Examples:
        >>> generic_import_module("json.decoder").__name__
        'json.decoder'
    """
    given = os.fspath(filename)
    is_source = given.endswith(".py") and os.path.isfile(given)
    if isinstance(filename, str) and not is_source and not os.path.dirname(given):
        return importlib.import_module(given)
    if not is_source and not os.path.isdir(given):
        os.stat(given)  # raises if it is missing
        raise ValueError(f"expected a .py file or a directory, found {given!r}")
    path = os.path.abspath(given)
    if os.path.basename(path) == "__init__.py":
        path = os.path.dirname(path)
    importlib.invalidate_caches()  # the file may have been written a moment ago
    return sys.modules[_import_path(path)]


def _import_path(path: str) -> str:
    """Import a file or directory, after the packages that hold it, and return its module name."""
    directory, base_name = os.path.split(path)
    if directory != path and os.path.isfile(os.path.join(directory, "__init__.py")):
        package = _import_path(directory) + "."
    else:
        package = ""
        if directory not in sys.path:
            sys.path.append(directory)
    stem = base_name if os.path.isdir(path) else base_name.removesuffix(".py")
    if "." not in stem and _leads_to(package + stem, path):
        importlib.import_module(package + stem)
        return package + stem
    checksum = zlib.crc32(os.fsencode(os.path.realpath(path)))
    private_name = f"{package}_{stem.replace('.', '_')}_{checksum:08x}"
    if private_name not in sys.modules:
        _load_as(private_name, path)
    return private_name


def _leads_to(name: str, path: str) -> bool:
    """Return whether importing `name` gives the file or directory at `path`."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # the name is taken by a module that has no spec, such as __main__
        return False
    if spec is None:
        return False
    places = [spec.origin, *(spec.submodule_search_locations or ())]
    return os.path.realpath(path) in [os.path.realpath(place) for place in places if place]


def _load_as(name: str, path: str) -> None:
    source = os.path.join(path, "__init__.py") if os.path.isdir(path) else path
    spec = importlib.util.spec_from_file_location(name, source) if os.path.isfile(source) else None
    if spec is None:  # a namespace package
        spec = importlib.machinery.ModuleSpec(name, loader=None)
        spec.submodule_search_locations = [path]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)  # type: ignore[union-attr]  # set by module_from_spec
    except BaseException:
        sys.modules.pop(name, None)
        raise
