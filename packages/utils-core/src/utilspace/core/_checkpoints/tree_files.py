"""Checkpoints: a whole tree in one file."""

import warnings
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, TypeVar, overload

from .._files.paths import StrPath
from .._formats.shards.folders import again_if_replaced
from .._formats.writer import is_safetensors_name, key_namer
from .._frameworks.lookup import adapter
from .._ranks.lookup import get_rank, get_world_size
from .._trees.aliases import Tree
from .loading import Load
from .opening import Options, open_reader
from .plan import Plan
from .rules import LoadOptions

T = TypeVar("T")


def save_tree(path: StrPath, tree: Tree, *, compress: bool = False) -> None:
    """Save a tree of arrays, plain values and live objects to one file, whole or not at all.

    The file has checksums and no pickle, and the `load_tree` of any backend reads it. It is an
    npz archive that `numpy.load` can open or, if its name ends in ".safetensors", a safetensors
    file. There, other programs find the tensors of a lone module under the keys of the bare model,
    without the prefixes of DDP or `torch.compile`. Arrays are written a megabyte at a time, so the
    tree must not change meanwhile.

    An OmegaConf entry that reads the environment, refers to one that does, or gets anything but a
    number from another resolver is saved as written, so that no token is stored. It is resolved
    again when it is loaded with a config as `like`.

    Args:
        path: The file, used as given, or its `s3://`, `gs://` or `az://` URL as text.
        tree: Any nesting that `tree_map` enters, namespaces and other sequences. Leaves are
            NumPy, torch or JAX arrays on any device, numbers, strings, bytes, None, paths, enums,
            sets, ranges, dates and times, dtypes and devices. A live object, such as a module or a
            random generator, is saved as its state. Of a function only the name is saved, and of
            a tensor no gradient. Keys and the members of sets must come back equal, as strings,
            numbers, None, paths, dates, enums and tuples of them do.
        compress: Whether to deflate the arrays. Weights shrink by less than a tenth; masks and
            token ids by much more.

    Raises:
        TypeError: If a leaf is of any other type, or a key would not come back as it was; the
            message gives its path.
        ValueError: If an array has no values or other ranks hold a part of it, or the tree is
            200 levels deep.
        OSError: If the file cannot be written. After any error the old file is still there.

    Examples:
        >>> import numpy as np
        >>> save_tree("state.npz", {"layers": [{"w": np.ones(2)}], "step": 7})
        >>> load_tree("state.npz")
        {'layers': [{'w': array([1., 1.])}], 'step': 7}
        >>> with np.load("state.npz") as file:
        ...     file["layers/0/w"]
        array([1., 1.])
    """
    plan = Plan(tree, key_namer(path), for_export=is_safetensors_name(path))
    plan.write(path, plan.sources(), compress)


@overload
def load_tree(
    path: StrPath,
    *,
    like: None = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> Any: ...
@overload
def load_tree(
    path: StrPath,
    *,
    like: T,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> T: ...
def load_tree(
    path: StrPath,
    *,
    like: Tree = None,
    select: Hashable = None,
    cast: bool = False,
    mmap: bool = False,
    strict: bool = True,
    rename: Callable[[str], str | None] | None = None,
) -> Tree:
    """Load a file from any backend's `save_tree`, with its arrays as writable NumPy arrays.

    Most types from the standard library come back as they were. Unless `like` has them, your own
    come back as plain data: dicts, lists, an enum's value, a function's name, a live object's
    state. So do a deque, a bytearray and a sparse tensor. bfloat16, float8 and int4 use `ml_dtypes`
    where that is installed, and are otherwise widened exactly. A JAX PRNG key gives its uint32
    data.

    A dataclass or a mapping with `state_dict` and `load_state_dict` is a live object if it has
    attributes besides its fields. If it has none, it is updated in place only where `like` has
    other live objects.

    Args:
        path: The file, known by its content, or a folder of shards, or from `Checkpoints`, DCP
            or Orbax. Another program's npz or safetensors file loads as a flat dict. All but
            Orbax's may be in a bucket, as for `save_tree`.
        like: A tree with the same paths and shapes, whose types and functions the result gets.
            Its live objects are restored in place, and come back themselves. The rest is left
            as it is. It is checked before any array is read.
        select: A key, or a tuple with a key per level. Only that subtree is read and returned,
            and `like` describes it.
        cast: Whether arrays get the dtypes that they have in `like`.
        mmap: Whether to map uncompressed arrays copy-on-write. Checksums are still verified.
            The file must not be changed in place while the arrays are in use, nor while a module
            is being loaded. `save_tree` replaces a file, which is safe.
        strict: Whether all must fit. Otherwise what the file lacks, or has in another shape, keeps
            its value in `like`, what `like` lacks is not read, and one warning names both kinds.
        rename: Takes each dotted path of the file, after `select`, and returns that in `like`, or
            None to drop it. A dotted key fits the nested path of the same name.

    Raises:
        ValueError: If a leaf is missing, extra or misshapen; the message gives its path. Also if
            the file is of a newer format.
        DamagedFileError: If the file is damaged or past a limit. It is a `ValueError`.

    Examples:
        >>> import collections, numpy as np
        >>> Layer = collections.namedtuple("Layer", "w b")
        >>> save_tree("layer.npz", Layer(np.ones(2), 0.5))
        >>> load_tree("layer.npz", like=Layer(np.zeros(2), 0.0))
        Layer(w=array([1., 1.]), b=0.5)
        >>> load_tree("layer.npz", select="w", like=np.zeros(2, np.float16), cast=True)
        array([1., 1.], dtype=float16)
        >>> load_tree("layer.npz", rename={"w": "weight"}.get)
        {'weight': array([1., 1.])}
    """
    return read_tree(
        path, "numpy", like=like, select=select, cast=cast, mmap=mmap, strict=strict, rename=rename
    )


def read_tree(path: StrPath, framework: str, *, mmap: bool = False, **options: Any) -> Tree:
    """Do what `load_tree` does with its options, making arrays of "numpy", "torch" or "jax"."""
    wanted = LoadOptions(**options)
    ranks = (0, 1) if wanted.like is None else (get_rank(), get_world_size())
    with ExitStack() as stack:

        def read() -> Load:
            stack.close()
            reader = stack.enter_context(
                open_reader(path, Options(mmap, framework == "torch", ranks))
            )
            load = Load(reader, adapter(framework), wanted, ranks)
            load.check_left(load.left_to_others if ranks[1] == 1 else 0)
            load.read()
            return load

        load = again_if_replaced(read)
        load.offer()
        load.fill()
        tree = load.restore()
    for message in load.warnings:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return tree
