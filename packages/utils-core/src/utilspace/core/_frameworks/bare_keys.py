"""The keys of a torch module's state dict without those parts that wrappers add. Needs no torch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

CHILD = "module"
"""What DDP and `DataParallel` call the module that they wrap. Users choose that name too."""

IS_WRAPPED = "is_wrapped"
"""In a state dict's `_metadata`, the field that tells the two apart for each such submodule."""

# Those of `torch.compile`, of activation checkpointing and of the first FSDP.
_WRAPPERS_OWN = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}


def is_state_dict(node: object) -> bool:
    """Tell whether a node looks like a module's state, by torch's `_metadata` or dotted keys."""
    if not isinstance(node, dict) or not all(isinstance(key, str) for key in node):
        return False
    # An optimizer's state by name has a dict under each, and its groups repeat those names.
    dotted = [value for key, value in node.items() if "." in key]
    return hasattr(node, "_metadata") or not all(isinstance(value, dict) for value in dotted)


def with_bare_keys(state: dict[str, Any]) -> dict[str, Any]:
    """Return a state dict as the model would give it without its wrappers.

    If the state does not say which submodules were wrapped, "module." counts as DDP's only where
    every key starts with it, and its `_metadata` lists no other submodule beside that one.

    Raises:
        ValueError: If two entries would get one key.

    Examples:
        >>> with_bare_keys({"module._orig_mod.w": 1, "module.head.module.w": 2})
        {'w': 1, 'head.module.w': 2}
    """
    bare, renamed = _bare_names(state), OrderedDict[str, Any]()
    for key, value in state.items():
        if bare(key) in renamed:
            raise ValueError(f"without the prefixes of wrappers, two keys are {bare(key)!r}")
        renamed[bare(key)] = value
    if list(renamed) == list(state):
        return state
    if not (records := _records(state)):
        return dict(renamed)
    # Of a wrapper and its module, which now have one name, the module comes later and wins.
    vars(renamed)["_metadata"] = OrderedDict(
        (bare(name), _as_unwrapped(bare(name), own)) for name, own in records.items()
    )
    return renamed


def bare_keys(node: Any) -> dict[Hashable, str]:
    """Return what `with_bare_keys` makes of each key; nothing unless the node is fit for that."""
    keys = dict(zip(node, map(_bare_names(node), node), strict=True)) if is_state_dict(node) else {}
    return keys if len(set(keys.values())) == len(keys) else {}


def with_keys_of(state: Mapping[Any, Any], stored: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Rename the stored entries whose keys differ from those of a state by wrappers alone.

    Examples:
        >>> dict(with_keys_of({"_orig_mod.w": 0}, {"module.w": 1, "module.head": 2}))
        {'_orig_mod.w': 1, 'module.head': 2}
    """
    if stored.keys() <= state.keys() or not all(isinstance(key, str) for key in (*state, *stored)):
        return stored
    bare, stored_bare = _barest_names(state), _barest_names(stored)
    own = {bare(key): key for key in state}
    renamed = OrderedDict((own.get(stored_bare(key), key), x) for key, x in stored.items())
    is_ambiguous = len(own) < len(state) or len(renamed) < len(stored)
    if is_ambiguous or len(renamed.keys() & state.keys()) <= len(stored.keys() & state.keys()):
        return stored
    if records := {stored_bare(name): record for name, record in _records(stored).items()}:
        vars(renamed)["_metadata"] = {name: records.get(bare(name), {}) for name in _records(state)}
    return renamed


def bare_name(name: str) -> str:
    """Return a parameter's name without wrappers, where no state dict tells which those are."""
    return _bare_names({name: None})(name)


def _bare_names(state: Mapping[str, Any]) -> Callable[[str], str]:
    marks = {
        _parts(name): own[IS_WRAPPED]
        for name, own in _records(state).items()
        if IS_WRAPPED in own and str(name).rpartition(".")[2] == CHILD
    }
    if not marks and _may_be_from_ddp(state):
        marks = {(CHILD,): True}

    def bare(name: str) -> str:
        parts = _parts(name)
        return ".".join(part for end, part in enumerate(parts, 1) if not marks.get(parts[:end]))

    return bare


def _may_be_from_ddp(state: Mapping[str, Any]) -> bool:
    """DDP has one child and nothing else. `_metadata` also lists children that have no weights."""
    children = {part for name in _records(state) if name for part in _parts(name)[:1]}
    return children <= {CHILD} and all(_parts(key)[:-1][:1] == (CHILD,) for key in state)


def _barest_names(state: Mapping[str, Any]) -> Callable[[str], str]:
    """Also drop a "module." before every key: other libraries' wrappers, too, use that name."""
    first = _bare_names(state)
    second = _bare_names(dict.fromkeys(map(first, state)))
    return lambda name: second(first(name))


def _records(state: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return what torch keeps beside a state dict for each submodule, such as its version."""
    by_module = getattr(state, "_metadata", None)
    by_module = by_module if isinstance(by_module, Mapping) else {}
    return {name: own for name, own in by_module.items() if isinstance(own, Mapping)}


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in str(name).split(".") if part not in _WRAPPERS_OWN)


def _as_unwrapped(name: str, record: Mapping[str, Any]) -> dict[str, Any]:
    fields = {field: value for field, value in record.items() if field != IS_WRAPPED}
    return fields | {IS_WRAPPED: False} if name.rpartition(".")[2] == CHILD else fields
