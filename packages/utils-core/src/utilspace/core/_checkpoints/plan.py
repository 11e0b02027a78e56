"""The first step of every save: taking this rank's tree apart into an outline and arrays."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from .._arrays.sources import Source
from .._arrays.traits import ORDINARY, Traits
from .._files.paths import StrPath
from .._formats.errors import saving
from .._formats.npz.record import Record
from .._formats.writer import write_file
from .._frameworks.conversion import whole_source
from .._frameworks.lookup import adapter_of
from .._frameworks.protocol import Array, ArrayInfo, ShardedArrayError
from .._trees.aliases import KeyPath, Tree
from .._trees.plain import Json
from .._trees.walk import format_path
from .handles import ArrayHandle
from .outline import Outliner


@dataclass(slots=True)
class PlannedArray:
    """An array of the tree, or the handle of one in another file.

    Attributes:
        array: As it was found.
        path: Where it was.
        is_own: Whether that is inside a `PerRank`.
        info: Its spec, its traits, and this rank's shards of it.
    """

    array: Array
    path: KeyPath
    is_own: bool
    info: ArrayInfo


@dataclass
class Plan:
    """What saving a tree will write. Making it touches no array's data, and no other rank.

    Attributes:
        outline: The tree as JSON data, with a key in place of each array.
        own: The outline of the value in each `PerRank`, by its path. Only a run has these.
        arrays: By key.
        ties: For each array that is the same memory as an earlier one, the key of the first.
    """

    outline: Json = None
    own: dict[str, Json] = field(default_factory=dict)
    arrays: dict[str, PlannedArray] = field(default_factory=dict)
    ties: dict[str, str] = field(default_factory=dict)

    @property
    def traits(self) -> dict[str, Traits]:
        """Those of each array that is not ordinary."""
        found = {key: planned.info.traits for key, planned in self.arrays.items()}
        return {key: traits for key, traits in found.items() if traits != ORDINARY}

    def sources(self) -> dict[str, Source]:
        """Return all values of each array, which a single file needs."""
        return {key: _source(planned) for key, planned in self.arrays.items()}

    def write(self, path: StrPath, sources: Mapping[str, Source], compress: bool = False) -> None:
        """Write the tree to one file, with the data of its arrays from `sources`."""
        record = Record(tree=[self.outline], ties=self.ties, traits=self.traits)
        write_file(path, sources, record, compress)


def make_plan(tree: Tree, name_key: Callable[[KeyPath, bool], str], for_run: bool = False) -> Plan:
    """Take a tree apart for saving.

    Args:
        tree: May hold sharded arrays, and an `ArrayHandle` in place of an array.
        name_key: Makes a new key from the path of each array, and whether it is in a `PerRank`.
        for_run: Whether other ranks save too, so that a `PerRank` means something.
    """
    plan = Plan()
    first_keys: dict[Hashable, str] = {}

    def store(path: KeyPath, array: Array, is_own: bool) -> str:
        key = name_key(path, is_own)
        if isinstance(array, ArrayHandle):
            info = ArrayInfo(array.spec, array.traits, [])
            tie: Hashable = array.reader, array.tie
        else:
            framework = adapter_of(array)
            try:
                info = framework.describe(array)
            except (TypeError, ValueError):  # a `with` around each array would slow every save
                with saving(format_path(path)):
                    raise
            # Only tensors are tied again: `mu = nu = zeros` is harmless in JAX, but not in torch.
            tie = framework.tie(array) if framework.name == "torch" else None
        plan.arrays[key] = PlannedArray(array, path, is_own, info)
        if tie is not None and (first := first_keys.setdefault((tie, is_own), key)) != key:
            plan.ties[key] = first
        return key

    plan.outline = Outliner(store, plan.own if for_run else None).encode(tree)
    return plan


def _source(planned: PlannedArray) -> Source:
    array, info = planned.array, planned.info
    if isinstance(array, ArrayHandle):
        return array.source()
    if info.sharding is None:
        return adapter_of(array).source(array, info.spec)
    try:
        return whole_source(array)
    except ShardedArrayError as error:
        where, advice = format_path(planned.path), "Or let `Checkpoints` save it in shards"
        raise ShardedArrayError(f"cannot save {where}: {error}. {advice}") from None
