"""State that several values share: a variable that inner functions see, an iterator's position.

Values never change, so such state lies in a box, which is a hidden variable. A reference has no
parts; its type names the box. Boxes are merged where paths meet and passed to callees as other
variables are, so they cost nothing at run time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from lanewise.errors import CompileError
from lanewise.language.registry import conversion
from lanewise.language.types import Type, members
from lanewise.language.values import Value

BOX = "&"  # Starts the name of a box; no identifier can.
_MOVABLE = "#"  # Stands in the name of a box that is renamed where paths meet.
Slot = TypeVar("Slot")


@dataclass(frozen=True, repr=False)
class Reference(Type):
    box: str


@dataclass(frozen=True, repr=False)
class Conflict(Type):
    """What a box holds once paths have left it with two types. Only reading it is an error."""

    reason: str


conversion(Type, Conflict)(lambda ctx, value, wanted: Value(wanted))


class Boxes:
    """Those of one function."""

    def __init__(self) -> None:
        self.variables: dict[str, Value] = {}  # Of the path that is being compiled, boxes included.
        self.count = 0  # Most functions have none, and skip all the work.

    def new(self) -> str:
        self.count += 1
        return f"{BOX}{_MOVABLE}{self.count}"

    def read(self, box: str, subject: str) -> Value:
        value = self.variables.get(box)
        if value is None:
            raise CompileError(f"{subject} is used before it is assigned")
        if isinstance(value.type, Conflict):
            raise CompileError(f"{subject} {value.type.reason}")
        return value


def is_box(slot: object) -> bool:
    return isinstance(slot, str) and slot.startswith(BOX)


def is_fixed(box: str) -> bool:
    """Whether the box lasts as long as the function: it is a variable's, or came from a caller."""
    return _MOVABLE not in box


def is_callers(box: str) -> bool:
    return box[1:].isdigit()


def nested_types(type: Type) -> Iterator[Type]:
    """The type, and all that it is made of."""
    yield type
    for inner in members(type):
        yield from nested_types(inner)


def renamed(thing: Any, rename: Callable[[str], str]) -> Any:
    """A type, or a tuple of types, with other boxes in its references."""
    if isinstance(thing, Reference):
        return replace(thing, box=rename(thing.box))
    if isinstance(thing, tuple):
        items = [renamed(item, rename) for item in thing]
        return thing if all(a is b for a, b in zip(items, thing, strict=True)) else tuple(items)
    if not isinstance(thing, Type):
        return thing
    fields = ((name, getattr(thing, name)) for name in getattr(thing, "__match_args__", ()))
    changes = {name: new for name, old in fields if (new := renamed(old, rename)) is not old}
    return replace(thing, **changes) if changes else thing  # type: ignore[type-var]


def gather(
    roots: Mapping[Slot, Value],
    variables: Mapping[str, Value],
    choose: Callable[[str, str], str],
) -> tuple[dict[Slot | str, Value], dict[str, str]]:
    """The roots and the boxes that they reach, and each box's new name by its old one.

    `choose` gives the new name from the old one and the first way to reach the box.
    """
    names = {str(box): str(box) for box in roots if is_box(box)}
    found: dict[Slot | str, Value] = {}
    pending: deque[tuple[Slot | str, Value]] = deque(roots.items())

    def rename(slot: object, positions: Iterator[int], box: str) -> str:
        if box not in names:
            names[box] = choose(box, f"{BOX}{slot}{_MOVABLE}{next(positions)}")
            if box in variables:
                pending.append((names[box], variables[box]))
        return names[box]

    while pending:
        slot, value = pending.popleft()
        type = renamed(value.type, partial(rename, slot, count()))
        found[slot] = Value(type, value.parts, value.name)
    return found, names


def for_a_join(
    roots: Mapping[Slot, Value], variables: Mapping[str, Value]
) -> dict[Slot | str, Value]:
    """Names boxes by how they are reached, so paths agree if they share state in the same way."""
    return gather(roots, variables, lambda box, way: box if is_fixed(box) else way)[0]


def for_a_call(
    arguments: Mapping[str, Value], variables: Mapping[str, Value]
) -> tuple[dict[str, Value], dict[str, str]]:
    """The callee's variables, and the caller's name for each of its boxes."""
    numbers = count()
    found, names = gather(arguments, variables, lambda box, way: f"{BOX}{next(numbers)}")
    return found, {new: old for old, new in names.items()}
