"""The number by which an experiment opts into stricter behaviour."""

import operator
import warnings
from collections.abc import Callable, Iterable
from typing import ClassVar

from .._python.sentinels import NotSpecified
from . import bridge

_State = tuple[int | None, int]

_warned: set[str] = set()


class BehaviorVersion:
    """The process-wide behaviour version, which keeps old experiments reproducible.

    Code that has become stricter calls `require` with the version that brought the change. An
    experiment at that version or later gets an error; an older one only a warning. Inside RETURNN,
    warnings go to its log.

    Attributes:
        handle_new_min_version_callbacks: Functions that are called after each change.
        reset_callbacks: Functions that are called before those when the state is reset.

    Examples:
        >>> BehaviorVersion.set(12)
        >>> BehaviorVersion.get()
        12
        >>> BehaviorVersion._reset()
    """

    __module__ = "utilspace.core"

    class RequirementNotSatisfied(Exception):
        """The experiment does something that its behaviour version no longer allows."""

        __module__ = "utilspace.core"

    reset_callbacks: ClassVar[list[Callable[[], None]]] = []
    handle_new_min_version_callbacks: ClassVar[list[Callable[[], None]]] = []

    _latest_behavior_version: ClassVar[int] = 38
    _behavior_version: ClassVar[int | None] = None
    _min_behavior_version: ClassVar[int] = 0

    @classmethod
    def set(cls, version: int | None) -> None:
        """Fix the version. Setting the current value again does nothing.

        A version above 38, the latest known, is taken with a warning.

        Raises:
            RuntimeError: Another version is set already.
            ValueError: The version is below the minimum.
        """
        if version == cls._behavior_version:
            return
        if version is None or cls.is_set():
            raise RuntimeError(f"behavior_version is already {cls.get()}, cannot become {version}")
        version = operator.index(version)
        if version < cls._min_behavior_version:
            raise ValueError(
                f"behavior_version must be at least {cls._min_behavior_version}, not {version}"
            )
        if version > cls._latest_behavior_version:
            text = (
                f"behavior_version {version} is above the latest known one, "
                f"{cls._latest_behavior_version}"
            )
            log = bridge.log()
            if log:
                log.print_warning(text)
            else:
                warnings.warn(text, stacklevel=2)
        cls._behavior_version = version
        _call(cls.handle_new_min_version_callbacks)

    @classmethod
    def get(cls) -> int:
        """Return the version that was set, else the minimum, which starts at 0.

        Inside a RETURNN that still uses its own class, its version counts as a minimum too.
        """
        if cls._behavior_version is not None:
            return cls._behavior_version
        return max(cls._min_behavior_version, bridge.behavior_version() or 0)

    @classmethod
    def get_if_set(cls) -> int | None:
        """Return the version that was set, or None."""
        return cls._behavior_version

    @classmethod
    def is_set(cls) -> bool:
        """Tell whether a version was set. A minimum does not count."""
        return cls._behavior_version is not None

    @classmethod
    def set_min_behavior_version(cls, min_behavior_version: int) -> None:
        """Declare that a feature in use needs at least this version. The minimum never falls.

        Raises:
            RuntimeError: A lower version is set already.
            ValueError: The version is above the latest known.
        """
        minimum = operator.index(min_behavior_version)
        if minimum <= cls._min_behavior_version:
            return
        if minimum > cls._latest_behavior_version:
            raise ValueError(
                f"the latest known behavior_version is {cls._latest_behavior_version}, "
                f"so the minimum cannot be {minimum}"
            )
        if cls.is_set() and minimum > cls.get():
            raise RuntimeError(f"behavior_version is set to {cls.get()}, but {minimum} is needed")
        cls._min_behavior_version = minimum
        _call(cls.handle_new_min_version_callbacks)

    @classmethod
    def require(cls, condition: object, message: str, version: int) -> None:
        """Insist on a condition from `version` on; before it, warn once for each message.

        Outside RETURNN, the warning is a `DeprecationWarning`, which Python hides outside
        `__main__` unless run with `-W default`. Inside RETURNN it goes to the log; in one that has
        not switched to utilspace, only once that has a global config or an open log.

        Raises:
            RequirementNotSatisfied: The condition is false and `get()` is at least `version`.
        """
        if condition:
            return
        text = f"{message} (required since behavior_version >= {version})"
        if cls.get() >= version:
            raise cls.RequirementNotSatisfied(text)
        log = bridge.log()
        if log:
            log.print_deprecation_warning(message, behavior_version=version)
        elif message not in _warned:
            warnings.warn(text, DeprecationWarning, stacklevel=2)
            _warned.add(message)

    @classmethod
    def _get_state(cls) -> _State:
        """Return a picklable value for `_reset`, to hand to a subprocess or to restore later."""
        return cls._behavior_version, cls._min_behavior_version

    @classmethod
    def _reset(cls, state: _State | None = None) -> None:
        """Go back to a state from `_get_state`, or to the initial one."""
        cls._behavior_version, cls._min_behavior_version = state or (None, 0)
        _warned.clear()
        _call(cls.reset_callbacks)
        _call(cls.handle_new_min_version_callbacks)


def validate_broadcast_all_sources(
    allow_broadcast_all_sources: bool | type[NotSpecified], inputs: Iterable[object], common: object
) -> None:
    """Check that an operation may broadcast all of its inputs, which is usually a mistake.

    Call it when no input has the shape of the result, as in `[B,T] + [B,D]`.

    Args:
        allow_broadcast_all_sources: The user's choice. `NotSpecified` is an error from behaviour
            version 4 on, and a warning before.
        inputs: The inputs or their shapes, for the message.
        common: The result or its shape, for the message.

    Raises:
        ValueError: The choice is false.
        BehaviorVersion.RequirementNotSatisfied: There is no choice, at version 4 or later.

    Examples:
        >>> validate_broadcast_all_sources(False, ["[B,T]", "[B,D]"], "[B,T,D]")
        Traceback (most recent call last):
        ValueError: every input ([B,T], [B,D]) would be broadcast to [B,T,D]; ...
    """
    undecided = allow_broadcast_all_sources is NotSpecified
    if allow_broadcast_all_sources and not undecided:
        return
    message = (
        f"every input ({', '.join(map(str, inputs))}) would be broadcast to {common!s}; "
        "if that is meant, pass allow_broadcast_all_sources=True"
    )
    if not undecided:
        raise ValueError(message)
    BehaviorVersion.require(False, message, version=4)


def _call(callbacks: Iterable[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()
