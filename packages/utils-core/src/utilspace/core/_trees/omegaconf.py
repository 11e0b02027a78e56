"""OmegaConf's configs as containers, without the values that they read from the environment.

Reading an entry resolves its interpolation, so a plain walk would copy `${oc.env:TOKEN}` into every
checkpoint. OmegaConf is never imported here.
"""

import copy
import re
import sys
from collections.abc import (
    Callable,
    Hashable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
)
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

_REFERENCE = re.compile(r"\$\{\s*(\.*)([^${}:]*?)\s*\}")  # to another entry: `${a.b}`, `${..c[0]}`
_READS_ENVIRONMENT = re.compile(r"\$\{\s*(oc\.)?env\s*:")


class Interpolation(str):
    """An entry as it was written. It may stand for a value of any kind, or for a container."""


def is_config(node: object) -> bool:
    """Tell whether a node is one of OmegaConf's dicts or lists."""
    omegaconf = sys.modules.get("omegaconf")
    return omegaconf is not None and isinstance(node, omegaconf.Container)


def split_config(config: Any) -> tuple[Sequence[Hashable], list[Any], Callable[[list[Any]], Any]]:
    """Return the keys of a config, its children, and a function that makes it anew from others."""
    keys = list(config) if isinstance(config, Mapping) else range(len(config))
    return keys, [_child(config, key) for key in keys], partial(_new_config, config, keys)


def without_configs(node: Any) -> Any:
    """Return a config as dicts and lists of what may be stored, and anything else as it is."""
    if not is_config(node):
        return node
    keys, children, _ = split_config(node)
    children = list(map(without_configs, children))
    return dict(zip(keys, children, strict=True)) if isinstance(node, Mapping) else children


@contextmanager
def unlocked(container: object) -> Iterator[None]:
    """Let a config be filled, even if it is read-only or takes no new keys."""
    omegaconf: Any = sys.modules.get("omegaconf")
    with ExitStack() as stack:
        for opened in (omegaconf.read_write, omegaconf.open_dict) if is_config(container) else ():
            stack.enter_context(opened(container))
        yield


def _child(config: Any, key: Hashable) -> Any:
    if config._get_node(key)._is_missing():
        return Interpolation("???")
    written = _interpolation(config._get_node(key))
    if not written:
        return config[key]
    involved = " ".join(_involved(config._get_node(key), {}).values())
    if _READS_ENVIRONMENT.search(involved):
        return Interpolation(written)
    value = config[key]
    # Any other resolver may read the environment too, or a vault. But a number is no credential.
    calls_resolver = "${" in _REFERENCE.sub("", involved)
    is_number = value is None or isinstance(value, int | float)
    return Interpolation(written) if calls_resolver and not is_number else value


def _interpolation(node: Any) -> str:
    return str(node._value()) if node is not None and node._is_interpolation() else ""


def _involved(node: Any, found: dict[int, str]) -> dict[int, str]:
    """Add to `found` the interpolation of a node, and those of all that it refers to, by node."""
    written = _interpolation(node)
    if not written or id(node) in found:
        return found
    found[id(node)] = written
    for dots, path in _REFERENCE.findall(written):
        # A reference that leads nowhere is for OmegaConf to report.
        with suppress(AttributeError, LookupError, ValueError):
            target = node if dots else node._get_root()
            for _ in dots:
                target = target._get_parent()
            for name in re.findall(r"[^.\[\]]+", path):
                target = _entry(target._dereference_node(), name)
                _involved(target, found)
    return found


def _entry(container: Any, name: str) -> Any:
    """Return the node that one part of a reference names, whatever the type of its key."""
    if isinstance(container, Mapping):
        keys = {str(getattr(key, "name", key)): key for key in container}  # an enum has a name
        return container._get_node(keys[name])  # type: ignore[attr-defined]
    return container._get_node(int(name))


def _new_config(old: Any, keys: Sequence[Hashable], values: list[Any]) -> Any:
    values = [str(value) if isinstance(value, Interpolation) else value for value in values]
    if not isinstance(old, MutableMapping | MutableSequence):
        return type(old)(values)
    new: Any = copy.deepcopy(old)
    with unlocked(new):
        for key, value in zip(keys, values, strict=True):
            new[key] = value
    return new
