"""The functions that stay calls after LLVM's inlining, and which of them call which."""

from __future__ import annotations

from functools import cache, cached_property

from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.llvm.module import Module
from lanewise.frontend.cxx.translation.llvm.preparation import ENTRY, function_pointers
from lanewise.ir.walk import postorder


class CallGraph:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.callees = cache(self._callees)
        self.has_indirect_calls = False
        self.functions = self.reached(module.function(ENTRY))
        self.recursive = {
            function
            for function in self.functions
            if any(function in self.reached(callee) for callee in self.callees(function))
        }

    @cached_property
    def pointed_at(self) -> list[str]:
        """The functions whose addresses are taken, and the tables of them."""
        return list(function_pointers(self.module))

    def reached(self, function: llvm.Function) -> list[llvm.Function]:
        """With the function itself."""
        return postorder(function, self.callees)

    def targets(self, call: llvm.Value) -> list[llvm.Function]:
        """A call through a pointer may reach any function of its type whose address is taken."""
        module = self.module
        if call.callee:
            return [module.function(call.callee)] if call.callee in module.definitions else []
        self.has_indirect_calls = True
        symbols = (symbol for symbol in self.pointed_at if symbol in module.definitions)
        return [
            module.function(symbol) for symbol in symbols if fits(call, module.signature(symbol))
        ]

    def _callees(self, function: llvm.Function) -> list[llvm.Function]:
        calls = (each for each in function.instructions if each.opcode == "call")
        return list(dict.fromkeys(target for call in calls for target in self.targets(call)))


def fits(call: llvm.Value, function: llvm.Function) -> bool:
    given = [call.type, *(argument.type for argument in call.operands[1:])]
    wanted = [function.result, *(param.type for param in function.params)]
    return list(map(str, given)) == list(map(str, wanted))
