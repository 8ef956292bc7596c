"""Makes each access name its array. A pointer that is chosen at run time becomes a number."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operands, walk
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.transforms.simplify import tidy


def _is_array(pointer: ir.Value) -> bool:
    return isinstance(pointer, ir.Parameter) or ir.made_by(pointer, "allocate") is not None


def name_arrays(kernel: ir.Function) -> ir.Function:
    statements = walk(kernel.body)
    pointers = {v for s in statements for v in operands(s) if v.type.is_pointer}
    is_merged = any(copy.type.is_pointer for s in statements for copy, _ in copies(s))
    if all(map(_is_array, pointers)) and not is_merged:
        return kernel
    return tidy(_Numbering(statements).run(kernel))


def _plain(value: ir.Value) -> ir.Value:
    return ir.Value(ir.I32 if value.type.is_pointer else value.type)


class _Numbering(ir.Rewriter):
    def __init__(self, statements: Sequence[ir.Statement]) -> None:
        super().__init__()
        self.numbers: dict[ir.Value, ir.Const] = {}
        self.sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        for s in statements:
            pairs = list(copies(s))
            if isinstance(s, ir.Op) and s.name in ("select", "cast"):
                pairs = [(s.results[0], arg) for arg in s.args]
            for copy, source in pairs:
                if copy.type.is_pointer and source.type.is_pointer:
                    self.sources[copy].append(source)

    def value(self, value: ir.Value) -> ir.Value:
        if value.type.is_pointer and (_is_array(value) or isinstance(value, ir.Const)):
            return self.numbers.setdefault(value, ir.const(ir.I32, len(self.numbers)))
        return super().value(value)

    def mapped(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        return list(map(self.value, values))

    def block(self, block: ir.Block) -> None:
        copy = self.blocks[block] = ir.Block(list(map(_plain, block.results)))
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(block.results, copy.results)

    def op(self, op: ir.Op) -> None:
        takes_pointer = any(arg.type.is_pointer for arg in op.args)
        gives_pointer = any(result.type.is_pointer for result in op.results)
        if op.name == "allocate":
            return
        if not takes_pointer and not gives_pointer:
            super().op(op)
        elif op.name in ("select", "cast") and takes_pointer and gives_pointer:
            args = self.mapped(op.args)
            self.bind(op.results, [self.b.op("select", *args) if args[1:] else args[0]])
        elif gives_pointer or op.name not in (*ACCESSES, "extern"):
            raise CompileError("a tape cannot follow an address that is used as a number", op.loc)
        else:
            self.bind(op.results, self.for_each_array(op, []))

    def for_each_array(self, op: ir.Op, chosen: list[ir.Value]) -> Sequence[ir.Value]:
        """Emits the operation, whose first operands are settled, for all that the others may be."""
        b = self.b
        if len(chosen) == len(op.args):
            return b.emit(op.name, chosen, [result.type for result in op.results], op.attr)
        arg = op.args[len(chosen)]
        if not arg.type.is_pointer:
            return self.for_each_array(op, [*chosen, self.value(arg)])
        origins = reachable([arg], self.sources.__getitem__)
        arrays = sorted(filter(_is_array, origins), key=lambda array: array.serial)
        done = ir.Block(list(map(_plain, op.results)))
        with b.inside(done):
            for array in arrays:
                is_it = b.op("eq", self.value(arg), self.value(array))
                with b.only_if(ir.TRUE if array is arrays[-1] else is_it):
                    if declaration := array.op:
                        (array,) = b.emit("allocate", (), (array.type,), declaration.attr)
                    b.leave(done, self.for_each_array(op, [*chosen, array]))
            b.leave(done, [ir.const(result.type, 0) for result in done.results])
        return done.results
