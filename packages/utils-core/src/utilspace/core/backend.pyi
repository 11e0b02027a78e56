"""The export list of `backend.py`; the headings group the reference."""

# Lazy exports
from ._python.lazy import lazy_exports as lazy_exports

# The tree walk
from ._trees.walk import (
    format_path as format_path,
    leaves_with_paths as leaves_with_paths,
    map_leaves as map_leaves,
    split_branch as split_branch,
)
from ._trees.moving import move_objects as move_objects
from ._trees.pairs import ABSENT as ABSENT, pair_up as pair_up

# The adapters
from ._frameworks.lookup import adapter as adapter, array_kind as array_kind
from ._frameworks.conversion import as_numpy as as_numpy
from ._checkpoints.tree_files import read_tree as read_tree
from ._formats.npz.reading import read_npz as read_npz
from ._formats.npz.writing import write_npz as write_npz

# The group of ranks
from ._ranks.group import Group as Group
from ._runs.resume_check import check_resuming as check_resuming
from ._ranks.reduction import reduce_across_ranks as reduce_across_ranks
from ._ranks.gathering import gather_across_ranks as gather_across_ranks
from ._ranks.wire import Received as Received
from ._metrics.widening import safe_for_jax as safe_for_jax
from ._ranks.workers import worker_shield as worker_shield
