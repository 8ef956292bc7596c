"""Where a compilation starts: a kernel, a device function on its own, or one that they call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from lanewise import ir, limits
from lanewise.errors import CompileError, add_caller, as_compile_error
from lanewise.frontend.python.asserts import code_as_written
from lanewise.frontend.python.calls import bind, library_function
from lanewise.frontend.python.context import FunctionContext
from lanewise.frontend.python.control import ControlFlow, is_same, unified
from lanewise.frontend.python.flow import flow_graph
from lanewise.frontend.python.program import Instance, Key, Program
from lanewise.ir.depth import room_to_recurse
from lanewise.ir.reporting import add_call_chains
from lanewise.ir.walk import all_operations
from lanewise.language.functions import JitFunction, Options
from lanewise.language.types import Type, none, unify
from lanewise.language.values import Value, make_tuple, split, zero

_MAX_RECURSIVE_ATTEMPTS = 8


def _wrap(
    source: JitFunction,
    options: Options,
    build: Callable[[FunctionContext], tuple[Sequence[ir.Value], Value]],
    program: Program,
) -> tuple[ir.Function, Value]:
    """A function whose body `build` emits. Errors leave without the compiler's traceback."""
    body: list[ir.Statement] = []
    start = source._location
    try:
        with room_to_recurse():
            params, result = build(FunctionContext(program, source, options, body, start))
    except RecursionError:
        raise CompileError("the kernel is nested too deeply to compile", start) from None
    except Exception as problem:
        error = as_compile_error(problem)
        if not error._chain:
            add_caller(error, start)
        raise CompileError(error._reason, *error._chain) from error.__cause__
    program.commit()
    function = ir.Function(source.__name__, params)
    function.body, function.results = body, result.parts
    return function, result


def compile_function(
    function: JitFunction | Callable[..., Any], types: Sequence[Type], options: Options
) -> tuple[ir.Function, Type]:
    """The IR of a device function and its result type. A plain function counts as library code."""
    source = function if isinstance(function, JitFunction) else library_function(function)

    def build(ctx: FunctionContext) -> tuple[Sequence[ir.Value], Value]:
        params = [ir.Value(leaf) for type in types for leaf in type.leaves]
        return params, ctx.call(function, *split(types, params))

    compiled, result = _wrap(source, options, build, new_program())
    return compiled, result.type


def compile_kernel(
    source: JitFunction, types: Sequence[Type], options: Options, program: Program | None = None
) -> ir.Kernel:
    """The IR of a kernel for arguments of exactly these types. `options` are its defaults."""
    options = options._replace(**source._options)
    params = ir.Parameters()

    def build(ctx: FunctionContext) -> tuple[Sequence[ir.Value], Value]:
        arguments = [Value(type, type.receive(params.declare)) for type in types]
        bound = bind(ctx, source, arguments, {})
        return params, ctx.calls.call_exactly(source, bound, none, False)

    return as_kernel(_wrap(source, options, build, program or new_program())[0], options)


def new_program() -> Program:
    """Another front end needs one too, for rules that call Python functions."""
    return Program(_compile_instance)


def as_kernel(function: ir.Function, options: Options) -> ir.Kernel:
    """Gives the function's faults their callers and numbers, and holds its memory to the limits."""
    with room_to_recurse():
        add_call_chains(function)
        ops = list(all_operations(function))
    faults = tuple(op.fault for op in ops if op.name == "check")
    for position, fault in enumerate(faults):
        fault.number = position
    _check_memory(ops)
    return ir.Kernel(function, faults, options.fastmath)


def _check_memory(ops: Sequence[ir.Op]) -> None:
    for space, limit in ((ir.SHARED, limits.MAX_SHARED_BYTES), (ir.LOCAL, limits.MAX_LOCAL_BYTES)):
        total = 0
        for op in ops:
            if op.name == "allocate" and op.memory.space is space:
                total += op.memory.size or 0
                if total > limit:
                    raise CompileError(
                        f"with this array the kernel takes {total} bytes of {space} memory; "
                        f"the limit is {limit}",
                        op.loc,
                    )


def _compile_instance(program: Program, key: Key, instance: Instance, is_library: bool) -> None:
    """One function for its argument types. A recursive one is compiled until they settle."""
    function, code = instance.function, code_as_written(key.source.py_func.__code__)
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
