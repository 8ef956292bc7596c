"""Compiles one function for its argument types. A recursive one is compiled until they settle."""

from __future__ import annotations

from itertools import zip_longest

from lanewise.errors import CompileError
from lanewise.frontend.python.context import FunctionContext
from lanewise.frontend.python.control import ControlFlow, is_same, unified
from lanewise.frontend.python.flow import flow_graph
from lanewise.frontend.python.program import Instance, Key, Program
from lanewise.language.types import none, unify
from lanewise.language.values import make_tuple, split, zero

_MAX_RECURSIVE_ATTEMPTS = 8


def compile_instance(program: Program, key: Key, instance: Instance, is_library: bool) -> None:
    function, code = instance.function, key.source.py_func.__code__
    entry = flow_graph(code, not key.options.raises)
    pairs = zip_longest(key.constants, function.params)
    values = split(key.types, [constant or param for constant, param in pairs])
    arguments = dict(zip(key.names, values, strict=True))
    for _ in range(_MAX_RECURSIVE_ATTEMPTS):
        function.body = []
        ctx = FunctionContext(
            program, key.source, key.options, function.body, key.call_site, is_library
        )
        control = ControlFlow(ctx, key.result)
        result, lasting = control.translate(entry, arguments)
        found = result.type if result else instance.result
        if found is None and not control.errors:
            found = none  # It never returns.
        assumed = instance.result if instance.is_recursive else None
        wider = found and unify(assumed or found, found)
        effects = dict(instance.effects)
        for box, value in lasting.items():
            if box in effects or not is_same(arguments.get(box), value):
                effects[box] = unified(box, [effects.get(box, value.type), value.type])
        is_news = (wider, effects) != (instance.result, instance.effects)
        instance.effects = effects
        if instance.is_recursive and wider and is_news:
            # The recursive calls assumed another type, and so did what they called.
            instance.result = wider
            program.forget_from(key)
            program.instances[key] = instance
            continue
        if control.errors:
            raise control.errors[0]
        if wider is None:
            break
        instance.result = wider
        outputs = [(result, wider), *((lasting.get(box), t) for box, t in effects.items())]
        converted = [ctx.convert(v, type) if v else zero(type) for v, type in outputs]
        function.results = make_tuple(converted).parts
        function.may_fuse = key.options.fma
        return
    raise CompileError(
        f"the type of `{code.co_name}`'s result changes with each recursive call",
        entry.instructions[0].loc,
    )
