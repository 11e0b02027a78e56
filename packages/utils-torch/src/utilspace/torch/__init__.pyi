"""The export list. `__init__.py` loads each name on first use; the headings group the reference."""

# Checkpoints
from ._checkpoints import load_tree as load_tree
from utilspace.core import (
    DamagedFileError as DamagedFileError,
    PerRank as PerRank,
    save_tree as save_tree,
)
from ._runs import Checkpoints as Checkpoints, assert_resumes_exactly as assert_resumes_exactly

# Pre-emption and batches
from ._loaders import step_loader as step_loader
from utilspace.core import batch_indices as batch_indices, eval_batches as eval_batches
from ._preemption import Preemption as Preemption

# Trees
from utilspace.core import (
    assert_trees_close as assert_trees_close,
    to_numpy as to_numpy,
    tree_map as tree_map,
    tree_summary as tree_summary,
)

# Many ranks
from ._distributed import all_gather as all_gather, all_reduce as all_reduce
from utilspace.core import get_rank as get_rank, get_world_size as get_world_size
from utilspace.core import get_local_rank as get_local_rank

# Devices and dtypes
from ._devices import get_default_device as get_default_device, move_to_device as move_to_device
from ._cuda import (
    cuda_sync_debug_mode as cuda_sync_debug_mode,
    gc_cuda as gc_cuda,
    has_flash_attn as has_flash_attn,
)
from ._streams import (
    get_or_init_stream as get_or_init_stream,
    has_compute_capability as has_compute_capability,
)
from ._tensors import mark_dynamic as mark_dynamic, same_storage as same_storage
from ._dtypes import (
    get_element_size as get_element_size,
    info_value_of_dtype as info_value_of_dtype,
    min_value_of_dtype as min_value_of_dtype,
)

# Seeding
from ._seeding import (
    get_rng_state as get_rng_state,
    isolate_rng as isolate_rng,
    seed_all as seed_all,
    set_rng_state as set_rng_state,
)

# Logging
from utilspace.core import (
    LogFilterType as LogFilterType,
    excepthook as excepthook,
    filter_warnings as filter_warnings,
    install_excepthook as install_excepthook,
    log_extra_field as log_extra_field,
    log_once as log_once,
    logging_configured as logging_configured,
    prepare_cli_environment as prepare_cli_environment,
    set_env_variables as set_env_variables,
    setup_logging as setup_logging,
    warn_once as warn_once,
)

# The machine
from utilspace.core import (
    env_bool as env_bool,
    get_default_thread_count as get_default_thread_count,
    set_env_var as set_env_var,
)

# Everyday helpers: Arrays
from utilspace.core import ensure_multiple_of as ensure_multiple_of

# Everyday helpers: Mappings and sequences
from utilspace.core import flatten_dict as flatten_dict, roundrobin as roundrobin

# Everyday helpers: Numbers and times as text
from utilspace.core import (
    format_float as format_float,
    format_int as format_int,
    format_timedelta as format_timedelta,
)

# Everyday helpers: Threads and processes
from utilspace.core import threaded_generator as threaded_generator

# Everyday helpers: Terminal, progress and clocks
from utilspace.core import wait_for as wait_for

# Inherited names: Tensors
from ._tensors import apply_to_tensors as apply_to_tensors

# Inherited names: Logging
from utilspace.core import (
    LOG_FILTER_TYPE_ENV_VAR as LOG_FILTER_TYPE_ENV_VAR,
    log_or_print as log_or_print,
    rank_matches_filter as rank_matches_filter,
)

# Inherited names: Mappings and sequences
from utilspace.core import capped_powers_of_2 as capped_powers_of_2

# Inherited names: Strings and parsing
from utilspace.core import generate_uuid as generate_uuid
