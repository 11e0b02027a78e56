"""Names for what the type system cannot describe."""

from collections.abc import Hashable
from typing import Any, TypeAlias

Tree: TypeAlias = Any
"""Any nesting of containers, or a single leaf."""

KeyPath: TypeAlias = tuple[Hashable, ...]
"""The keys that lead from the root of a tree to one of its nodes."""
