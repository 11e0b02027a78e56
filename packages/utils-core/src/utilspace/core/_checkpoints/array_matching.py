"""Holding one stored array against its leaf in `like`."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import count
from typing import Any

from .._arrays.casting import is_float
from .._arrays.extra_dtypes import holds_all_of
from .._arrays.traits import ACCELERATOR, ORDINARY
from .._frameworks.conversion import dtype_name
from .._frameworks.lookup import adapter, adapter_of, array_kind, is_in_use
from .._frameworks.protocol import Array, Composite, Framework
from .._frameworks.restorer import Matched, MisfitError, Placement
from .._trees.aliases import KeyPath, Tree
from .._trees.live import leaves_of_states, restorer_for
from .._trees.walk import format_path, map_leaves
from . import misfits
from .findings import Findings
from .handles import KINDS, ArrayHandle
from .live_containers import live_objects_in
from .recipes import InPlace, Recipe, Step, applied
from .requests import Claim, Request
from .rules import LoadOptions, Rules

_FRAMEWORKS = {kind: name for name, kind in KINDS.items()}


class ArrayMatcher:
    """Turns stored arrays into requests. Its methods raise `MisfitError`.

    Attributes:
        requests: The arrays to read.
        matched: The tensors of `like` so far, by which optimizers know their parameters.
    """

    def __init__(self, options: LoadOptions, findings: Findings, ranks: int) -> None:
        self.requests: list[Request] = []
        self.matched: list[Matched] = []
        self._options = options
        self._findings = findings
        self._ranks = ranks
        self._places: dict[int, int] = {}
        self._counter = count()

    def note_order(self, children: Iterable[Tree]) -> None:
        """Number the entries of a container of `like`, which are matched in the file's order."""
        if self._options.rename is not None:
            self._places.update(zip(map(id, children), self._counter, strict=False))

    def array(self, handle: ArrayHandle, like: Any, path: KeyPath, rules: Rules) -> Request:
        """Return the request for a stored array, NumPy scalar or blob."""
        if isinstance(like, Placement):
            return self._request(Request(handle, path, like.array, rules.framework, False, True))
        target = self._target(like, handle, rules) if handle.is_array or array_kind(like) else None
        framework = self._framework(handle, like, rules) if target is None else adapter_of(like)
        may_grow = self._options.is_resume and array_kind(like) and 0 in getattr(like, "shape", ())
        is_strict = target is not None or (rules.strictness == "all" and not may_grow)
        like = self._fitting(handle, like, framework, is_strict)
        request = Request(handle, path, like, framework, rules.cast, rules.is_exact)
        if target is not None:
            self._check_is_not_narrowed(handle, target, path)
            request.claim, request.target = Claim.MUST, target
        elif rules.restorer and rules.restorer.converts(like) and _is_rounded(handle, like):
            self._check_is_not_narrowed(handle, like, path)
            request.cast = True  # which, unlike the object, refuses to overflow
        elif self._options.is_resume and handle.is_array:
            request.claim = self._claim(handle, like, rules)
            request.is_unplaced = rules.strictness == "nothing" and rules.restorer is None
        if array_kind(like) == "torch":
            place = self._places.get(id(like), 0)
            self.matched.append(Matched(like, handle, path[-1] if path else None, place))
        return self._request(request)

    def composite(self, stored: Composite, like: Any, path: KeyPath, rules: Rules) -> Recipe:
        """Return the recipe for a tensor that is stored as its parts."""
        framework, target = adapter("torch"), None
        if isinstance(like, Placement):
            like = like.array
        else:
            target = self._target(like, stored, rules)
        is_strict = rules.strictness == "all" or target is not None or not stored.is_sparse
        if is_strict and (fault := misfits.shape_fault(stored["shape"], like)):
            raise MisfitError(fault)
        is_tensor = array_kind(like) == "torch"
        can_adopt = is_tensor and framework.can_adopt(like, stored, ORDINARY)
        own = framework.split(like) if is_tensor else None
        parts = self._parts(stored, own.get("parts", {}) if own else {}, path)
        if target is None and rules.fills:
            target = like
        if not can_adopt or target is None:
            return applied(partial(framework.join, like=like, cast=rules.cast), parts, path)
        if stored.is_sparse:  # which is checked as it is made
            parts = applied(partial(framework.join, like=like, cast=False), parts, path)
        return InPlace([parts], lambda new: framework.adopt(target, *new), target)

    def keep(self, like: Tree, is_absent: bool = False) -> None:
        """Note that the arrays of a part of `like` keep their values."""
        leaves = () if self._options.strict else leaves_of_states(like)
        tensors = (x for _, x in leaves if array_kind(x) == "torch")
        self.matched += [Matched(x, None, None, is_absent=is_absent) for x in tensors]

    def place_the_rest(self) -> None:
        """Let what was on an accelerator, and has no leaf in `like`, go to this rank's."""
        devices: dict[Framework, object] = {}
        for each in self.requests:
            if each.like is None and each.is_exact and each.handle.traits.place == ACCELERATOR:
                if each.framework not in devices:
                    devices[each.framework] = each.framework.accelerator(self._arrays())
                each.like = devices[each.framework]

    def _arrays(self) -> Iterable[Array]:
        yield from (each.array for each in self.matched)
        yield from self._held.values()

    @cached_property
    def _held(self) -> dict[int, Array]:
        """The arrays that live objects go on using, as an optimizer does its parameters."""
        live_objects = live_objects_in(self._options.like)
        return {id(array): array for live in live_objects for array in restorer_for(live).held()}

    def _request(self, request: Request) -> Request:
        self._findings.matches += 1
        self.requests.append(request)
        return request

    def _target(self, like: Any, stored: ArrayHandle | Composite, rules: Rules) -> Array | None:
        """Return the array that must be filled in place, if there is one."""
        if array_kind(like) != "torch":
            return None
        target = rules.restorer.target(like, stored) if rules.restorer else None
        is_trained = rules.fills and like.requires_grad and like.is_leaf
        if target is None and (is_trained or id(like) in self._held):
            target = like
        if target is not None and isinstance(stored, ArrayHandle):
            # Only its own class can turn ordinary values into a quantized or a sparse tensor's.
            return target if adapter("torch").split(target) is None else None
        return target

    def _framework(self, handle: ArrayHandle, like: Any, rules: Rules) -> Framework:
        if not (rules.restorer or self._options.is_resume):
            return rules.framework
        if array_kind(like):
            return adapter_of(like)
        saved = _FRAMEWORKS.get(handle.kind, "")
        return (
            adapter(saved) if is_in_use(saved) and not misfits.has_shape(like) else rules.framework
        )

    def _fitting(
        self, handle: ArrayHandle, like: Any, framework: Framework, is_strict: bool
    ) -> Any:
        """Return `like` if it can place the array, and otherwise None."""
        if handle.kind == "blob":
            return None
        fault = misfits.shape_fault(misfits.shape_as_like(handle, like), like)
        if not misfits.has_shape(like):
            like = None
        if fault and (
            is_strict or (array_kind(like) == "torch" and framework.boxes(handle.spec, like))
        ):
            raise MisfitError(fault)
        return None if fault and array_kind(like) != "torch" else like

    def _claim(self, handle: ArrayHandle, like: Any, rules: Rules) -> Claim:
        if not array_kind(like):
            is_lost = like is None and self._ranks > 1 and handle.spec.shape and handle.was_sharded
            if is_lost and not rules.restorer and self._options.like is not None:
                raise MisfitError("was sharded, but `like` has no array to show how; give it one")
            return Claim.NONE
        if handle.spec.shape != tuple(getattr(like, "shape", ())):
            return Claim.NONE
        if rules.restorer is None:
            return Claim.WISH if rules.fills else Claim.NONE
        # An accelerator may have no room for a second copy of an object's state.
        return Claim.WISH if array_kind(like) == "torch" and not like.is_cpu else Claim.USE

    def _check_is_not_narrowed(self, handle: ArrayHandle, target: Array, path: KeyPath) -> None:
        if self._options.is_resume and not self._options.cast:
            saved, own = handle.spec.dtype_name, dtype_name(target)
            own = "quantized" if _is_quantized(target) else own
            if own == "quantized" or not holds_all_of(own, saved):
                self._findings.refuse(
                    f"{format_path(path)} is {saved} in the file, but {own} in `like`; cast=True "
                    "rounds it"
                )

    def _parts(self, stored: Composite, own: dict[str, Array], path: KeyPath) -> Recipe:
        """Read the parts into host memory, except those that are sharded."""
        framework = adapter("torch")
        names = {part: name for name, part in stored.get("parts", {}).items()}
        requests = {}

        def request(leaf: object) -> None:
            if isinstance(leaf, ArrayHandle):
                like = own.get(names.get(leaf, ""))
                like = like if framework.boxes(leaf.spec, like) else None
                requests[leaf] = self._request(Request(leaf, path, like, framework, False, True))

        def make(arrays: list[Array]) -> Tree:
            values = dict(zip(requests, arrays, strict=True))
            return map_leaves(lambda x: values[x] if isinstance(x, ArrayHandle) else x, stored)

        map_leaves(request, stored)
        return Step(list(requests.values()), make)


def _is_rounded(handle: ArrayHandle, like: Any) -> bool:
    """Tell whether stored floats lose precision in a tensor of their shape."""
    if array_kind(like) != "torch" or handle.spec.shape != like.shape:
        return False
    saved, own = handle.spec.dtype_name, dtype_name(like)
    are_floats = is_float(saved) and is_float(own)
    return are_floats and (_is_quantized(like) or not holds_all_of(own, saved))


def _is_quantized(tensor: Array) -> bool:
    parts = adapter("torch").split(tensor)
    return parts is not None and not parts.is_sparse
