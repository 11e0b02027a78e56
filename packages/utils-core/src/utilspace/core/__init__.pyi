"""The export list. `__init__.py` loads each name on first use; the headings group the reference."""

# Checkpoints
from ._checkpoints.tree_files import load_tree as load_tree, save_tree as save_tree
from ._formats.errors import DamagedFileError as DamagedFileError
from ._runs.checkpoints import Checkpoints as Checkpoints
from ._checkpoints.per_rank import PerRank as PerRank
from ._runs.resume_check import assert_resumes_exactly as assert_resumes_exactly

# Pre-emption and batches
from ._system.schedulers import slurm_time_left_sec as slurm_time_left_sec
from ._ranks.preemption import Preemption as Preemption
from ._ranks.batches import batch_indices as batch_indices, eval_batches as eval_batches

# Trees
from ._trees.conversion import to_numpy as to_numpy
from ._trees.summaries import (
    LeafSummary as LeafSummary,
    TreeSummary as TreeSummary,
    tree_summary as tree_summary,
)
from ._trees.comparisons import assert_trees_close as assert_trees_close
from ._trees.pairs import tree_map as tree_map

# Many ranks
from ._ranks.lookup import (
    get_local_rank as get_local_rank,
    get_rank as get_rank,
    get_world_size as get_world_size,
)

# Metrics
from ._metrics.numbers_dict import NumbersDict as NumbersDict
from ._metrics.stats import Stats as Stats

# Text metrics
from ._metrics.text.bleu.scores import (
    BleuStats as BleuStats,
    corpus_bleu as corpus_bleu,
    sentence_bleu as sentence_bleu,
)
from ._metrics.text.significance import (
    BootstrapResult as BootstrapResult,
    paired_bootstrap as paired_bootstrap,
)
from ._metrics.text.bleu.formula import BleuScore as BleuScore
from ._metrics.text.chrf import (
    ChrfScore as ChrfScore,
    ChrfStats as ChrfStats,
    corpus_chrf as corpus_chrf,
    sentence_chrf as sentence_chrf,
)
from ._metrics.text.wer import WerScore as WerScore, WerStats as WerStats, corpus_wer as corpus_wer
from ._metrics.text.bootstrap import BootstrapScore as BootstrapScore

# Files, locks and downloads
from ._files.atomic import atomic_write as atomic_write
from ._locks.lock_file import LockFile as LockFile
from ._downloads.cache import get_file as get_file
from ._formats.json_comments import (
    json_remove_comments as json_remove_comments,
    load_json as load_json,
)

# Logging
from ._ranks.logs import (
    LogFilterType as LogFilterType,
    log_extra_field as log_extra_field,
    log_once as log_once,
    logging_configured as logging_configured,
    setup_logging as setup_logging,
)
from ._ranks.scripts import (
    excepthook as excepthook,
    filter_warnings as filter_warnings,
    install_excepthook as install_excepthook,
    prepare_cli_environment as prepare_cli_environment,
    set_env_variables as set_env_variables,
)
from ._ranks.messages import warn_once as warn_once

# The machine
from ._returnn.versions import describe_torch_version as describe_torch_version
from ._system.git import (
    git_commit_date as git_commit_date,
    git_commit_rev as git_commit_rev,
    git_describe_head_version as git_describe_head_version,
    git_is_dirty as git_is_dirty,
)
from ._system.environment import override_env_var as override_env_var, set_env_var as set_env_var
from ._system.switches import env_bool as env_bool
from ._system.resources import (
    available_physical_memory_in_bytes as available_physical_memory_in_bytes,
    get_default_thread_count as get_default_thread_count,
    get_number_available_cpus as get_number_available_cpus,
)
from ._returnn.devices import get_gpu_names as get_gpu_names, have_gpu as have_gpu
from ._system.host import get_cpu_model_name as get_cpu_model_name

# Everyday helpers: Copying and pickle streams
from ._python.pickling.copying import deepcopy as deepcopy
from ._python.pickling.streams import (
    deserialize_object as deserialize_object,
    read_pickled_object as read_pickled_object,
    serialize_object as serialize_object,
    write_pickled_object as write_pickled_object,
)

# Everyday helpers: Arrays
from ._arrays.softmax import softmax as softmax
from ._arrays.indexing import slice_pad_zeros as slice_pad_zeros, uniq as uniq
from ._arrays.initializers import random_orthogonal as random_orthogonal
from ._frameworks.printing import pp as pp
from ._arrays.rounding import ensure_multiple_of as ensure_multiple_of

# Everyday helpers: Numbers and times as text
from ._text.units import (
    format_float as format_float,
    format_int as format_int,
    format_timedelta as format_timedelta,
    hms as hms,
    hms_fraction as hms_fraction,
    human_bytes_size as human_bytes_size,
    human_size as human_size,
)

# Everyday helpers: Reprs and diffs
from ._text.reprs import better_repr as better_repr, pretty_print as pretty_print
from ._text.diffs import obj_diff_list as obj_diff_list, obj_diff_str as obj_diff_str

