"""Tensors that wrap other tensors, as torchao's do. They are stored as those.

The class is never stored: a tensor is made again from one of its kind that the program has.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from ..protocol import Composite
from ..restorer import MisfitError, State, Unread
from .dtensors import describe_sharding, is_dtensor, local_tensor, with_local
from .tensors import dtype_name, is_wrapper, spec_of

_SETTINGS_DEPTH = 6


def plain_local(tensor: Tensor) -> Tensor:
    """Return this rank's part of a tensor, without any wrapper that only passes its values on."""
    local = local_tensor(tensor)
    while is_wrapper(local) and _can_flatten(local):
        parts, context = _flatten(local)
        inner = next(iter(parts.values()), None)
        is_alike = inner is not None and (inner.shape, inner.dtype) == (local.shape, local.dtype)
        if (
            inner is None
            or len(parts) > 1
            or not is_alike
            or float in map(type, _settings(context))
        ):
            break
        local = inner
    return local


def rewrapped(values: Tensor, like: Tensor) -> Tensor:
    """Undo `plain_local` for a local tensor, with the wrappers of `like`."""
    if plain_local(like) is like or not is_wrapper(like):
        return values
    [(name, inner)] = _flatten(like)[0].items()
    return _unflatten(like, {name: rewrapped(values, inner)})


def split(tensor: Tensor) -> Composite | None:
    """Return the parts of a wrapper, and what else must be the same in the one that takes them."""
    local = plain_local(tensor)
    if not (is_wrapper(local) and _can_flatten(local)):
        return None
    local = local_tensor(tensor)
    settings: list[object] = [describe_sharding(tensor)] if is_dtensor(tensor) else []
    settings += [x for _, inner in _wrappers(local) for x in _settings(_flatten(inner)[1])]
    return Composite(
        layout="subclass",
        shape=tuple(tensor.shape),
        dtype=dtype_name(tensor.dtype),
        settings=settings,
        parts=dict(_plain_parts(local)),
    )


def first_part(tensor: Tensor) -> Tensor:
    """Return a plain tensor that a wrapper holds, by which its ties can be told."""
    return (
        next((part for _, part in _plain_parts(tensor)), tensor) if _can_flatten(tensor) else tensor
    )


def check_fits(stored: Composite, like: Tensor) -> None:
    """Raise `MisfitError` unless stored parts are those of a tensor like this one."""
    fresh = split(like)
    if fresh is None and (not _can_flatten(local_tensor(like)) or is_dtensor(local_tensor(like))):
        raise MisfitError("is made of parts in the file, but is an ordinary tensor in `like`")
    own = dict(_plain_parts(local_tensor(like)))
    if fresh is not None and stored.get("settings") != fresh["settings"]:
        saved, wanted = stored.get("settings"), fresh["settings"]
        raise MisfitError(f"has the settings {saved} in the file, but {wanted} in `like`")
    for name, part in own.items():
        found = stored.get("parts", {}).get(name)
        if not isinstance(found, Unread) or found.spec != spec_of(part.shape, part.dtype):
            expected = f"{dtype_name(part.dtype)} of shape {tuple(part.shape)}"
            raise MisfitError(f"has no {expected} as its part {name} in the file, as `like` has")
    for name in stored["parts"].keys() - own.keys():  # one that is made later, such as a scale
        if getattr(local_tensor(like), name, ...) is not None:
            raise MisfitError(f"has the part {name} in the file, which its class in `like` lacks")


def join(stored: Composite, like: Tensor) -> Tensor:
    """Return a new tensor of the kind of `like`, and on its device."""
    local = local_tensor(like)
    device = "cpu" if local.is_meta else local.device
    new = _rebuilt(local, {name: part.to(device) for name, part in stored["parts"].items()})
    return with_local(new, like) if is_dtensor(like) else new


def refill(target: Tensor, stored: Composite) -> None:
    """Copy stored parts into those of an existing tensor."""
    local = local_tensor(target)
    own = dict(_plain_parts(local))
    with torch.no_grad():
        for name, values in stored["parts"].items():
            if name in own:
                own[name].copy_(values)
            else:
                setattr(local, name, values.to(local.device))


def _rebuilt(like: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
    inner = {name: part for name, part in parts.items() if "." not in name}
    for name, own in _flatten(like)[0].items():
        if name not in inner:
            below = {
                key.partition(".")[2]: x for key, x in parts.items() if key.startswith(name + ".")
            }
            inner[name] = _rebuilt(own, below)
    return _unflatten(like, inner)


def _can_flatten(tensor: Tensor) -> bool:
    return hasattr(tensor, "__tensor_flatten__") and not tensor.is_nested


def _flatten(tensor: Any) -> tuple[dict[str, Tensor], object]:
    names, context = tensor.__tensor_flatten__()
    return {name: getattr(tensor, name) for name in names}, context


def _unflatten(like: Any, parts: dict[str, Tensor]) -> Tensor:
    new: Tensor = type(like).__tensor_unflatten__(
        parts, _flatten(like)[1], like.shape, like.stride()
    )
    return new


def _wrappers(tensor: Tensor, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    yield prefix, tensor
    for name, inner in _flatten(tensor)[0].items():
        if _can_flatten(inner) and not is_dtensor(inner):
            yield from _wrappers(inner, f"{prefix}{name}.")


def _plain_parts(tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
    for prefix, wrapper in _wrappers(tensor):
        for name, inner in _flatten(wrapper)[0].items():
            if is_dtensor(inner) or not _can_flatten(inner):
                yield prefix + name, inner


def _settings(context: State, depth: int = 0) -> Iterator[object]:
    """Yield the plain values in what a wrapper has beside its tensors, such as a block size."""
    if isinstance(context, Enum):
        yield context.name
    elif isinstance(context, bool | int | float | str):
        yield context
    elif isinstance(context, torch.dtype):
        yield dtype_name(context)
    elif depth < _SETTINGS_DEPTH:
        if dataclasses.is_dataclass(context) and not isinstance(context, type):
            context = [getattr(context, field.name) for field in dataclasses.fields(context)]
        if isinstance(context, Mapping | list | tuple):
            for item in context.values() if isinstance(context, Mapping) else context:
                yield from _settings(item, depth + 1)
