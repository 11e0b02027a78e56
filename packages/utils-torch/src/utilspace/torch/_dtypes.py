"""Sizes and limits of dtypes."""

import torch


def get_element_size(dtype: torch.dtype) -> int:
    """Return how many bytes one element of a dtype takes.

    Raises:
        TypeError: If `dtype` is not a torch dtype.

    Examples:
        >>> import torch
        >>> get_element_size(torch.bfloat16), get_element_size(torch.bool)
        (2, 1)
    """
    return _checked(dtype).itemsize


def info_value_of_dtype(dtype: torch.dtype) -> torch.finfo | torch.iinfo:
    """Return the `finfo` of a float or complex dtype, or the `iinfo` of an integer one.

    Raises:
        TypeError: For `torch.bool`, which has neither, and for what is not a torch dtype.

    Examples:
        >>> import torch
        >>> info_value_of_dtype(torch.int8).max, info_value_of_dtype(torch.float16).eps
        (127, 0.0009765625)
    """
    if _checked(dtype) == torch.bool:
        raise TypeError("expected a float, complex or integer dtype, found torch.bool")
    return torch.finfo(dtype) if dtype.is_floating_point or dtype.is_complex else torch.iinfo(dtype)


def min_value_of_dtype(dtype: torch.dtype) -> int | float:
    """Return the lowest finite value of a dtype; of a complex one, that of its real part.

    Raises:
        TypeError: For `torch.bool`, and for what is not a torch dtype.

    Examples:
        >>> import torch
        >>> min_value_of_dtype(torch.float16), min_value_of_dtype(torch.int8)
        (-65504.0, -128)
    """
    return info_value_of_dtype(dtype).min


def _checked(dtype: object) -> torch.dtype:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"expected a dtype such as torch.float32, found {dtype!r}")
    return dtype