# Everyday helpers: Strings and parsing
from ._text.strings import camel_case_to_snake_case as camel_case_to_snake_case, to_bool as to_bool
from ._text.orthography import (
    parse_orthography as parse_orthography,
    parse_orthography_into_symbols as parse_orthography_into_symbols,
)

# Everyday helpers: Mappings and sequences
from ._containers.mappings import flatten_dict as flatten_dict
from ._containers.hashables import (
    DictRefKeys as DictRefKeys,
    FrozenDict as FrozenDict,
    RefIdEq as RefIdEq,
    make_hashable as make_hashable,
)
from ._containers.sequences import find_ranges as find_ranges, roundrobin as roundrobin
from ._containers.options import CollectionReadCheckCovered as CollectionReadCheckCovered

# Everyday helpers: Terminal, progress and clocks
from ._system.terminal import confirm as confirm
from ._system.clocks import StopWatch as StopWatch, wait_for as wait_for

# Everyday helpers: Threads and processes
from ._system.prefetch import threaded_generator as threaded_generator

# Everyday helpers: Sentinels and introspection
from ._python.frames import traceback_clear_frames as traceback_clear_frames
from ._python.loading import generic_import_module as generic_import_module

# Inherited names: Text metrics
from ._metrics.text.bleu.token_score import compute_bleu as compute_bleu

# Inherited names: Files, locks and downloads
from ._downloads.cache import show_progress as show_progress
from ._formats.vectors import load_txt_vector as load_txt_vector
from ._formats.hdf5 import (
    hdf5_dimension as hdf5_dimension,
    hdf5_group as hdf5_group,
    hdf5_shape as hdf5_shape,
    hdf5_strings as hdf5_strings,
)

# Inherited names: Copying and pickle streams
from ._python.pickling.streams import read_bytes_to_new_buffer as read_bytes_to_new_buffer

# Inherited names: Arrays
from ._arrays.indexing import (
    class_idx_seq_to_1_of_k as class_idx_seq_to_1_of_k,
    inplace_increment as inplace_increment,
)
from ._arrays.products import prod as prod
from ._frameworks.printing import pp_numpy as pp_numpy

# Inherited names: Reprs and diffs
from ._text.reprs import (
    set_pretty_print_as_bytes as set_pretty_print_as_bytes,
    set_pretty_print_default_limit as set_pretty_print_default_limit,
    simple_obj_repr as simple_obj_repr,
)

# Inherited names: Strings and parsing
from ._text.strings import (
    as_str as as_str,
    escape_c_str as escape_c_str,
    generate_uuid as generate_uuid,
    str_is_number as str_is_number,
    unicode_to_str as unicode_to_str,
)
from ._text.function_calls import (
    FunctionCall as FunctionCall,
    parse_function_call as parse_function_call,
)

# Inherited names: Mappings and sequences
from ._containers.mappings import (
    DictAsObj as DictAsObj,
    ObjAsDict as ObjAsDict,
    deep_update_dict_values as deep_update_dict_values,
    dict_joined as dict_joined,
    dict_zip as dict_zip,
    sorted_values_from_dict as sorted_values_from_dict,
)
from ._containers.sequences import (
    binary_search_any as binary_search_any,
    capped_powers_of_2 as capped_powers_of_2,
    ensure_list_of_type as ensure_list_of_type,
    is_namedtuple as is_namedtuple,
    make_seq_of_type as make_seq_of_type,
    uniq_generic as uniq_generic,
)

# Inherited names: Options and the global config
from ._returnn.config import (
    get_global_config as get_global_config,
    get_global_inf_value as get_global_inf_value,
    is_onnx_export_global as is_onnx_export_global,
    set_global_config as set_global_config,
)

# Inherited names: Logging
from ._system.switches import rank_matches_filter as rank_matches_filter
from ._ranks.messages import (
    LOG_FILTER_TYPE_ENV_VAR as LOG_FILTER_TYPE_ENV_VAR,
    log_or_print as log_or_print,
)

# Inherited names: The state of an experiment
from ._returnn.engine import BackendEngine as BackendEngine
from ._returnn.behavior_version import (
    BehaviorVersion as BehaviorVersion,
    validate_broadcast_all_sources as validate_broadcast_all_sources,
)
from ._returnn.checkpoint_names import (
    get_checkpoint_filepattern as get_checkpoint_filepattern,
    get_model_filename_postfix as get_model_filename_postfix,
    model_epoch_from_filename as model_epoch_from_filename,
)
from ._returnn.versions import (
    ReportImportedDevModules as ReportImportedDevModules,
    describe_returnn_version as describe_returnn_version,
    describe_tensorflow_version as describe_tensorflow_version,
    get_tensorflow_version_tuple as get_tensorflow_version_tuple,
)
from ._returnn.reports import (
    get_utc_start_time_filename_part as get_utc_start_time_filename_part,
    log_runtime_info_to_dir as log_runtime_info_to_dir,
    should_write_to_disk as should_write_to_disk,
)

