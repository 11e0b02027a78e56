"""Named numbers with element-wise arithmetic."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, ItemsView, Iterable, KeysView, Mapping
from functools import partial
from typing import Any, NoReturn, Protocol, Self, TypeAlias, TypeGuard

from .versioning import checked_state

_VERSION = 1
_PYTHON_NUMBERS = frozenset({bool, int, float})


class Number(Protocol):
    """What can be put in: a number, or an array of any backend."""

    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...


Key: TypeAlias = Any  # any hashable; `Hashable` would keep typed callers from sorting the keys
Value: TypeAlias = Any  # a `Number` or None, of whatever type the caller's arithmetic gives
Entries: TypeAlias = dict[Key, Value]  # within the class, `dict` names the attribute
State: TypeAlias = dict[str, Any]
Operator: TypeAlias = Callable[[Value, Value], Value]


class NumbersDict:
    """A dict of numbers with element-wise arithmetic and an optional value for all other keys.

    `+ - * / //` work with NumbersDicts, mappings and plain numbers, by the rule of `bin_op`.
    Values may be anything that has the operator, such as arrays or tensors; they are replaced,
    never changed in place. `a == b` holds if all values of `a.elem_eq(b)` are true. There is no
    ordering and no iteration, since either would overlook the broadcast value.

    Keep running totals with `update`, which detaches tensors and sums floats in float64. The
    operators keep gradients, and take sums and differences in float32 or more, or in 64-bit
    integers.

    JAX without x64 would cut an integer to 32 bits without a warning. So beside JAX arrays, a
    total that outgrows 32 bits becomes a NumPy float64, which is exact up to 2**53. To see whether
    it does, each integer sum waits for the device. Under `jit` it cannot, and may wrap around.
    `update` converts such a Python integer too, which JAX would refuse; the operators keep it.

    Args:
        auto_convert: A mapping or NumbersDict to copy. Anything else is the broadcast value.
        numbers_dict: The entries to copy.
        broadcast_value: The value of every key that has no entry.

    Attributes:
        dict: The entries, in insertion order.
        value: The broadcast value, or None.

    Raises:
        TypeError: `auto_convert` is given together with another argument.

    Examples:
        >>> total = NumbersDict()
        >>> total += NumbersDict({"loss": 3.0, "errors": 4})
        >>> total += {"loss": 2.0}
        >>> total / 2
        NumbersDict({'loss': 2.5, 'errors': 2.0})
        >>> f"{total / 3:.2f}"
        "NumbersDict({'loss': 1.67, 'errors': 1.33})"
    """

    __module__ = "utilspace.core"
    __array_priority__ = 100  # NumPy then leaves `array * numbers` to our reflected operators
    _max_error = None  # RETURNN's pickles look this name up, for their entry "max"

    def __init__(
        self,
        auto_convert: Operand = None,
        numbers_dict: Mapping[Key, Number | None] | NumbersDict | None = None,
        broadcast_value: Number | None = None,
    ) -> None:
        self.dict: Entries = {}
        self.value: Value = broadcast_value
        if auto_convert is None:
            if numbers_dict is not None:
                self.dict.update(numbers_dict)
        elif numbers_dict is not None or broadcast_value is not None:
            raise TypeError(
                "expected no other argument beside auto_convert; for entries and a broadcast "
                "value, use NumbersDict(numbers_dict=..., broadcast_value=...)"
            )
        elif isinstance(auto_convert, NumbersDict):
            self.dict.update(auto_convert.dict)
            self.value = auto_convert.value
        elif isinstance(auto_convert, Mapping):
            self.dict.update(auto_convert)
        else:
            self.value = auto_convert

    def update(self, numbers: Mapping[Key, Number | None] | NumbersDict, /) -> None:
        """Add a batch's numbers to the totals; `dict.update` would replace them.

        Unlike `+=`, it detaches tensors, so that no batch's graph is kept, and sums floats in
        float64, so that a long total does not stall. Floats stay float32 in JAX without x64, and
        on torch's devices other than `cpu` and `cuda`.

        Raises:
            TypeError: `numbers` is neither a mapping nor a NumbersDict.

        Examples:
            >>> total = NumbersDict({"tokens": 7})
            >>> total.update({"tokens": 5, "loss": 0.5})
            >>> total
            NumbersDict({'tokens': 12, 'loss': 0.5})
        """
        if not isinstance(numbers, (NumbersDict, Mapping)):  # torch.compile cannot trace `|`
            raise TypeError(f"expected a mapping or a NumbersDict, found {type(numbers).__name__}")
        self._assign(self.bin_op(self, numbers, _add_to_total, 0))
        if "jax" in sys.modules and not _is_plain(self):
            from .widening import totals_beside_jax

            self.value, *values = totals_beside_jax([self.value, *self.dict.values()])
            self.dict.update(zip(list(self.dict), values, strict=True))

    def merge(self, other: NumbersDict) -> Self:
        """Add the totals of `other`, leaving it as it is, and return this object.

        Raises:
            TypeError: `other` is neither a mapping nor a NumbersDict.
        """
        self.update(other)
        return self

    def state_dict(self) -> State:
        """Return the entries, the broadcast value and a format version, for `load_state_dict`.

        It also notes which totals are global arrays, so that `all_reduce` still counts them once
        if they are loaded as ordinary ones. Until its next update, such a total is NumPy's.

        Examples:
            >>> restored = NumbersDict()
            >>> restored.load_state_dict(NumbersDict({"tokens": 7}).state_dict())
            >>> restored
            NumbersDict({'tokens': 7})
        """
        state = {"version": _VERSION, "dict": self.dict.copy(), "value": self.value}
        meshes = {"dict": _meshes(self.dict), **_meshes({"value": self.value})}
        return state | {"meshes": meshes} if meshes != {"dict": {}} else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the entries and the broadcast value by those of a `state_dict`.

        Raises:
            ValueError: The state is not that of a NumbersDict, or is of a newer release.
        """
        fields = checked_state(state, "NumbersDict", _VERSION, required=("dict", "value"))
        meshes = fields.get("meshes", {"dict": {}})
        self.dict = {k: _on_mesh(x, meshes["dict"].get(k)) for k, x in dict(fields["dict"]).items()}
        self.value = _on_mesh(fields["value"], meshes.get("value"))

    def copy(self) -> NumbersDict:
        """Return a shallow copy."""
        return NumbersDict(self)

    @classmethod
    def constant_like(cls, const_number: Number | None, numbers_dict: NumbersDict) -> NumbersDict:
        """Return `const_number` at each key of `numbers_dict`, and as broadcast if that has one."""
        result = NumbersDict(dict.fromkeys(numbers_dict.dict, const_number))
        if numbers_dict.value is not None:
            result.value = const_number
        return result

    def copy_like(self, numbers_dict: NumbersDict) -> NumbersDict:
        """Return the values held here for the keys of `numbers_dict`, in its order.

        Keys without a value are left out, and so is the broadcast value unless both have one.
        """
        keys = [key for key in numbers_dict.dict if self.has_value_for(key)]
        result = NumbersDict({key: self[key] for key in keys})
        if numbers_dict.value is not None:
            result.value = self.value
        return result

    def __getitem__(self, key: Hashable) -> Value:
        return self.dict[key] if self.value is None else self.dict.get(key, self.value)

    def __setitem__(self, key: Hashable, value: Number | None) -> None:
        self.dict[key] = value

    def __delitem__(self, key: Hashable) -> None:
        del self.dict[key]

    def __contains__(self, key: object) -> bool:
        return key in self.dict

    def __iter__(self) -> NoReturn:
        raise TypeError("a NumbersDict is not iterable; use keys(), values() or items()")

    def __bool__(self) -> bool:
        return any(self.values())

    def get(self, key: Hashable, default: Value = None) -> Value:
        """Return the entry for `key`, else the broadcast value, else `default`."""
        return self.dict.get(key, default if self.value is None else self.value)

    def pop(self, key: Hashable, *args: Value) -> Value:
        """Remove and return an entry as `dict.pop` does, ignoring the broadcast value."""
        return self.dict.pop(key, *args)

    def keys(self) -> KeysView[Key]:
        """Return the keys of the entries."""
        return self.dict.keys()

    @property
    def keys_set(self) -> set[Key]:
        """The keys of the entries, as a new set."""
        return set(self.dict)

    def keys_union(*numbers_dicts: NumbersDict) -> list[Key]:
        """Return the keys of this and other NumbersDicts, in order of first appearance."""
        return list({key: None for numbers in numbers_dicts for key in numbers.dict})

    def values(self) -> list[Value]:
        """Return the values of the entries, then the broadcast value if there is one."""
        values = list(self.dict.values())
        if self.value is not None:
            values.append(self.value)
        return values

    def items(self) -> ItemsView[Key, Value]:
        """Return the entries as pairs, without the broadcast value."""
        return self.dict.items()

    def has_value_for(self, key: Hashable) -> bool:
        """Tell whether there is an entry for `key` or a broadcast value."""
        return self.value is not None or key in self.dict

    def has_values(self) -> bool:
        """Tell whether there is any entry or a broadcast value."""
        return self.value is not None or bool(self.dict)

    def unary_op(self, op: Callable[[Value], Value]) -> NumbersDict:
        """Return a copy with `op` applied to each entry and to the broadcast value."""
        result = NumbersDict({key: op(value) for key, value in self.dict.items()})
        if self.value is not None:
            result.value = op(self.value)
        return result

    @classmethod
    def bin_op_scalar_optional(cls, self: Value, other: Value, zero: Value, op: Operator) -> Value:
        """Return `op(self, other)` with `zero` in place of a None; None if both are None."""
        if self is None and other is None:
            return None
        return op(zero if self is None else self, zero if other is None else other)

    @classmethod
    def bin_op(
        cls,
        self: Operand,
        other: Operand,
        op: Operator,
        zero: Value,
        result: NumbersDict | None = None,
    ) -> NumbersDict:
        """Combine two operands key by key, and their broadcast values likewise.

        Every key of either operand is in the result, the left one's first. Each operand is read
        with `get`, and `zero` stands in where that finds None. A mapping counts as entries, and
        a plain number is spread over the other operand by `constant_like`. With `result`, the
        outcome is written there; an error in `op` leaves it as it was.

        Examples:
            >>> NumbersDict.bin_op(NumbersDict({"a": 3}), NumbersDict({"a": 2, "b": 2}), pow, 5)
            NumbersDict({'a': 9, 'b': 25})
        """
        if not (isinstance(self, NumbersDict) and isinstance(other, NumbersDict)):
            self, other = cls._as_operands(self, other)
        pair, left, right = cls.bin_op_scalar_optional, self.get, other.get
        entries = {key: pair(left(key), right(key), zero, op) for key in self.dict | other.dict}
        if result is None:
            result = NumbersDict()
        result.value = pair(self.value, other.value, zero, op)
        result.dict.update(entries)
        if "jax" in sys.modules and not _is_plain(result):
            from .widening import beside_jax

            result.value, *values = beside_jax([result.value, *result.dict.values()])
            result.dict.update(zip(list(result.dict), values, strict=True))
        return result

    def __add__(self, other: Operand) -> NumbersDict:
        return self._apply(operator.add, other, zero=0)

    def __radd__(self, other: Operand) -> NumbersDict:
        return self.bin_op(other, self, partial(_calculate, operator.add), 0)

    def __iadd__(self, other: Operand) -> Self:
        return self._assign(self._apply(operator.add, other, zero=0))

    def __sub__(self, other: Operand) -> NumbersDict:
        return self._apply(operator.sub, other, zero=0)

    def __rsub__(self, other: Operand) -> NumbersDict:
        return self.bin_op(other, self, partial(_calculate, operator.sub), 0)

    def __isub__(self, other: Operand) -> Self:
        return self._assign(self._apply(operator.sub, other, zero=0))

    def __mul__(self, other: Operand) -> NumbersDict:
        return self._apply(operator.mul, other, zero=1)

    def __rmul__(self, other: Operand) -> NumbersDict:
        return self.bin_op(other, self, partial(_calculate, operator.mul), 1)

    def __imul__(self, other: Operand) -> Self:
        return self._assign(self._apply(operator.mul, other, zero=1))

    def __truediv__(self, other: Operand) -> NumbersDict:
        return self._apply(operator.truediv, other, zero=1)

    def __rtruediv__(self, other: Operand) -> NumbersDict:
        return self.bin_op(other, self, partial(_calculate, operator.truediv), 1)

    def __itruediv__(self, other: Operand) -> Self:
        return self._assign(self._apply(operator.truediv, other, zero=1))

    def __floordiv__(self, other: Operand) -> NumbersDict:
        return self._apply(operator.floordiv, other, zero=1)

    def __rfloordiv__(self, other: Operand) -> NumbersDict:
        return self.bin_op(other, self, partial(_calculate, operator.floordiv), 1)

    def __ifloordiv__(self, other: Operand) -> Self:
        return self._assign(self._apply(operator.floordiv, other, zero=1))

    def __neg__(self) -> NumbersDict:
        return self.unary_op(_negate)

    def elem_eq(self, other: Operand, result_with_default: bool = True) -> NumbersDict:
        """Test each key for equality; the answer is None if a value is missing.

        The broadcast values are compared if both sides have one and `result_with_default` holds.

        Examples:
            >>> NumbersDict({"a": 1, "b": 2, "c": 3}).elem_eq(NumbersDict({"a": 1, "b": 0}))
            NumbersDict({'a': True, 'b': False, 'c': None})
        """
        result = self.bin_op(self, other, _equal, None)
        if not result_with_default:
            result.value = None
        return result

    def __eq__(self, other: Value) -> bool:
        if other is None:
            return False
        if isinstance(other, Mapping):  # documented: compare `dict(self)` with a mapping instead
            return not other and not self.has_values()
        return all(self.elem_eq(other).values())

    def any_compare(self, other: NumbersDict | Mapping[Key, Value], cmp: Operator) -> bool:
        """Tell whether `cmp(ours, theirs)` holds for one of our keys or the broadcast values.

        Keys that `other` has no value for are skipped, and so are keys that only it has.

        Examples:
            >>> NumbersDict({"frames": 5}).any_compare(NumbersDict(4), lambda a, b: a > b)
            True
        """
        other = _with_entries(other)
        for key, value in self.dict.items():
            if other.has_value_for(key) and _calculate(cmp, value, other[key]):
                return True
        if self.value is None or other.value is None:
            return False
        return bool(_calculate(cmp, self.value, other.value))

    @classmethod
    def max(cls, items: Iterable[Operand]) -> NumbersDict:
        """Return the greatest value per key among NumbersDicts and plain numbers.

        An item without a value for a key is skipped. A plain number applies to every key.

        Raises:
            ValueError: There are no items.

        Examples:
            >>> NumbersDict.max([NumbersDict({"a": 1}), NumbersDict({"b": 9}), 5])
            NumbersDict({'a': 5, 'b': 9})
        """
        return _extreme(items, _greater)

    @classmethod
    def min(cls, items: Iterable[Operand]) -> NumbersDict:
        """Return the least value per key, by the rules of `max`."""
        return _extreme(items, _lesser)

    def max_value(self) -> Value:
        """Return the greatest of `values()`, or raise ValueError if there are none."""
        return self._extreme_value(operator.gt)

    def min_value(self) -> Value:
        """Return the least of `values()`, or raise ValueError if there are none."""
        return self._extreme_value(operator.lt)

    def __repr__(self) -> str:
        return self._describe(repr)

    def __format__(self, spec: str) -> str:
        return self._describe(partial(_format_value, spec=spec)) if spec else str(self)

    def __getstate__(self) -> State:
        return {**vars(self), "dict": self.dict.copy(), "version": _VERSION}

    def __setstate__(self, state: State) -> None:
        if "version" not in state:  # pickled by RETURNN
            state = {**state, "version": 1}
            state.pop("max", None)  # it would hide the classmethod
        vars(self).update(checked_state(state, "NumbersDict", _VERSION, ("dict", "value")))

    def _extreme_value(self, beats: Operator) -> Value:
        if not self.has_values():
            raise ValueError("expected at least one value, found an empty NumbersDict")
        best, *others = self.values()
        for value in others:
            if _calculate(beats, value, best):
                best = value
        return best

    def _describe(self, show: Callable[[Value], str]) -> str:
        pairs = ", ".join(f"{key!r}: {show(value)}" for key, value in self.dict.items())
        if self.dict and self.value is not None:
            arguments = f"numbers_dict={{{pairs}}}, broadcast_value={show(self.value)}"
        elif self.dict:
            arguments = f"{{{pairs}}}"
        elif self.value is not None:
            arguments = show(self.value)
        else:
            arguments = ""
        return f"{type(self).__name__}({arguments})"

    @classmethod
    def _as_operands(cls, left: Value, right: Value) -> tuple[NumbersDict, NumbersDict]:
        """Turn mappings and plain numbers into NumbersDicts, as `bin_op` describes."""
        left, right = _with_entries(left), _with_entries(right)
        if not isinstance(left, NumbersDict):
            if isinstance(right, NumbersDict):
                left = cls.constant_like(left, right)
            else:
                left = NumbersDict(left)
        if not isinstance(right, NumbersDict):
            right = cls.constant_like(right, left)
        return left, right

    def _apply(self, op: Operator, other: Operand, zero: int) -> NumbersDict:
        """Apply an operator by the rule of `bin_op`, which for Python's numbers is `op` per key."""
        if _is_plain(self):
            result = NumbersDict()
            if _is_plain(other) and self.dict.keys() == other.dict.keys():
                for key, value in self.dict.items():
                    result.dict[key] = op(value, other.dict[key])
                return result
            if type(other) in _PYTHON_NUMBERS:
                for key, value in self.dict.items():
                    result.dict[key] = op(value, other)
                return result
        return self.bin_op(self, other, partial(_calculate, op), zero)

    def _assign(self, result: NumbersDict) -> Self:
        self.dict.update(result.dict)
        self.value = result.value
        return self


