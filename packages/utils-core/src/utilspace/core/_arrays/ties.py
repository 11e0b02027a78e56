"""Telling when two arrays are one: the same elements of the same memory, as tied weights are."""

import sys
from collections import Counter
from collections.abc import Hashable, Mapping

import numpy as np

from .conversion import Array, array_kind, is_plain_tensor
from .sharding import is_dtensor, local_tensor


def tie_key(array: Array) -> Hashable | None:
    """Return what is equal for tied arrays, while they are alive; None if there can be no tie."""
    kind = array_kind(array)
    if kind == "torch":
        return _tensor_key(array)
    if kind == "jax":
        return id(array)
    if isinstance(array, np.ndarray) and array.size:
        return array.ctypes.data, array.shape, array.strides, array.dtype
    return None


def find_ties(arrays: Mapping[str, Array]) -> dict[str, str]:
    """Return, for each array that is tied to an earlier one, the key of the first."""
    storages = {key: _storage(array) for key, array in arrays.items()}
    users = Counter(storages.values())
    sharing = [key for key, storage in storages.items() if users[storage] > 1]  # few tensors do
    return repeats({key: tie_key(arrays[key]) for key in sharing})


def repeats(identities: Mapping[str, Hashable | None]) -> dict[str, str]:
    """Return, for each key whose identity an earlier one has, the first. None equals nothing."""
    found = {}
    first_keys: dict[Hashable, str] = {}
    for key, identity in identities.items():
        if identity is not None and first_keys.setdefault(identity, key) != key:
            found[key] = first_keys[identity]
    return found


def _storage(array: Array) -> Hashable:
    """Return a tensor's storage, or None for any other array and for a tensor without one."""
    if is_dtensor(array):
        array = local_tensor(array)
    try:
        storage: Hashable = array.untyped_storage()
    except (AttributeError, RuntimeError, ValueError):
        return None
    return storage


def _tensor_key(tensor: Array) -> Hashable | None:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_nested or not tensor.numel():
        return None
    local, placement = tensor, None
    if is_dtensor(tensor):
        local = local_tensor(tensor)
        placement = tensor.device_mesh, tuple(tensor.placements)
    if not is_plain_tensor(local):
        return None
    # The storage and not its address: that is 0 for every meta tensor and every empty shard.
    view = local.storage_offset(), local.stride(), local.is_conj(), local.is_neg()
    return local.untyped_storage(), view, tensor.shape, tensor.dtype, placement
