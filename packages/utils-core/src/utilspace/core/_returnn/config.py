"""The global config, and reading a key from a mapping or from a RETURNN `Config`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from . import bridge

# A mapping, RETURNN's `Config` (which cannot be imported here), or None.
Config: TypeAlias = Any

_global_config: Config = None


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else list(value)


# How a mapping's entry is converted to what the `Config` method of this name would return.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "typed_value": lambda value: value,
    "value": str,
    "bool": bool,
    "is_true": bool,
    "float": float,
    "list": _as_list,
}


def read_config(
    config: Config,
    method: Literal["typed_value", "value", "bool", "is_true", "float", "list"],
    key: str,
    default: Any = None,
) -> Any:
    """Return `config.<method>(key, default)`, or its equivalent for a mapping.

    A config of None is empty, and an entry of None counts as absent.

    Raises:
        TypeError: If `config` is no mapping and lacks the method.
        ValueError: If a mapping's entry cannot be converted.
    """
    if config is None:
        return default
    if not isinstance(config, Mapping):
        if not hasattr(config, method):
            raise TypeError(
                f"expected a config that is a mapping or has a method {method}(), "
                f"found {type(config).__name__}"
            )
        return getattr(config, method)(key, default)
    value = config.get(key)
    if value is None:
        return default
    try:
        return _CONVERSIONS[method](value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"config key {key!r}: expected a {method}, found {value!r}") from error


def set_global_config(config: Config) -> None:
    """Set the config that `BackendEngine`, the GPU functions and the other global queries read.

    Args:
        config: A mapping, or an object with the reading methods of RETURNN's `Config`. It is
            kept by reference, so later changes to it are seen. None clears the global config.

    Examples:
        >>> set_global_config({"onnx_export": True})
        >>> is_onnx_export_global()
        True
        >>> set_global_config(None)
    """
    global _global_config
    _global_config = config


def get_global_config() -> Config:
    """Return the config given to `set_global_config`, else that of a running RETURNN, else None.

    Examples:
        >>> get_global_config() is None
        True
    """
    return bridge.config() if _global_config is None else _global_config


def get_global_inf_value() -> float:
    """Return the global config's `inf_value`, by default infinity.

    Models that mask with a large finite number in place of infinity read it from here.

    Raises:
        ValueError: If `inf_value` is neither a number nor a string such as "1e30".

    Examples:
        >>> get_global_inf_value()
        inf
    """
    return float(read_config(get_global_config(), "float", "inf_value", float("inf")))


def is_onnx_export_global() -> bool:
    """Return whether the global config sets `onnx_export`.

    Examples:
        >>> is_onnx_export_global()
        False
    """
    return bool(read_config(get_global_config(), "bool", "onnx_export", False))
