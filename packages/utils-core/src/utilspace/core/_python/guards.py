"""Calls that may fail, and calls that may come back to themselves."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")
_Exceptions = type[BaseException] | tuple[type[BaseException], ...]


@overload
def try_run(
    func: Callable[..., T],
    args: Iterable[object] = (),
    *,
    kwargs: Mapping[str, object] | None = None,
    catch_exc: _Exceptions = Exception,
    default: None = None,
) -> T | None: ...
@overload
def try_run(
    func: Callable[..., T],
    args: Iterable[object] = (),
    *,
    kwargs: Mapping[str, object] | None = None,
    catch_exc: _Exceptions = Exception,
    default: U,
) -> T | U: ...
def try_run(
    func: Callable[..., T],
    args: Iterable[object] = (),
    *,
    kwargs: Mapping[str, object] | None = None,
    catch_exc: _Exceptions = Exception,
    default: U | None = None,
) -> T | U | None:
    """Return `func(*args, **kwargs)`, or silently `default` if it raises `catch_exc`.

    Examples:
        >>> try_run(int, ["ff"], kwargs={"base": 16}), try_run(int, ["ff"], default=-1)
        (255, -1)
    """
    try:
        return func(*args, **(kwargs or {}))
    except catch_exc:
        return default


def try_and_ignore_exception(f: Callable[[], T]) -> T | None:
    """Return `f()`, or report its exception and return None.

    A note goes to standard output and the traceback to standard error. `KeyboardInterrupt`
    and `SystemExit` pass through.

    Examples:
        >>> try_and_ignore_exception(lambda: 6 * 7)
        42
    """
    try:
        return f()
    except Exception as error:
        import traceback

        print(f"Ignoring {error!r} from {f!r}")
        traceback.print_exc()
        return None


class InfiniteRecursionDetected(Exception):
    """Raised when `guard_infinite_recursion` is entered again with the same objects."""

    __module__ = "utilspace.core"


class _Guarded(threading.local):
    def __init__(self) -> None:
        self.calls: set[tuple[int, ...]] = set()


_guarded = _Guarded()


@contextlib.contextmanager
def guard_infinite_recursion(*args: object) -> Iterator[None]:
    """Guard a block against being entered again, by the same thread, with the same objects.

    Objects are told apart by identity and none of their methods is called, so `__hash__`,
    `__eq__` and `__repr__` can guard themselves.

    Args:
        *args: What identifies the call, usually the function and its arguments.

    Raises:
        InfiniteRecursionDetected: On entering again.
        ValueError: If there are no arguments.

    Examples:
        >>> def depth(items):
        ...     with guard_infinite_recursion(depth, items):
        ...         return 1 + max(map(depth, items), default=0)
        >>> loop = []
        >>> loop.append(loop)
        >>> try_run(depth, [loop], catch_exc=InfiniteRecursionDetected, default="endless")
        'endless'
    """
    if not args:
        raise ValueError("guard_infinite_recursion needs at least one object to identify the call")
    call, active = tuple(map(id, args)), _guarded.calls
    if call in active:
        kinds = ", ".join(type(arg).__name__ for arg in args)
        raise InfiniteRecursionDetected(f"entered again with the same objects, of types {kinds}")
    active.add(call)
    try:
        yield
    finally:
        active.discard(call)
