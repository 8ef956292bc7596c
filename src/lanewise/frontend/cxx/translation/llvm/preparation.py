"""Cuts out what one function reaches, and has LLVM inline it and put its variables in SSA form.

No other pass of LLVM's runs: they would thread jumps, copy barriers and lose the structure.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.frontend.cxx.translation.llvm.module import DEFINITION, NAME, Module
from lanewise.ir.walk import postorder

ENTRY = "__lw_entry"
_MAX_GROWTH = 20_000  # Lines that the copies of one function may add, before it stays a call.
_MENTION = re.compile(rf"@({NAME})(\(?)")
_INDIRECT_CALL = re.compile(rf"^  (?:\S+ = )?call [^@\n]*? %{NAME}\(", re.MULTILINE)
_INLINING = re.compile(r"(?<= )(?:noinline|alwaysinline|optnone) ")
_ATTRIBUTE_GROUP = re.compile(r"^attributes #.*$", re.MULTILINE)
_PASSES = ("always_inliner", "sroa") * 3  # SROA turns some calls through pointers into plain ones.


def prepare(module: Module, entry: str) -> Module:
    """`entry` is the text of one more function, named `ENTRY`."""
    texts = {**module.variables, **module.definitions, ENTRY: entry}

    @cache
    def mentions(symbol: str) -> list[str]:
        found = (name for name, _ in _MENTION.findall(texts[symbol]) if name in texts)
        return list(found)[symbol not in module.variables :]  # A function names itself first.

    reached = postorder(ENTRY, mentions)
    if any(_INDIRECT_CALL.search(texts[symbol]) for symbol in reached):
        roots = [ENTRY, *function_pointers(module)]
        reached = postorder("", lambda symbol: mentions(symbol) if symbol else roots)[:-1]
    sites = Counter(name for symbol in reached for name in mentions(symbol))
    sizes: dict[str, int] = {}  # Of each function that is inlined, with its callees.
    for symbol in reached:
        size = texts[symbol].count("\n") + sum(sizes.get(name, 0) for name in mentions(symbol))
        if symbol in module.definitions and size * (sites[symbol] - 1) <= _MAX_GROWTH:
            sizes[symbol] = size

    def edited(definition: re.Match[str]) -> str:
        symbol = definition[1]
        if symbol not in sites:
            return f"declare void @{symbol}()"
        head, newline, body = definition[0].partition("\n")
        head = head.replace(" ptx_kernel ", " ", 1).replace(" linkonce_odr ", " weak_odr ", 1)
        if symbol in sizes:
            head = re.sub(r" (#\d+)", r" alwaysinline \1", head, count=1)
        return head + newline + body

    text = _ATTRIBUTE_GROUP.sub(lambda group: _INLINING.sub("", group[0]), module.text)
    return Module(_simplified(f"{DEFINITION.sub(edited, text)}\n{entry}\n"))


def function_pointers(module: Module) -> Iterable[str]:
    """The functions whose addresses are taken anywhere, and the constant tables that hold some.

    One kernel may store such an address for another to call.
    """
    found: dict[str, None] = {}
    for symbol, text in (*module.definitions.items(), *module.variables.items()):
        for name, is_called in _MENTION.findall(text):
            head = module.definitions.get(name, "").partition("\n")[0]
            if head and not is_called and " ptx_kernel " not in head:
                found[name] = None
                if symbol in module.variables and module.variable(symbol).is_constant:
                    found[symbol] = None
    return found


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine()


def _simplified(text: str) -> str:
    module = llvm.parse_assembly(text, llvm.create_context())
    passes = llvm.create_new_module_pass_manager()
    for name in (*_PASSES, "dead_code_elimination"):
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))
    return str(module)
