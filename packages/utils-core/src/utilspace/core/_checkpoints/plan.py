"""The first step of every save: taking this rank's tree apart into an outline and arrays."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

from .._arrays.sources import Source
from .._arrays.traits import ORDINARY, Traits
from .._files.paths import StrPath
from .._formats.errors import saving
from .._formats.npz.record import Record
from .._formats.writer import write_file
from .._frameworks.conversion import whole_source
from .._frameworks.lookup import adapter, adapter_of
from .._frameworks.protocol import Array, ArrayInfo, Framework, ShardedArrayError
from .._trees.aliases import KeyPath, Tree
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
        framework: Whose it is.
        info: Its spec, its traits, and this rank's shards of it.
        memory: Equal for arrays that are the same memory; None if that cannot be told.
    """

    array: Array
    path: KeyPath
    is_own: bool
    framework: Framework
    info: ArrayInfo
    memory: Hashable


class Plan:
    """What saving a tree will write. Making it touches no array's data, and no other rank.

    Args:
        tree: May hold sharded arrays, and an `ArrayHandle` in place of an array.
        name_key: Makes a new key from the path of each array.
        for_run: Whether other ranks save too, and a resume may follow.
        for_export: Whether the arrays of a lone module get the keys of the bare model, by which
            other programs look them up. The outline keeps the module's own.

    Attributes:
        outline: The tree as JSON data, with a key in place of each array.
        own: The outline of the value in each `PerRank`, by its path. Only a run has these.
        notes: What the outline leaves out, by path.
        own_notes: The same for `own`.
        arrays: By key.
        ties: For each tensor that is the same memory as an earlier one, the key of the first.
        aliases: The same for other arrays, in a run. They are not tied again when they are
            loaded: `mu = nu = zeros` is harmless in JAX, but would not be in torch.
    """

    def __init__(
        self,
        tree: Tree,
        name_key: Callable[[KeyPath], str],
        for_run: bool = False,
        for_export: bool = False,
    ) -> None:
        self.arrays: dict[str, PlannedArray] = {}
        self.ties: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self._firsts: dict[Hashable, str] = {}
        arrays = self.arrays

        def store(path: KeyPath, array: Array, is_own: bool) -> str:
            key = name_key(path)
            arrays[key] = _planned(array, path, is_own, for_run)
            return key

        outliner = Outliner(store, for_run, for_export)
        self.outline = outliner.encode(tree)
        self.own, self.notes, self.own_notes = outliner.own, outliner.notes, outliner.own_notes
        self._restorers = outliner.restorers
        self._find_ties()
        for note, parameters in outliner.optimizers:
            note["parameters"] = list(map(self._key_of, parameters))

    @property
    def traits(self) -> dict[str, Traits]:
        """Those of each array that is not ordinary."""
        found = {key: planned.info.traits for key, planned in self.arrays.items()}
        return {key: traits for key, traits in found.items() if traits != ORDINARY}

    def buffers_among(self, keys: Iterable[str]) -> list[str]:
        """Return those of some keys that are a module's buffers."""
        wanted = set(keys)
        restorers = self._restorers if wanted else ()
        found = wanted & {self._key_of(buffer) for each in restorers for buffer in each.buffers()}
        return [key for key in self.arrays if self.ties.get(key, key) in found] if found else []

    def sources(self) -> dict[str, Source]:
        """Return all values of each array, which a single file needs."""
        return {key: _source(planned) for key, planned in self.arrays.items()}

    def write(self, path: StrPath, sources: Mapping[str, Source], compress: bool = False) -> None:
        """Write the tree to one file, with the data of its arrays from `sources`."""
        record = Record(tree=[self.outline], ties=self.ties, traits=self.traits, notes=self.notes)
        write_file(path, sources, record, compress)

    def _find_ties(self) -> None:
        # What ranks have in common must not depend on what is in a `PerRank`, so that comes last.
        for key, planned in sorted(self.arrays.items(), key=lambda item: item[1].is_own):
            if planned.memory is not None:
                first = self._firsts.setdefault(planned.memory, key)
                if first != key:
                    is_tensor = planned.framework.name == "torch"
                    is_tie = is_tensor or isinstance(planned.array, ArrayHandle)
                    (self.ties if is_tie else self.aliases)[key] = first

    def _key_of(self, array: Array) -> str | None:
        return self._firsts.get(adapter_of(array).tie(array))


def _planned(array: Array, path: KeyPath, is_own: bool, for_run: bool) -> PlannedArray:
    if isinstance(array, ArrayHandle):
        info = ArrayInfo(array.spec, array.traits, [])
        return PlannedArray(array, path, is_own, adapter("numpy"), info, (array.reader, array.tie))
    framework = adapter_of(array)
    try:
        info = framework.describe(array)
    except (TypeError, ValueError):  # a `with` around each array would slow every save
        with saving(format_path(path)):
            raise
    memory = framework.tie(array) if for_run or framework.name == "torch" else None
    return PlannedArray(array, path, is_own, framework, info, memory)


def _source(planned: PlannedArray) -> Source:
    array, info = planned.array, planned.info
    if isinstance(array, ArrayHandle):
        return array.source()
    if info.sharding is None:
        return planned.framework.source(info.shards[0].data, info.spec)
    try:
        return whole_source(array)
    except ShardedArrayError as error:
        where, advice = format_path(planned.path), "Or let `Checkpoints` save it in shards"
        raise ShardedArrayError(f"cannot save {where}: {error}. {advice}") from None
