"""Tells the functions that stay calls what all their callers agree on.

A constant takes its parameter's place. A parameter of the kernel becomes the function's own, so
that its role, its range and its aliasing are known there. Other integers get their ranges.
"""

from __future__ import annotations

from functools import reduce

from lanewise import ir
from lanewise.ir.walk import functions, operations
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import union
from lanewise.passes.analysis.ranges import Ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.inline import recursive_functions


def propagate_arguments(kernel: ir.Function, assumptions: Assumptions) -> ir.Function:
    """Gives the kernel itself if it makes no calls, or has recursion."""
    callers_first = functions(kernel)[::-1]
    if len(callers_first) == 1 or recursive_functions(kernel):
        return kernel
    driver.count(Pass.ARGUMENTS)
    sites: dict[ir.Function, list[ir.Op]] = {}
    ranges: dict[ir.Op, list[ir.Range]] = {}  # Of each call's arguments.
    root = ir.Rewriter().run(kernel)
    for function in callers_first:
        if function is not kernel and function not in sites:
            continue  # A constant has cut off all its calls.
        copy = root if function is kernel else _specialised(function, sites[function], ranges)
        if calls := [op for op in operations(copy.body) if op.name == "call"]:
            ranges |= Ranges(copy, assumptions).arguments
        for call in calls:
            sites.setdefault(call.callee, []).append(call)
    return root


def _specialised(
    function: ir.Function, calls: list[ir.Op], ranges: dict[ir.Op, list[ir.Range]]
) -> ir.Function:
    """It changes the calls, which belong to new copies of their functions."""
    rewriter = ir.Rewriter()
    passed: dict[tuple[ir.Value, ...], ir.Value] = {}  # By what the calls give for it.
    for position, param in enumerate(function.params):
        column = tuple(call.args[position] for call in calls)
        common = column[0] if len(set(column)) == 1 else None
        if isinstance(common, ir.Parameter):
            for word in (common, *common.extents, *common.strides):
                passed[(word,) * len(calls)] = word
        elif not isinstance(common, ir.Const) and column not in passed:
            own = passed[column] = ir.Value(param.type)
            if param.type.is_integer:
                own.range = reduce(union, (ranges[call][position] for call in calls))
        rewriter.values[param] = passed.get(column, column[0])
    copy = rewriter.run(function)
    copy.params = tuple(passed.values())
    for number, call in enumerate(calls):
        call.args, call.attr = tuple(column[number] for column in passed), copy
    return copy
