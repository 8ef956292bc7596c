"""Tells the user, line by line, what keeps a kernel from running faster on the CPU."""

from __future__ import annotations

import html
import linecache
import os
from collections.abc import Iterator
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu import lowering
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.device import CPU
from lanewise.backends.cpu.planning.accesses import Pattern, plan_accesses
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.target import host
from lanewise.backends.cpu.tuning import Record
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import all_operations, exits, functions, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.pipeline import optimise
from lanewise.passes.transforms.inline import recursive_functions

_REMEDIES = {
    "gather": "let neighbouring threads use neighbouring elements: the thread's index goes last",
    "divergence": "give neighbouring threads like work, for example by sorting the input",
    "spill": "compute it after the barrier, or keep fewer values across barriers",
    "float64": 'pass literals="float32" to jit, or write literals as float32(0.5)',
    "wait": "threads that must wait go on as scalar code, so let few take a lock, or use atomics",
    "one lane": "use a loop in place of recursion, and index a local array only as its own type",
    "general path": "have all threads reach each barrier, and whole warps each warp operation",
}
_MODES = {
    Mode.ROWS: "blocks merged into rows",
    Mode.BLOCKS: "block by block",
    Mode.THREADS: "one thread at a time",
    Mode.COOPERATIVE: "one thread at a time, all blocks at once",
}
_Found = Iterator[tuple[ir.Location | None, str, str]]


class Finding(NamedTuple):
    """`kind` is one of gather, divergence, spill, float64, wait, one lane and general path."""

    file: str
    line: int
    kind: str
    message: str
    remedy: str


class Explanation(NamedTuple):
    """How a kernel runs on the CPU, from `kernel.explain`. Print it for a report.

    `summary` is the report's first line, and `lane_width` the number of threads that run in one
    vector. Each of the `findings` has a `file`, a `line`, a `kind`, a `message` and a `remedy`.
    """

    summary: str
    lane_width: int
    findings: list[Finding]

    def __repr__(self) -> str:
        lines, place = [self.summary], None
        for finding in self.findings:
            if place != (place := (finding.file, finding.line)):
                lines.append(f"{finding.file}:{finding.line}: {linecache.getline(*place).strip()}")
            lines += [f"    {finding.kind}: {finding.message}", f"        {finding.remedy}"]
        return "\n".join(lines if self.findings else [*lines, "nothing holds it back"])

    def _repr_html_(self) -> str:
        """For notebooks."""

        def cell(text: str, style: str = "") -> str:
            return f'<td style="text-align: left; {style}">{html.escape(text)}</td>'

        rows = []
        for file, line, kind, message, remedy in self.findings:
            source = linecache.getline(file, line).strip()
            place = cell(f"{os.path.basename(file)}:{line}")
            code = cell(source, "font-family: monospace")
            rows.append(f"<tr>{place}{code}{cell(f'{kind}: {message}')}{cell(remedy)}</tr>")
        findings = f"<table>{''.join(rows)}</table>" if rows else "<p>Nothing holds it back.</p>"
        # The classes keep MathJax from reading a pair of dollar signs as a formula.
        summary = f"<pre>{html.escape(self.summary)}</pre>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{summary}{findings}</div>'


def explain(kernel: ir.Kernel, assumptions: Assumptions) -> Explanation:
    record = CPU._record(kernel, assumptions)
    with driver.counting() as counts:
        lowered, plan = lowering.lower(kernel, assumptions, host(), record.overrides)
    function = optimise(kernel, assumptions)
    annotate_ranges(function, assumptions)
    found = [*_widenings(kernel), *_reasons_for_one_lane(function)]
    if not plan.has_gangs:
        found += _waits(function)
    else:
        # A scalar kernel is explained by what its lanes would have met.
        lanes = plan._replace(width=plan.width if plan.width > 1 else plan.target.register_lanes)
        found += [*_lane_troubles(function, lanes), *_spills(lowered)]
    if counts[Pass.RETRIES]:
        yields = (op for op in operations(function.body) if op.name == "yield")
        found += [(op.loc, "wait", "this loop may wait for another thread") for op in yields]
    findings = {
        Finding(loc.file, loc.line, kind, text, _REMEDIES[kind]) for loc, kind, text in found if loc
    }
    how = f"{record.best or plan.name} ({plan.target.description}), {_MODES[plan.mode]}"
    summary = f"{kernel.function.name}: {how}{_times(record)}"
    return Explanation(summary, plan.width, sorted(findings))


def _times(record: Record) -> str:
    others = [
        f"\n    {name} took {time / record.times[record.best]:.2f} times as long on your launches"
        for name, time in record.times.items()
        if name != record.best
    ]
    return "".join(others)


def _lane_troubles(function: ir.Function, plan: Plan) -> _Found:
    forms = plan.lane_forms(function)
    for op, access in plan_accesses(function, plan, forms).items():
        if access.is_sparse:
            name = "" if op.name == "atomic" else op.element.array_name
            array = name and f" of `{name}`"
            pattern = "scattered" if access.pattern is Pattern.GATHER else "strided"
            yield op.loc, "gather", f"the {op.name}{array} is {pattern}, so it goes lane by lane"
    repeated = {s for loop in walk(function.body) if isinstance(loop, ir.Loop) for s in exits(loop)}
    for s in forms.usual.divergent_breaks:
        if forms.usual.varies(s.condition) and s in repeated:
            yield s.loc, "divergence", "the loop runs until its slowest lane is done"
        elif forms.usual.varies(s.condition):
            yield s.loc, "divergence", "lanes branch apart, so both sides run"


def _reasons_for_one_lane(function: ir.Function) -> _Found:
    recursive = recursive_functions(function)
    for op in all_operations(function):
        if op.name == "call" and op.callee in recursive:
            yield (
                op.loc,
                "one lane",
                "recursion needs a stack for each thread, so the code is scalar",
            )
        elif op.name == "reinterpret_local":
            yield (
                op.loc,
                "one lane",
                "a local array is viewed as another type, so the code is scalar",
            )


def _spills(lowered: ir.Function) -> _Found:
    for op in operations(lowered.body):
        if op.name == "store" and op.element.ignores_mask and op.args[0].type is ir.LOCAL:
            source = op.args[2].op
            loc = source.loc if source else None
            what = "a value made here is kept in memory across a barrier or a stride loop"
            yield loc, "spill", what


def _waits(function: ir.Function) -> _Found:
    for op in operations(function.body):
        if op.name == "yield":
            yield op.loc, "general path", "this loop waits for another thread"
        elif op.name in SYNC:
            yield op.loc, "general path", "threads may meet here out of step"


def _widenings(kernel: ir.Kernel) -> _Found:
    for op in all_operations(kernel.function):
        if op.name in ("add", "sub", "mul", "div", "pow") and op.results[0].type is ir.F64:
            casts = (ir.made_by(arg, "cast") for arg in op.args)
            if any(cast and cast.args[0].type is ir.F32 for cast in casts):
                yield op.loc, "float64", "float32 data is widened, which halves the lanes"
    statements = (s for function in functions(kernel.function) for s in walk(function.body))
    for loop in (s for s in statements if isinstance(s, ir.Loop)):
        casts = (ir.made_by(arg, "cast") for arg in loop.args if arg.type is ir.F64)
        if any(cast and cast.args[0].type is ir.F32 for cast in casts):
            yield loop.loc, "float64", "this loop makes a float32 variable a float64"