Operand: TypeAlias = NumbersDict | Mapping[Key, Number | None] | Number | None


def _is_plain(operand: Operand) -> TypeGuard[NumbersDict]:
    """Tell whether this is a NumbersDict of Python's numbers, with no broadcast value."""
    if type(operand) is not NumbersDict:  # a subclass may have a rule of its own
        return False
    for value in operand.dict.values():
        kind = type(value)
        if kind is not float and kind is not int:
            return False
    return operand.value is None


def _with_entries(operand: Value) -> Value:
    """Turn a mapping into a NumbersDict, and leave anything else as it is."""
    if not isinstance(operand, NumbersDict) and isinstance(operand, Mapping):
        return NumbersDict(operand)
    return operand


def _calculate(op: Operator, a: Value, b: Value) -> Value:
    """Return `op(a, b)`. With arrays, guard against overflow and rounding in narrow dtypes."""
    if not (hasattr(a, "dtype") or hasattr(b, "dtype")):
        return op(a, b)
    from .widening import calculate  # only now, since it imports NumPy

    return calculate(op, a, b)


def _add_to_total(total: Value, term: Value) -> Value:
    if not (hasattr(total, "dtype") or hasattr(term, "dtype")):
        return total + term
    from .widening import add_to_total

    return add_to_total(total, term)


