"""The reader of a DCP folder."""

import re
from collections import defaultdict

from ..._stores.lookup import join, store_of
from ..._trees.aliases import Tree
from ..errors import DamagedFileError, UnreadableFileError, check_limit, parse_or_refuse
from ..foreign_trees import ForeignReader, nest
from ..reader import naming_file
from .archives import Archive, View
from .files import DataFiles, Excerpt, Stretch
from .metadata import MAX_METADATA_BYTES, METADATA_NAME, Item, parse_metadata
from .tensors import ChunkedTensor, PickledTensor
from .values import ValueMaker


class DcpReader(ForeignReader):
    """An open DCP folder. Opening it reads the metadata, and the values that are no tensors."""

    def __init__(self, folder: str, names: list[str]) -> None:
        self._files = DataFiles(folder)
        try:
            with naming_file(folder):
                items = _read_metadata(folder, names)
                values = self._read_values(folder, items)
                leaves = [
                    (item.path, ChunkedTensor(self._files, item.tensor, item.stretches))
                    if item.tensor
                    else (item.path, values[name])
                    for name, item in items.items()
                ]
                tree = parse_or_refuse(lambda: nest(leaves), "its metadata is damaged: {}")
                super().__init__(folder, tree)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the data files."""
        self._files.close()

    def _read_values(self, folder: str, items: dict[str, Item]) -> dict[str, Tree]:
        """Read file by file, so that a store can fetch the many small items in one go."""
        by_file: dict[str, dict[str, Stretch]] = defaultdict(dict)
        for name, item in items.items():
            if item.tensor is None:
                if None not in item.stretches:
                    raise DamagedFileError(f"no file has its item {name!r}")
                by_file[item.stretches[None].file][name] = item.stretches[None]
        values = {}
        for file_name, stretches in by_file.items():
            with self._files.lend(file_name) as file:
                file.expect(
                    end for _, span in stretches.values() for end in Excerpt.parts(span)[:2]
                )
                for name, stretch in stretches.items():
                    with naming_file(folder, name):
                        values[name] = self._value(Archive(Excerpt(file, stretch.span)), stretch)
        return values

    def _value(self, archive: Archive, stretch: Stretch) -> Tree:
        def tensor(view: View) -> PickledTensor:
            archive.size_of(view)
            return PickledTensor(self._files, stretch, view)

        return parse_or_refuse(
            lambda: ValueMaker(len(stretch.span), tensor).make(archive.value),
            "its pickle is damaged: {}",
        )


def _read_metadata(folder: str, names: list[str]) -> dict[str, Item]:
    if METADATA_NAME not in names:
        if any(re.fullmatch(r"__\d+\.metadata", name) for name in names):
            raise UnreadableFileError(
                "expected one .metadata, found one for each rank, as DCP writes with "
                "use_collectives=False; load it with DCP on those ranks, and save it anew"
            )
        raise DamagedFileError(
            "it has DCP's data files, but no .metadata: the save did not finish, or a copy left "
            "out hidden files"
        )
    with store_of(folder).open(join(folder, METADATA_NAME)) as file:
        check_limit("the size of .metadata", file.size, MAX_METADATA_BYTES, DamagedFileError)
        data = file.stream.read()
    return parse_or_refuse(lambda: parse_metadata(data), "its .metadata is damaged: {}")
