"""Saying what a file or a folder is, when it is sound but of a kind that we do not read."""

import errno
import re

from .._stores.lookup import join, store_of
from .errors import DamagedFileError, UnreadableFileError
from .foreign_steps import step_number, tool_by_names, tool_of

_RESAVE = "and save the tree with save_tree"
_KINDS = {
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    rb"\x93NUMPY": (
        "arrays without names: a .npy file, or Equinox's .eqx; load it with numpy.load or "
        f"equinox.tree_deserialise_leaves, {_RESAVE}"
    ),
    rb"([\x81-\x8f]|\xde..)([\xa1-\xbf]|\xd9.)[ -~]": (  # a map, and the start of its first key
        f"msgpack, as Flax writes; load it with flax.serialization.msgpack_restore, {_RESAVE}"
    ),
    rb"\x80[\x02-\x05][^\0\x8a]": (  # the last would be the start of torch's old format
        f"a pickle; if you trust it, load it with the library that wrote it, {_RESAVE}"
    ),
    rb"GGUF": "a GGUF model",
    rb"\x08[\x03-\x1f][\x12\x1a\x3a]": "an ONNX model",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d": "a compressed file; unpack it first",
}


def unknown_file(start: bytes) -> UnreadableFileError:
    """Return the error for a file that starts with these bytes, and that no reader takes."""
    expected = "expected a file from save_tree, or an npz, safetensors, torch.save or HDF5 file"
    for sign, kind in _KINDS.items():
        if re.match(sign, start, re.DOTALL):
            return UnreadableFileError(f"{expected}, found {kind}")
    return DamagedFileError(f"{expected}, found one that starts with {start[:12]!r}")


def unknown_folder(folder: str, names: list[str]) -> IsADirectoryError:
    """Return the error for a folder that no reader takes, with the path that may be meant."""
    reason = "expected a file, or the folder of a run, a step or a Hugging Face model"
    found = _steps_in(folder, names) or _parts_in(folder, names)
    return IsADirectoryError(errno.EISDIR, f"{reason}, found {found}" if found else reason, folder)


def _steps_in(folder: str, names: list[str]) -> str | None:
    store = store_of(folder)
    steps = [(number, name) for name in names if (number := step_number(name)) is not None]
    for _, name in sorted(steps, reverse=True):
        step = join(folder, name)
        if store.is_folder(step) and (tool := tool_of(step, store.list(step))):
            return f"the steps of {tool}; give the path of one, such as {step}"
    return None


def _parts_in(folder: str, names: list[str]) -> str | None:
    store, tool = store_of(folder), tool_of(folder, names)
    if tool is None:
        return None
    paths = [join(folder, name) for name in sorted(names)]
    parts = [path for path in paths if store.is_folder(path) and tool_by_names(store.list(path))]
    advice = f"one of its parts ({', '.join(parts)})" if parts else "one of its files"
    return f"a step of {tool}; give the path of {advice}"