def _meshes(entries: Entries) -> dict[Key, int]:
    """Return the mesh of each global array."""
    if not any(hasattr(value, "dtype") for value in entries.values()):
        return {}
    from .replicas import mesh_of

    return {key: mesh for key, value in entries.items() if (mesh := mesh_of(value)) is not None}


def _on_mesh(value: Value, mesh: int | None) -> Value:
    if mesh is None:
        return value
    from .replicas import as_global

    return as_global(value, mesh)


def _negate(value: Value) -> Value:
    if not hasattr(value, "dtype"):
        return -value
    from .widening import negate

    return negate(value)


def _format_value(value: Value, spec: str) -> str:
    if value is None:
        return "None"
    if hasattr(value, "dtype"):
        from .._frameworks.conversion import as_numpy

        value = as_numpy(value).tolist()
    if isinstance(value, list):
        return f"[{', '.join(_format_value(item, spec) for item in value)}]"
    return format(value, spec)


def _equal(a: Value, b: Value) -> Value:
    return None if a is None or b is None else _calculate(operator.eq, a, b)


def _greater(a: Value, b: Value) -> Value:
    b_wins = a is None or (b is not None and _calculate(operator.gt, b, a))
    return b if b_wins else a


def _lesser(a: Value, b: Value) -> Value:
    b_wins = a is None or (b is not None and _calculate(operator.lt, b, a))
    return b if b_wins else a


def _extreme(items: Iterable[Operand], pick: Operator) -> NumbersDict:
    """Return the best value for each key, as `pick` chooses; of equal ones, the first."""
    result = None
    has_numbers_dict = has_broadcast_value = False
    for item in map(_with_entries, items):
        if isinstance(item, NumbersDict):
            has_numbers_dict = True
            has_broadcast_value |= item.value is not None
        else:
            item = NumbersDict(item)  # as a broadcast value, a number reaches later keys too
        if result is None:
            result = NumbersDict(item)
        else:
            result = NumbersDict.bin_op(result, item, pick, None)
    if result is None:
        raise ValueError("expected at least one NumbersDict or number, found none")
    if has_numbers_dict and not has_broadcast_value:
        result.value = None
    return result
