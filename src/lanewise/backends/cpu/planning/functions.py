"""All that is decided about a function before it is emitted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.planning import streaming
from lanewise.backends.cpu.planning.accesses import AccessPlan, plan_accesses
from lanewise.backends.cpu.planning.fast_copies import FastCopy, fast_copies, has_rows
from lanewise.backends.cpu.planning.memory.arrangements import Arrangements
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.planning.privatisation import privatised
from lanewise.ir.walk import used_in
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.narrowing import narrow_values
from lanewise.passes.analysis.uniformity import Stride
from lanewise.passes.catalogue import Pass


class FunctionPlan(NamedTuple):
    function: ir.Function
    forms: LaneForms
    arrangements: Arrangements
    narrow: set[ir.Value]  # The 64-bit integers whose lanes have 32 bits.
    used: set[ir.Value]
    accesses: dict[ir.Op, AccessPlan]
    fast_copies: dict[ir.Threads, FastCopy]


def plan_function(
    function: ir.Function, plan: Plan, given: Mapping[ir.Value, Stride] = {}
) -> FunctionPlan:
    """`given` has the strides of the parameters that are not uniform."""
    forms, narrow = plan.lane_forms(function, given), set[ir.Value]()
    if plan.width > 1:
        narrow = narrow_values(function.body, function.results, plan.assumptions.small_sizes)
    arrangements = Arrangements(function.body, forms, plan.width)
    accesses = plan_accesses(function, plan, forms, arrangements)
    used = used_in(function.body).union(function.results)
    return FunctionPlan(function, forms, arrangements, narrow, used, accesses, {})


def plan_gang_kernel(kernel: ir.Function, plan: Plan) -> FunctionPlan:
    """Adds what can be done only by an entry point that loops over gangs."""
    copies = fast_copies(kernel, plan) if has_rows(kernel, plan) else {}
    # The analyses see the fast copies as more regions. All that those use from outside is uniform.
    with_copies = ir.Function(kernel.name, kernel.params)
    with_copies.body = [*(copy.region for copy in copies.values()), *kernel.body]
    cuts_gangs = any(copy.cuts_gangs for copy in copies.values())
    planned = plan_function(with_copies, plan._replace(cuts_gangs=cuts_gangs))
    accesses = planned.accesses
    if driver.allows(Pass.STREAMING):
        for op in streaming.streamed_stores(kernel, plan):
            accesses[op] = accesses[op]._replace(is_streamed=True)
    if driver.allows(Pass.PREFETCHING):
        loads = streaming.prefetched_loads(kernel, plan, accesses)
        for op, distance in (loads | streaming.prefetched_stores(kernel, plan)).items():
            factor, steps = streaming.leap(kernel, op, plan) or (distance, ())
            accesses[op] = accesses[op]._replace(prefetch_distance=factor, prefetch_steps=steps)
    if driver.allows(Pass.PRIVATISATION):
        for op, how in privatised(kernel, plan, planned.used).items():
            accesses[op] = accesses[op]._replace(privatisation=how)
    for copy in copies.values():
        for op in accesses.keys() & copy.originals.keys():
            given = accesses[copy.originals[op]]
            accesses[op] = accesses[op]._replace(
                is_streamed=given.is_streamed,
                prefetch_distance=given.prefetch_distance,
                prefetch_steps=given.prefetch_steps,
                privatisation=given.privatisation,
            )
    return planned._replace(function=kernel, fast_copies=copies)
