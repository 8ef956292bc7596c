"""Finds the accesses to neighbouring elements, which a gang makes as one wide access.

The loads of a group are all made at the first, and its stores at the last. Nothing between them
may touch the same bytes, for this thread or for another of the gang.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewise import ir
from lanewise.backends.cpu.planning.memory.addresses import Polynomials
from lanewise.backends.cpu.planning.memory.patterns import CHUNK_BYTES, AccessPlan, Group, Member
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.ops import OPS, Effect
from lanewise.ir.walk import exits
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.aliasing import may_overlap

_MAX_STEP = 4  # Elements from one lane to the next, up to which whole vectors are shuffled.
_MAX_GATHERED_BYTES = 64
_MAX_OPEN = 16  # Groups that an access is compared with.
_MAX_STORES_PASSED = 64


def find_groups(
    function: ir.Function, plan: Plan, forms: LaneForms, accesses: dict[ir.Op, AccessPlan]
) -> list[Group]:
    finder = _Finder(plan, forms, accesses)
    finder.body(function.body)
    return [group for draft in finder.drafts if (group := finder.finished(draft))]


@dataclass(eq=False)
class _Draft:
    """A group that may still grow."""

    key: object
    scope: Sequence[ir.Statement]  # The statements that hold its first member.
    stores_before: int
    checks_before: int
    breaks_before: int
    distances: dict[ir.Op, int] = field(default_factory=dict)
    spans_check: bool = False
    spans_break: bool = False


class _Finder:
    def __init__(self, plan: Plan, forms: LaneForms, accesses: dict[ir.Op, AccessPlan]) -> None:
        self.plan, self.forms, self.accesses = plan, forms, accesses
        self.exact, self.hoped = (Polynomials(forms.certain, hope) for hope in (False, True))
        self.drafts: list[_Draft] = []
        self.loading: list[_Draft] = []
        self.storing: list[_Draft] = []
        self.stores: list[ir.Op] = []  # In each place where they may come to be made.
        self.checks = self.breaks = 0

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op):
                self._op(s, statements)
            elif isinstance(s, ir.Break):
                self.breaks += 1
                self.storing = [draft for draft in self.storing if draft.scope is not statements]
            elif isinstance(s, ir.Block):
                if self.storing and exits(s):
                    self.storing = []
                self.body(s.body)
            else:
                self.loading, self.storing = [], []
                self.body(s.body)
        self.loading = [draft for draft in self.loading if draft.scope is not statements]
        self.storing = [draft for draft in self.storing if draft.scope is not statements]

    def _op(self, op: ir.Op, scope: Sequence[ir.Statement]) -> None:
        if op.name == "check":
            self.checks += 1
        elif op.name in ("load", "store"):
            own = self._join(op, scope)
            self.storing = [
                draft
                for draft in self.storing[-_MAX_OPEN:]
                if draft is own or not any(self._collide(op, other) for other in draft.distances)
            ]
            if op.name == "store":
                self.stores += own.distances if own else [op]
        elif OPS[op.name].effect >= Effect.WRITE:
            self.loading, self.storing = [], []

    def _join(self, op: ir.Op, scope: Sequence[ir.Statement]) -> _Draft | None:
        access, (pointer, offset) = self.accesses[op], op.args[:2]
        if not access.may_be_grouped or self.forms.certain.varies(pointer):
            return None
        if access.permutation and op.name == "load":
            return None
        is_scatter = op.name == "store" and not (access.offsets or access.permutation)
        terms, distance = (self.exact if is_scatter else self.hoped).of(offset)
        stride = access.offsets and access.offsets._replace(guard=None)
        positions = access.permutation.positions if access.permutation else ()
        key = pointer, terms, stride, access.type.size, [at - positions[0] for at in positions]
        drafts = self.loading if op.name == "load" else self.storing
        like = (draft for draft in drafts[: -_MAX_OPEN - 1 : -1] if draft.key == key)
        draft = next((each for each in like if self._admits(each, op, distance, scope)), None)
        if draft is None:
            draft = _Draft(key, scope, len(self.stores), self.checks, self.breaks)
            drafts.append(draft)
            self.drafts.append(draft)
        draft.distances[op], draft.spans_check = distance, self.checks > draft.checks_before
        draft.spans_break = self.breaks > draft.breaks_before
        return draft

    def _admits(
        self, draft: _Draft, op: ir.Op, distance: int, scope: Sequence[ir.Statement]
    ) -> bool:
        size, taken = self.accesses[op].type.size, list(draft.distances.values())
        span = max(*taken, distance) - min(*taken, distance) + size
        # Chunks that follow each other share their lanes' addresses, if all are sure to be wanted.
        is_gather = op.name == "load" and not self.accesses[op].offsets
        is_long = is_gather and self.breaks == draft.breaks_before
        longest = _MAX_GATHERED_BYTES if is_long else self._longest_span(op)
        if (distance - taken[0]) % size or span > max(longest, max(taken) - min(taken) + size):
            return False
        if op.name == "store":
            permutation = self.accesses[op].permutation
            cells = set(permutation.positions if permutation else [0])
            shifted = {cell + (other - distance) // size for cell in cells for other in taken}
            return draft.scope is scope and cells.isdisjoint(shifted)
        passed = self.stores[draft.stores_before :]
        return len(passed) <= _MAX_STORES_PASSED and not any(self._collide(op, s) for s in passed)

    def _step(self, op: ir.Op) -> int:
        access = self.accesses[op]
        if not access.offsets or not access.offsets.is_fixed:
            return 0
        step, rest = divmod(access.offsets.stride, access.type.size)
        return step if not rest and abs(step) <= _MAX_STEP else 0

    def _longest_span(self, op: ir.Op) -> int:
        access = self.accesses[op]
        if access.permutation:
            return access.permutation.lanes * access.type.size
        if step := self._step(op):
            return abs(step) * access.type.size
        if op.name == "load":
            return CHUNK_BYTES
        # A stride that only the launch knows is tested there.
        is_late = access.offsets and not access.offsets.is_fixed
        spacing = CHUNK_BYTES if is_late else self._spacing(op)
        return min(CHUNK_BYTES, _MAX_STEP * access.type.size, spacing)

    def _spacing(self, op: ir.Op) -> int:
        """Two lanes have the same offset, or ones at least this far apart."""
        offsets = self.accesses[op].offsets
        return (
            abs(offsets.stride) if offsets and offsets.is_fixed else self.exact.spacing(op.args[1])
        )

    def _collide(self, first: ir.Op, second: ir.Op) -> bool:
        """Whether one may touch, in any lane, a byte that the other touches in any lane."""
        if first.args[0] is not second.args[0]:
            return may_overlap(first.args[0], second.args[0])
        (terms, x), (other_terms, y) = (self.exact.of(op.args[1]) for op in (first, second))
        if terms != other_terms or self.forms.certain.varies(first.args[0]):
            return True
        low, high = (first, second) if x <= y else (second, first)
        gap, spacing = abs(x - y), self.forms.certain.stride(first.args[1])
        spacing = self.exact.spacing(first.args[1]) if spacing is None else abs(spacing)
        reaches_next_lane = 0 < spacing < gap + self.accesses[high].type.size
        return gap < self.accesses[low].type.size or reaches_next_lane

    def finished(self, draft: _Draft) -> Group | None:
        """None if it would gain nothing."""
        first, target = next(iter(draft.distances)), self.plan.target
        size, step = self.accesses[first].type.size, self._step(first)
        lowest, count = min(draft.distances.values()), len(draft.distances)
        span = max(draft.distances.values()) - lowest + size
        if first.name == "store" and not self.accesses[first].permutation:
            can_skip = target.has_masked_store(size) and not target.masks_stores_slowly
            step = step if can_skip or count == abs(step) else 0
            if not step and span != count * size:
                return None
        if not step and count == 1:
            return None
        terms, constant = self.exact.of(first.args[1])
        members = tuple(
            Member(op, at - lowest, self.exact.of(op.args[1]) == (terms, constant + at - start))
            for start in [draft.distances[first]]
            for op, at in draft.distances.items()
        )
        is_straight = not (draft.spans_check or draft.spans_break)
        is_whole = is_straight and all(member.is_sure for member in members)
        return Group(members, span, step, draft.spans_check, is_whole)