# Inherited names: Terminal, progress and clocks
from ._system.terminal import is_tty as is_tty, terminal_size as terminal_size
from ._system.progress import (
    progress_bar as progress_bar,
    progress_bar_with_time as progress_bar_with_time,
)

# Inherited names: Commands, git and pip
from ._system.commands import (
    sys_cmd_out_lines as sys_cmd_out_lines,
    sys_exec_out as sys_exec_out,
    sys_exec_ret_code as sys_exec_ret_code,
    which as which,
)
from ._system.pip import (
    pip_check_is_installed as pip_check_is_installed,
    pip_install as pip_install,
    which_pip as which_pip,
)

# Inherited names: Environment variables and directories
from ._system.environment import (
    cleanup_env_var_path as cleanup_env_var_path,
    eval_shell_env as eval_shell_env,
    eval_shell_str as eval_shell_str,
    expand_env_vars as expand_env_vars,
)
from ._system.directories import (
    get_cache_dir as get_cache_dir,
    get_login_username as get_login_username,
    get_temp_dir as get_temp_dir,
    maybe_make_dirs as maybe_make_dirs,
    touch_file as touch_file,
)

# Inherited names: The machine and the cluster
from ._system.resources import (
    default_cache_size_in_gbytes as default_cache_size_in_gbytes,
    guess_requested_max_num_threads as guess_requested_max_num_threads,
)
from ._returnn.devices import get_num_gpu_devices as get_num_gpu_devices
from ._system.host import (
    get_hostname as get_hostname,
    get_lsb_release as get_lsb_release,
    get_ubuntu_major_version as get_ubuntu_major_version,
    is_64bit_platform as is_64bit_platform,
)
from ._system.schedulers import (
    is_running_on_cluster as is_running_on_cluster,
    read_sge_num_procs as read_sge_num_procs,
)

# Inherited names: Threads and processes
from ._system.threads import (
    AsyncThreadRun as AsyncThreadRun,
    interrupt_main as interrupt_main,
    is_quitting as is_quitting,
    start_daemon_thread as start_daemon_thread,
    wrap_async_func as wrap_async_func,
)
from ._system.processes import (
    close_all_fds_except as close_all_fds_except,
    is_valid_fd as is_valid_fd,
    restart_returnn as restart_returnn,
)

# Inherited names: Shared libraries
from ._system.library_paths import (
    find_lib as find_lib,
    get_ld_paths as get_ld_paths,
    make_dll_name as make_dll_name,
    parse_ld_conf_file as parse_ld_conf_file,
)
from ._system.loaded_libraries import (
    collect_proc_maps_exec_files as collect_proc_maps_exec_files,
    dummy_numpy_gemm_call as dummy_numpy_gemm_call,
    find_libcudart_from_runtime as find_libcudart_from_runtime,
    find_sgemm_libs_from_runtime as find_sgemm_libs_from_runtime,
    find_sym_in_exec as find_sym_in_exec,
)

# Inherited names: Sentinels and introspection
from ._python.sentinels import (
    Entity as Entity,
    NotSpecified as NotSpecified,
    OptionalNotImplementedError as OptionalNotImplementedError,
)
from ._python.introspection import (
    attr_chain as attr_chain,
    collect_class_init_kwargs as collect_class_init_kwargs,
    collect_mandatory_class_init_kwargs as collect_mandatory_class_init_kwargs,
    get_fwd_compat_kwargs as get_fwd_compat_kwargs,
    help_on_type_error_wrong_args as help_on_type_error_wrong_args,
    next_type_attrib_in_mro_chain as next_type_attrib_in_mro_chain,
    type_attrib_mro_chain as type_attrib_mro_chain,
)
from ._python.frames import (
    try_get_caller_name as try_get_caller_name,
    try_get_stack_frame as try_get_stack_frame,
)
from ._python.guards import (
    InfiniteRecursionDetected as InfiniteRecursionDetected,
    guard_infinite_recursion as guard_infinite_recursion,
    try_and_ignore_exception as try_and_ignore_exception,
    try_run as try_run,
)
from ._returnn.argspec import getargspec as getargspec
from ._returnn.config_files import custom_exec as custom_exec

# Inherited names: Process patches and aliases
from ._returnn.aliases import long as long, unicode as unicode
from ._returnn.atfork import (
    get_patch_atfork_lib as get_patch_atfork_lib,
    maybe_restart_returnn_with_atfork_patch as maybe_restart_returnn_with_atfork_patch,
)
from ._returnn.exec_prefix import (
    auto_prefix_os_exec_prefix_ubuntu as auto_prefix_os_exec_prefix_ubuntu,
    overwrite_os_exec as overwrite_os_exec,
)
from ._returnn.patches import (
    init_thread_join_hack as init_thread_join_hack,
    monkeyfix_glib as monkeyfix_glib,
    monkeypatch_audioread as monkeypatch_audioread,
)
from ._returnn.cache_manager import cf as cf
