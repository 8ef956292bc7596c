"""One call of a built-in, as its rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise import ir
from lanewise.frontend.cxx.translation.frame import Frame
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.scalars import Integer, Scalar
from lanewise.language.values import number

Results = Sequence[Scalar]
Rule = Callable[["Call"], Results]


class Call:
    def __init__(self, frame: Frame, instruction: llvm.Value, name: str, tag: str) -> None:
        self.frame, self.b, self.instruction = frame, frame.b, instruction
        self.name, self.tag = name, tag
        self.operands = instruction.operands[1:]

    def integers(self) -> list[Integer]:
        return [self.frame.integer(operand) for operand in self.operands]

    def words(self, is_signed: bool = True) -> list[ir.Value]:
        return [self.frame.word(self.frame.one(operand), is_signed) for operand in self.operands]

    def apply(self, function: object) -> Sequence[ir.Value]:
        """Calls what a Python kernel would call, on the same numbers."""
        return self.frame.library.apply(function, *map(number, self.words())).parts

    def results(self, given: Results) -> list[Scalar]:
        """What a rule gave, converted to the types that the call declares."""
        found: list[Scalar] = []
        for scalar, (_, leaf) in zip(given, self.instruction.type.leaves, strict=False):
            if isinstance(scalar, ir.Value):
                scalar = self.frame.from_word(self.b.cast(scalar, self.frame.word_type(leaf)), leaf)
            found.append(scalar)
        return found
