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
from ._devices import (
    disable_gpu as disable_gpu,
    get_default_device as get_default_device,
    move_to_device as move_to_device,
)
from ._dtypes import (
    get_element_size as get_element_size,
    info_value_of_dtype as info_value_of_dtype,
    min_value_of_dtype as min_value_of_dtype,
)

# Seeding
from ._seeding import seed_all as seed_all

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
)

# Everyday helpers: Terminal, progress and clocks
from utilspace.core import StopWatch as StopWatch

# Everyday helpers: Arrays
from utilspace.core import pp as pp

# Inherited names: JAX options and npz files
from ._npz import load_dict_from_npz as load_dict_from_npz, save_dict_to_npz as save_dict_to_npz
from ._printing import set_jax_options as set_jax_options

# Inherited names: Strings and parsing
from utilspace.core import FunctionCall as FunctionCall, parse_function_call as parse_function_call

# Inherited names: Arrays
from utilspace.core import pp_numpy as pp_numpy
