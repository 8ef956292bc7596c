"""Turns what the runtime noted into findings and a report."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import ir, limits
from lanewise.errors import excerpt
from lanewise.ir.reporting import Chain, chain_of
from lanewise.sanitizer import native
from lanewise.sanitizer.findings import Finding, Kind, SanitizerError, Step, StrayIndexError
from lanewise.sanitizer.instrument import EarlyUse, Site, Stray
from lanewise.sanitizer.native import Bug, Space
from lanewise.sanitizer.not_finite import NotFinite
from lanewise.sanitizer.shadow import Memory

_MAX_SHOWN = 10
_ACTIONS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}
_KINDS: dict[int, Kind] = {
    Bug.RACE: "race",
    Bug.SAME_VALUE: "same-value-store",
    Bug.UNWRITTEN: "uninitialised-read",
    Bug.DIVERGENCE: "divergent-barrier",
    Bug.EARLY_RETURN: "early-return",
    Bug.ABSENT_LANE: "warp-mask",
    Bug.UNNAMED_LANE: "warp-mask",
}
# A bug of an earlier kind is often the cause of the later ones.
_ORDER = "divergent-barrier warp-mask race uninitialised-read stray-index".split()

_WAIT_CURE = "On a GPU the load may still be running. Call its `wait()` first."
_OWN_CELL = "give each thread its own element, or use atomics"
_RACE_CURES = {
    "within a warp": "A warp's lanes do not move in step. Put syncwarp() or a barrier between the "
    f"two, {_OWN_CELL}.",
    "between warps": f"Put a barrier between the two, {_OWN_CELL}.",
    "between blocks": "No block barrier orders two blocks. Use an atomic, or two launches, or "
    "grid.sync(). A lock or a flag needs threadfence() before its release and after it is taken.",
}
_UNWRITTEN_CURES = {
    Space.SHARED: "Shared memory starts as garbage. Write each element that is read, padding "
    "included, then wait at a barrier.",
    Space.LOCAL: "A local array starts as garbage. Fill it first.",
    Space.GLOBAL: "device_array() and empty() leave garbage. Write the element first, or make the "
    "array with lw.zeros() or to_device().",
}
_BARRIER_CURE = "Move the barrier out of the branch or loop, so that all threads wait at one."
_RETURN_CURE = "Guard the work with an `if` in place of returning, so that all threads come."
_MASK_CURE = (
    "Make the call in every lane of the mask, or name only the lanes that make it: take the mask "
    "from ballot_sync() before the branch."
)
_FINITE_CURE = (
    "Guard the operation, or keep its operands in range. If it is meant to give this, wrap the "
    "launch in lw.sanitize() without `nans`."
)
_STRAY_CURE = "Guard the access, as in `if i < array.shape[0]:`."


class _Part(NamedTuple):
    """A step with what the report needs besides."""

    step: Step
    chain: Sequence[ir.Location]

    def __str__(self) -> str:
        step = self.step
        places = "\n  called from\n".join(map(excerpt, self.chain))
        head = f"thread {step.thread} of block {step.block} {step.action}"
        return f"{head}\n{places}".rstrip().replace("\n", "\n  ")


def _position(number: int, shape: Sequence[int]) -> tuple[int, ...]:
    return number % shape[0], number // shape[0] % shape[1], number // shape[0] // shape[1]


def _element(memory: Memory, address: int) -> str:
    index = memory.index_of(address)
    return f"`{memory.name}[{', '.join(map(str, index))}]`" if index else f"`{memory.name}`"


def _scope(race: native.RawFinding) -> str:
    if race.blocks[0] != race.blocks[1]:
        return "between blocks"
    warps = {native.rank_of(record) // limits.WARP_SIZE for record in race.accesses}
    return "between warps" if len(warps) > 1 else "within a warp"


class Reporter(NamedTuple):
    kernel: str
    sites: Sequence[Site]
    memories: dict[int, Memory]
    grid: Sequence[int]
    block: Sequence[int]

    def error(
        self, noted: Sequence[native.RawFinding], stray: Stray | EarlyUse | NotFinite | None
    ) -> SanitizerError:
        merged: dict[object, Finding] = {}
        races = (raw for raw in noted if raw.bug == Bug.RACE)
        racing = {(raw.object, native.site_of(access)) for raw in races for access in raw.accesses}
        for raw in noted:
            if raw.bug == Bug.UNWRITTEN and (raw.object, native.site_of(raw.accesses[0])) in racing:
                continue  # Most likely the read merely came first.
            finding = self._finding(raw)
            lines = frozenset((step.file, step.line) for step in finding.steps)
            key = finding.kind, finding.array, lines
            if first := merged.get(key):
                finding = first._replace(occurrences=first.occurrences + finding.occurrences)
            merged[key] = finding
        findings = list(merged.values())
        if stray:
            describe: Any = {
                Stray: self._stray,
                EarlyUse: self._early_use,
                NotFinite: self._not_finite,
            }
            findings.append(describe[type(stray)](*stray.args))
        findings.sort(key=lambda f: _ORDER.index(f.kind) if f.kind in _ORDER else len(_ORDER))
        count = len(findings)
        bugs = "1 bug" if count == 1 else f"{count} bugs"
        parts = [
            f"{bugs} in `{self.kernel}[{self.grid}, {self.block}]`",
            *map(_with_count, findings[:_MAX_SHOWN]),
        ]
        if count > _MAX_SHOWN:
            parts.append(f"The error's `findings` has {count - _MAX_SHOWN} more.")
        return (StrayIndexError if isinstance(stray, Stray) else SanitizerError)(
            "\n\n".join(parts), findings
        )

    def _part(self, action: str, chain: Sequence[ir.Location], rank: int, block: int) -> _Part:
        file, line = chain[0][:2] if chain else (None, None)
        thread = _position(rank, self.block)
        return _Part(Step(action, file, line, thread, _position(block, self.grid)), chain)

    def _site(self, raw: native.RawFinding, which: int) -> Site:
        return self.sites[native.site_of(raw.accesses[which])]

    def _raw_part(
        self, raw: native.RawFinding, which: int, action: str, came: bool = True
    ) -> _Part:
        chain = self._site(raw, which).chain if came else ()
        return self._part(action, chain, native.rank_of(raw.accesses[which]), raw.blocks[which])

    def _finding(self, raw: native.RawFinding) -> Finding:
        if raw.bug in (Bug.RACE, Bug.SAME_VALUE, Bug.UNWRITTEN):
            return self._memory_finding(raw)
        mask, lane = f"{raw.offset:#010x}", native.rank_of(raw.accesses[1]) % limits.WARP_SIZE
        parts = [self._raw_part(raw, 0, "waits at")]
        if raw.bug == Bug.DIVERGENCE:
            title, cure = "Threads of one block wait at different barriers", _BARRIER_CURE
            parts.append(self._raw_part(raw, 1, "waits at"))
        elif raw.bug == Bug.EARLY_RETURN:
            title, cure = "A thread returns before a barrier", _RETURN_CURE
            parts.append(self._raw_part(raw, 1, "has returned", came=False))
        elif raw.bug == Bug.UNNAMED_LANE:
            title = f"The mask {mask} leaves out lane {lane}, which makes the call"
            cure = _MASK_CURE
        else:
            title, cure = f"The mask {mask} names lane {lane}, which is absent", _MASK_CURE
            waits = native.site_of(raw.accesses[1]) != native.NO_SITE
            parts.append(self._raw_part(raw, 1, "waits at" if waits else "does not come", waits))
        return _assemble(_KINDS[raw.bug], title, parts, cure, raw.count)

    def _memory_finding(self, raw: native.RawFinding) -> Finding:
        memory = self.memories[raw.object]
        address = memory.address + raw.offset
        subject = f"{_element(memory, address)} in {memory.space.name.lower()} memory"

        def part(which: int) -> _Part:
            site = self._site(raw, which)
            aliases = (self.memories[n] for n in sorted(site.objects) if n in self.memories)
            holders = (m for m in aliases if m.space is memory.space and m.index_of(address))
            through = memory if raw.object in site.objects else next(holders, memory)
            action = f"{_ACTIONS[site.operation]} {_element(through, address)}"
            return self._raw_part(raw, which, action)

        if raw.bug == Bug.UNWRITTEN:
            title, parts = f"Uninitialised read of {subject}", [part(0)]
            cure = _UNWRITTEN_CURES[memory.space]
        else:
            scope = _scope(raw)
            title, parts = f"Data race on {subject}, {scope}", [part(0), part(1)]
            cure = _RACE_CURES[scope]
            if raw.bug == Bug.SAME_VALUE:
                title = f"Unordered stores of one value to {subject}, {scope}"
                cure = "Let one thread store it, or use an atomic."
        finding = _assemble(_KINDS[raw.bug], title, parts, cure, raw.count)
        return finding._replace(array=memory.name, element=memory.index_of(address))

    def _early_use(
        self, access: ir.Op, loads: Sequence[Any], which: int, rank: int, *index: int
    ) -> Finding:
        block = (index[2] * self.grid[1] + index[1]) * self.grid[0] + index[0]
        places = {
            "starts its load at": loads[which].loc,
            f"{_ACTIONS[access.name]} it at": access.loc,
        }
        parts = [
            self._part(action, [loc] if loc else [], rank, block) for action, loc in places.items()
        ]
        return _assemble(
            "race", "A tile is used before the wait for its load", parts, _WAIT_CURE, 1
        )

    def _not_finite(
        self, template: str, chain: Chain, rank: int, block: int, result: float, *operands: float
    ) -> Finding:
        part = self._part(f"computes {template.format(*operands)} = {result}", chain, rank, block)
        title = f"{'A NaN' if math.isnan(result) else 'An infinity'} is made from finite operands"
        return _assemble("not-finite", title, [part], _FINITE_CURE, 1)

    def _stray(self, fault: ir.Fault, rank: int, block: int, *values: int) -> Finding:
        part = self._part("uses it", chain_of(fault, values), rank, block)
        title = f"Stray index: {fault.message.format(*values)}"
        name = re.search("`(.*)`", fault.message)
        finding = _assemble("stray-index", title, [part], _STRAY_CURE, 1)
        return finding._replace(array=name[1] if name else None, element=values[:1])


def _with_count(finding: Finding) -> str:
    if finding.occurrences == 1:
        return finding.message
    return f"{finding.message}\n  Seen {finding.occurrences:,} times."


def _assemble(kind: Kind, title: str, parts: Sequence[_Part], cure: str, count: int) -> Finding:
    message = "\n  ".join([title, *map(str, parts), *textwrap.wrap(cure, 90)])
    return Finding(kind, None, None, tuple(part.step for part in parts), count, message)
