"""Debugging switches that are set in the environment."""

import os
from collections.abc import Sequence


def env_bool(name: str | Sequence[str], default: bool = False) -> bool:
    """Read a switch from the environment: 1, true, yes or on; 0, false, no or off; in any case.

    Any other value counts as unset. To refuse it instead, use `to_bool`.

    Args:
        name: A variable, or several, of which the first that is set decides.
        default: The result if none is set.

    Examples:
        >>> with override_env_var("TRAIN_DEBUG", "Yes"):
        ...     env_bool(["TRAIN_DEBUG_DATA", "TRAIN_DEBUG"])
        True
    """
    names = [name] if isinstance(name, str) else name
    for variable in names:
        word = os.environ.get(variable, "").strip().lower()
        if word in ("1", "true", "yes", "on"):
            return True
        if word in ("0", "false", "no", "off"):
            return False
    return default


def rank_matches_filter(rank_filter: str, rank: int) -> bool:
    """Tell whether a setting such as "0,3" names this rank. "all" and "*" name every rank.

    There are no ranges: an entry that is no plain number names no rank.

    Examples:
        >>> [rank_matches_filter("0, 3", rank) for rank in range(4)]
        [True, False, False, True]
    """
    if rank_filter.strip().lower() in ("all", "*"):
        return True
    return str(rank) in [entry.strip() for entry in rank_filter.split(",")]
