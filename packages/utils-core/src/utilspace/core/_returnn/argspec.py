"""`getargspec`, in a module of its own because `inspect` is slow to import."""

import inspect
from collections.abc import Callable


def getargspec(func: Callable[..., object]) -> inspect.FullArgSpec:
    """Return `inspect.getfullargspec(func)`; new code is better served by `inspect.signature`.

    Examples:
        >>> getargspec(lambda a, b=1: None).args
        ['a', 'b']
    """
    return inspect.getfullargspec(func)
