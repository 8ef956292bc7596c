"""Blocks, breaks and loops as `if`, `else`, `for` and `break`, with `goto` for the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise import ir
from lanewise.backends.c_family.prelude import string_literal
from lanewise.backends.c_family.values import Values
from lanewise.ir.walk import breaks_by_target, contains

_MAX_NESTING = 24  # Deeper than this, a `goto` reads better, and compilers have limits too.
_MAX_SCOPES = 64  # A function whose blocks and loops nest deeper is flat. Clang's limit is 256.
_MAX_ROW_WIDTH = 120

Line = tuple[int, str, ir.Location | None]  # Its depth, its text and where it came from.


class Statements:
    """The lines of one function. `emit` adds those of an operation.

    `tail` is always the block whose end comes next if the C code falls through.
    """

    def __init__(
        self, values: Values, function: ir.Function, emit: Callable[[ir.Op], None]
    ) -> None:
        self.values, self._emit = values, emit
        self._lines: list[Line] = []
        # A flat function declares everything at its top, so that a `goto` can go anywhere.
        self._is_flat = _nests_deeper(function.body, _MAX_SCOPES)
        self._hoisted: list[ir.Value] = []
        self._loc: ir.Location | None = None
        self.is_polling = False
        self._depth = 0
        self._jumps = breaks_by_target(function.body)
        self._labels: dict[ir.Block | ir.Loop, str] = {}
        self._after_loop: ir.Block | None = None

    def line(self, text: str) -> None:
        self._lines.append((self._depth, text, self._loc))

    def _braces(self, head: str, emit: Callable[[], None]) -> None:
        self._lines.append((self._depth, f"{head} {{".lstrip(), self._loc if head else None))
        self._depth += 1
        emit()
        self._depth -= 1
        self._lines.append((self._depth, "}", None))

    def _repeat(self, loop: ir.Loop, iteration: Callable[[], None]) -> None:
        if self._depth < _MAX_SCOPES:
            self._braces("for (;;)", iteration)
            return
        self._after_loop = None
        self.line(f"{self._label(loop)}:;")
        iteration()
        self.line(f"goto {self._label(loop)};")

    def _label(self, target: ir.Block | ir.Loop) -> str:
        return self._labels.setdefault(target, f"b{len(self._labels)}")

    def declarations(self) -> list[str]:
        """What a flat function starts with."""
        values = self.values
        return [f"{values.declaration(v)} = 0;" for v in self._hoisted if v not in values.kept]

    def declare(self, value: ir.Value, expression: str = "") -> None:
        if not self._is_flat:
            declaration = self.values.declaration(value)
            self.line(f"{declaration} = {expression};" if expression else f"{declaration};")
            return
        self._hoisted.append(value)
        if expression:
            self.line(f"{self.values.name(value)} = {expression};")

    def body(self, statements: Sequence[ir.Statement], tail: ir.Block | None = None) -> None:
        for position, s in enumerate(statements):
            if isinstance(s, ir.Op):
                self._loc = s.loc or self._loc
                self._emit(s)
            elif isinstance(s, ir.Loop):
                self._loop(s, tail)
            elif isinstance(s, ir.Break):
                self._loc = s.loc or self._loc
                if s.target is tail and s.condition is not ir.TRUE and self._depth < _MAX_NESTING:
                    taken = [ir.Break(tail, ir.TRUE, s.args)] if s.args else []
                    self._branch(s, statements[position + 1 :], taken, tail)
                    return
                self._leave(s, tail)
            elif isinstance(s, ir.Block):
                if tail and (test := self._sole_exit(s)):
                    at = s.body.index(test)
                    self.body(s.body[:at])
                    self._branch(test, s.body[at + 1 :], statements[position + 1 :], tail)
                    return
                self._block(s)

    def _sole_exit(self, block: ir.Block) -> ir.Break | None:
        """The test of an `if` whose `else` is whatever follows the block."""
        jumps = self._jumps.get(block, [])
        if block.results or len(jumps) != 1 or self._depth >= _MAX_NESTING:
            return None
        return jumps[0] if jumps[0] in block.body[:-1] else None

    def _branch(
        self,
        test: ir.Break,
        staying: Sequence[ir.Statement],
        leaving: Sequence[ir.Statement],
        tail: ir.Block,
    ) -> None:
        self._loc = test.loc or self._loc
        self._braces(f"if (!{self.values.get(test.condition)})", lambda: self.body(staying, tail))
        if leaving:
            start = len(self._lines)
            self._braces("", lambda: self.body(leaving, tail))
            self._lines[start - 1 : start + 1] = [(self._depth, "} else {", None)]

    def _assign(self, targets: Sequence[ir.Value], sources: Sequence[ir.Value]) -> list[str]:
        values = self.values
        return [
            f"{values.name(target)} = {values.get(source, values.held_as(target))};"
            for target, source in zip(targets, sources, strict=True)
            if target is not source
        ]

    def _leave(self, jump: ir.Break, tail: ir.Block | None) -> None:
        steps = self._assign(jump.target.results, jump.args)
        if jump.target is self._after_loop:
            steps.append("break;")
        elif jump.target is not tail or jump.condition is not ir.TRUE:
            steps.append(f"goto {self._label(jump.target)};")
        text = " ".join(steps)
        if jump.condition is not ir.TRUE:
            action = f"{{ {text} }}" if len(steps) > 1 else text
            self.line(f"if ({self.values.get(jump.condition)}) {action}")
        elif text:
            self.line(text)

    def _block(self, block: ir.Block) -> None:
        for result in block.results:
            self.declare(result)
        start = len(self._lines)
        self.body(block.body, block)
        if block in self._labels and self._is_flat:
            self._lines.append((self._depth, f"{self._labels[block]}:;", None))
        elif block in self._labels:
            # C++ lets no `goto` pass a declaration that is still in scope at the label.
            inner = [(depth + 1, text, loc) for depth, text, loc in self._lines[start:]]
            closing = f"}} {self._labels[block]}:;"
            self._lines[start:] = [(self._depth, "{", None), *inner, (self._depth, closing, None)]

    def _loop(self, loop: ir.Loop, tail: ir.Block | None) -> None:
        values = self.values
        self._loc = loop.loc or self._loc
        for param, first in zip(loop.params, loop.args, strict=True):
            self.declare(param, values.get(first, values.held_as(param)))

        def iteration() -> None:
            self.body(loop.body)
            nexts = list(loop.nexts)
            for position, following in enumerate(nexts):
                if following in loop.params[:position]:  # It is about to be overwritten.
                    nexts[position] = ir.Value(values.held_as(following))
                    self.declare(nexts[position], values.name(following))
            if steps := self._assign(loop.params, nexts):
                self.line(" ".join(steps))

        outer = self._after_loop, self.is_polling
        self._after_loop = tail
        self.is_polling = self.is_polling or contains(loop.body, {"yield"})
        self._repeat(loop, iteration)
        self._after_loop, self.is_polling = outer

    def text(self) -> str:
        """Statements from one line of Python follow one `#line`, and share a line if they can."""
        rows: list[str] = []
        file, previous = None, None
        for depth, text, loc in self._lines:
            place = loc and (depth, loc.file, loc.line)
            continues = place and place == previous and rows[-1].endswith(";")
            if continues and len(rows[-1] + text) < _MAX_ROW_WIDTH:
                rows[-1] += f" {text}"
                continue
            if loc and loc.line > 0:
                name = "" if loc.file == file else f" {string_literal(loc.file)}"
                rows.append(f"#line {loc.line}{name}")
                file = loc.file
            rows.append("  " * (depth + 1) + text)
            previous = place
        return "".join(f"{row}\n" for row in rows)


def _nests_deeper(statements: Sequence[ir.Statement], levels: int) -> bool:
    inner = (s.body for s in statements if isinstance(s, (ir.Block, ir.Loop)))
    return levels < 0 or any(_nests_deeper(body, levels - 1) for body in inner)
