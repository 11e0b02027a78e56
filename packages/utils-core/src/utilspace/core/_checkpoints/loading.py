"""Loading a tree from any reader: check `like`, read the arrays, restore the live objects."""

from .._formats.reader import Reader
from .._frameworks.lookup import array_kind
from .._frameworks.protocol import Array, Framework
from .._trees.aliases import Tree
from .._trees.walk import format_path
from .landing import Landing
from .live_matching import Restoration
from .matching import Matcher
from .recipes import Builder
from .renaming import renamed
from .requests import Claim
from .rules import LoadOptions
from .selection import select_path, select_subtree
from .stored import array_keys, stored_tree


class Load:
    """One load, in steps between which ranks can agree. Making it checks `like`.

    `like` is changed only after `read`, and by then every byte is verified.

    Args:
        reader: The file.
        framework: Whose arrays are made.
        options: What is wanted.
        ranks: This rank, and the number of those that load.

    Raises:
        ValueError: If `like` does not fit, or there is nothing to select.
    """

    def __init__(
        self, reader: Reader, framework: Framework, options: LoadOptions, ranks: tuple[int, int]
    ) -> None:
        if options.cast and options.like is None:
            raise ValueError("expected `like` to give the dtypes for cast=True, found None")
        stored = select_subtree(stored_tree(reader), options.select, reader.name)
        if options.rename is not None:
            stored = renamed(stored, options.rename)
        if reader.is_remote and not reader.has_members_apart and options.like is not None:
            reader.expect_specs(array_keys(stored))
        self._matcher = matcher = Matcher(reader, options, *ranks)
        self._recipe = matcher.match(stored, select_path(options.select), framework)
        self._findings = matcher.findings
        self._findings.check()
        self._landing = Landing(reader, matcher.arrays.requests)
        self._tree: Tree = None
        self._builder = Builder()
        self._states: dict[Restoration, Tree] = {}
        self._done: list[str] = []

    @property
    def left_to_others(self) -> int:
        """One bit for each entry that only some ranks had, which is set if `like` lacks it."""
        return self._matcher.ranks.left

    @property
    def warnings(self) -> list[str]:
        """What the caller is to be told."""
        return self._findings.all_warnings()

    @property
    def arrays(self) -> list[Array]:
        """Those that were made or filled."""
        return [each.value for each in self._matcher.arrays.requests if array_kind(each.value)]

    @property
    def nbytes(self) -> int:
        """Their size on all ranks together, with replicas counted once."""
        return self._landing.nbytes

    def check_left(self, left_by_all: int) -> None:
        """Take the entries that every rank has left to others as ones that `like` lacks."""
        for where in self._matcher.ranks.paths_of(left_by_all):
            self._findings.extra(where)
        self._findings.check()

    def read(self) -> None:
        """Verify all that is to be loaded, and build the tree and the states of live objects."""
        for fault in self._landing.read():
            self._findings.refuse(fault)
        self._findings.check()
        self._tree = self._builder.build(self._recipe)
        for each in self._matcher.live.restorations:
            self._states[each] = self._builder.build(each.recipe[0])
            try:
                each.restorer.check(self._states[each])
            except ValueError as error:
                raise ValueError(f"cannot load {format_path(each.path)}: {error}") from None

    def offer(self) -> None:
        """Restore the objects that need no filled array, since each may yet refuse its state."""
        borrowers = self._matcher.ties.borrowers
        for each in list(self._states):
            is_ready = all(r.target is None for r in each.requests)
            if is_ready and each.restorer.stands_alone() and each.restorer not in borrowers:
                self._restore(each)

    def fill(self) -> None:
        """Fill the existing arrays."""
        try:
            self._landing.fill()
        except BaseException as error:
            error.add_note("The arrays that are filled in place are now partly overwritten.")
            raise
        if any(each.target is not None for each in self._matcher.arrays.requests):
            self._done.append("the arrays that are filled in place")

    def restore(self) -> Tree:
        """Fill the containers, give each other live object its state, and return the tree."""
        for change in self._builder.changes:
            change()
        for each in list(self._states):
            self._restore(each)
        for change in self._builder.changes if self._matcher.ties.borrowers else ():
            change()  # an object may have cleared its own list, which was also its state
        return self._tree

    def _restore(self, each: Restoration) -> None:
        where = format_path(each.path)
        try:
            lent = [r for r in each.requests if r.is_filled and r.claim is not Claim.MUST]
            before = [r.framework.fingerprint(r.target) for r in lent]
            each.restorer.restore(self._states.pop(each))
            if before != [r.framework.fingerprint(r.target) for r in lent]:
                # It has cleared its own arrays, and those held the values that it was given.
                with self._landing.as_copies(lent):
                    each.restorer.restore(Builder().build(each.recipe[0]))
        except BaseException as error:
            done = f" Already restored: {', '.join(self._done)}." if self._done else ""
            error.add_note(f"{where} failed to take its state from {self._findings.name}.{done}")
            raise
        self._done.append(where)
