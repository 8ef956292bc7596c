"""The memory of `__device__` and `__constant__` variables, which is always on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx.interface.declarations import Variable
from lanewise.frontend.cxx.translation import Pointer
from lanewise.frontend.cxx.unit import Unit
from lanewise.language import types as t
from lanewise.language.launch_time import Captured

NDArray = np.ndarray[Any, Any]


class Variables:
    """Those of one source. All of its units share them."""

    def __init__(self) -> None:
        self.memory: dict[str, NDArray] = {}  # The bytes of each, by symbol.
        self._arrays: dict[tuple[str, bool], NDArray] = {}

    def bytes_of(self, unit: Unit, variable: Variable) -> NDArray:
        """They start as the initialiser has them."""
        if variable.symbol not in self.memory:
            initial = np.frombuffer(unit.program.initial_bytes(variable.symbol), np.uint8)
            memory = np.zeros(variable.type.size, np.uint8)
            memory[: len(initial)] = initial[: len(memory)]
            self.memory[variable.symbol] = memory
        if len(self.memory[variable.symbol]) != variable.type.size:
            raise CompileError(
                f"`{variable.name}` has changed its size, so an included file must have changed; "
                "make a new module",
                variable.location,
            )
        return self.memory[variable.symbol]

    def array(self, unit: Unit, variable: Variable, is_writable: bool) -> NDArray:
        """With the variable's dtype and shape, and always the same object."""
        key, memory = (variable.symbol, is_writable), self.bytes_of(unit, variable)
        if key not in self._arrays:
            dtype = variable.type.dtype
            self._arrays[key] = memory.view(dtype.base).reshape(dtype.shape)
            self._arrays[key].flags.writeable = is_writable
        return self._arrays[key]

    def captured(self, unit: Unit, b: ir.Builder, symbol: str) -> Pointer:
        """A pointer to a variable, which launches pass as they do a captured array."""
        variable = _defined(unit, symbol, b.loc)
        array = self.array(unit, variable, not variable.is_constant)
        type = t.ArrayType(t.element_type(array.dtype), array.ndim, "C", variable.is_constant)
        mark = Captured(
            array, type, (*array.shape, *array.strides), variable.location, variable.name
        )
        (base,) = b.emit("extern", (), (ir.GLOBAL,), mark)
        return _whole(base, variable, variable.is_constant)

    def frozen(self, unit: Unit, b: ir.Builder, symbol: str) -> Pointer:
        """A pointer to a copy of its present value, for code that no launch from Python runs."""
        variable = _defined(unit, symbol, b.loc)
        content = self.bytes_of(unit, variable).tobytes()
        memory = ir.Allocation(ir.CONSTANT, len(content), content, variable.name)
        (base,) = b.emit("allocate", (), (ir.CONSTANT,), memory)
        return _whole(base, variable, True)


def _defined(unit: Unit, symbol: str, loc: ir.Location | None) -> Variable:
    if symbol not in unit.declarations.variables:
        raise CompileError(f"the variable `{symbol}` is declared, but not defined", loc)
    return unit.declarations.variables[symbol]


def _whole(base: ir.Value, variable: Variable, is_readonly: bool) -> Pointer:
    start, end = ir.const(ir.I64, 0), ir.const(ir.I64, variable.type.size)
    return Pointer(base, start, end, variable.name, is_readonly)
