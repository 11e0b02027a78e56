"""The export list of `backend.py`; the headings group the reference."""

# Lazy exports
from ._python.lazy import lazy_exports as lazy_exports

# The tree walk
from ._trees.walk import (
    Branch as Branch,
    format_path as format_path,
    leaves_with_paths as leaves_with_paths,
    map_leaves as map_leaves,
    split_branch as split_branch,
)
from ._trees.moving import move_objects as move_objects
from ._trees.pairs import ABSENT as ABSENT, pair_up as pair_up

# Arrays of any backend
from ._arrays.conversion import array_kind as array_kind, as_numpy as as_numpy
from ._arrays.sharding import local_tensor as local_tensor

# Files of arrays
from ._arrays.extra_dtypes import StoredArray as StoredArray
from ._checkpoints.tree_files import read_tree as read_tree
from ._formats.npz.reading import read_npz as read_npz
from ._formats.npz.writing import write_npz as write_npz
from ._checkpoints.converters import Converter as Converter
from ._arrays.specs import ArraySpec as ArraySpec
from ._arrays.tensors import to_tensor as to_tensor

# Ranks
from ._ranks.lookup import get_rank as get_rank, get_world_size as get_world_size
from ._ranks.reduction import reduce_across_ranks as reduce_across_ranks
from ._ranks.preemption import requested_on_any_rank as requested_on_any_rank
from ._ranks.workers import worker_shield as worker_shield

# Run folders
from ._checkpoints.runs.backend import RunBackend as RunBackend, Shard as Shard
