"""A list is a value like a tuple, so `+=` is right only while nothing else can see the list."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence

from lanewise.errors import CompileError
from lanewise.language.boxes import nested_types
from lanewise.language.python.tuples import SliceType
from lanewise.language.types import OptionalType, TupleType, Type
from lanewise.language.values import Value


def list_length(type: Type) -> int | None:
    """None for what is not a list."""
    type = (type.inner if isinstance(type, OptionalType) else type).bare
    return len(type.items) if isinstance(type, TupleType) and type.is_list else None


def makes_a_list(target: object, operands: Sequence[Value]) -> bool:
    """Whether an operator that gives a list has made it, and not found it."""
    if not any(list_length(operand.type) is not None for operand in operands):
        return False
    is_cut = target is operator.getitem and isinstance(operands[1].type, SliceType)
    return is_cut or target in (operator.add, operator.mul)


class ListOwners:
    """Knows which variables of a function were only ever given lists that had just been made.

    No two of those hold the same list, and no caller holds one of theirs.
    """

    def __init__(self) -> None:
        self._new: set[Value] = set()  # They are still on the stack, or were used up there.
        self._owns: dict[str, bool] = {}

    def note_new(self, value: Value) -> Value:
        self._new.add(value)
        return value

    def note_store(self, name: str, value: Value) -> None:
        if list_length(value.type) is not None:
            self._owns[name] = self._owns.get(name, True) and value in self._new
            self._new.discard(value)

    def require_unshared(
        self, target: Value, variables: Mapping[str, Value], stack: Iterable[Value]
    ) -> None:
        held = [type for value in stack for type in nested_types(value.type)]
        for name, value in variables.items():
            types = list(nested_types(value.type))
            held += types[1:] if self._owns.get(name) else types
        length = list_length(target.type)
        if not self._owns.get(target.name) or any(list_length(type) == length for type in held):
            raise CompileError(
                "a list cannot be changed in place if another name may refer to it; "
                "make a new one, as in `items = items + [item]`"
            )
