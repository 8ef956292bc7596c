"""One backward pass over a tape's steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.errors import warn_user
from lanewise.gradients.history import sweeps
from lanewise.gradients.history.journal import Journal
from lanewise.gradients.history.past import Past
from lanewise.gradients.history.regions import NO_REGION, Regions
from lanewise.gradients.history.spans import Span, new_span
from lanewise.gradients.steps import Plan, Step
from lanewise.gradients.tallies import Tallies
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView, wrap

_REMEDY = (
    "A tape sees only launches, and the copies and fills of an lw.Array, such as "
    "`lw.asarray(a).fill(0)`. Make the change with one of those, or in a new array"
)


class BackwardPass:
    def __init__(
        self,
        steps: Sequence[Step],
        journal: Journal,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        is_careful: bool,
    ) -> None:
        self._steps, self._journal = steps, journal
        self._inputs, self._outputs, self._is_careful = inputs, outputs, is_careful
        self._starts, self._ends = list(map(Span.of, inputs)), list(map(Span.of, outputs))
        distinct = dict.fromkeys(steps)  # A launch that is repeated is one step.
        windows = (span for step in distinct for span in step.windows)
        self._regions = Regions([*windows, *self._starts, *self._ends])
        self._numbers = {step: list(map(self._region, step.windows)) for step in distinct}
        self._of_inputs = list(map(self._region, self._starts))
        self._of_outputs = list(map(self._region, self._ends))
        self._past = Past(self._regions)
        self._shadows: dict[int, Span] = {}
        self._after: dict[int, Span] = {}  # By window, for the step at hand.

    def _region(self, span: Span) -> int:
        return self._regions.number(span) if span.nbytes else NO_REGION

    def run(self, seeds: Sequence[Array]) -> list[Array]:
        journal, past = self._journal, self._past
        since, until = self._varied_since(), self._useful_until()
        plans = self._plans(since, until)
        active = {plan: step for step, plan in zip(self._steps, plans, strict=True) if plan}
        needed = (step.windows[n] for plan, step in active.items() for n in plan.needed)
        journal.verify([*needed, *self._ends])
        self._warn_of_numbers(plans, since)

        changed = {self._numbers[step][n] for plan, step in active.items() for n in plan.changed}
        self._seed(seeds, changed.union(self._of_inputs))
        regions = {plan: self._numbers[step] for plan, step in active.items()}
        self._tallies = Tallies(plans, regions, self._regions.spans, self.shadow)
        for time, step in reversed(list(enumerate(self._steps))):
            if time + 1 in journal.changed:
                self._refuse_changes(time + 1, since)
            if (plan := plans[time]) and plan.needed_after:
                self._after = {n: past.set_aside(self.before(step, n)) for n in plan.needed_after}
            past.undo(journal.saved[time])
            if plan:
                self._tallies.prepare(plan)
                plan.run(self)
        self._tallies.merge(self._of_inputs)
        return self._gradients()

    def _varied_since(self) -> dict[int, int]:
        """For each region that depends on an input, the first step before which it does."""
        since = dict.fromkeys({*self._of_inputs} - {NO_REGION}, 0)
        seen: dict[Step, int] = {}  # A step changes nothing until more regions are varied.
        for time, step in enumerate(self._steps):
            if seen.get(step) != len(since):
                seen[step], regions = len(since), self._numbers[step]
                varied = [n for n, region in enumerate(regions) if region in since]
                for reached in (each for n in varied for each in step.reached[n]):
                    since.setdefault(regions[reached], time + 1)
                since.pop(NO_REGION, None)
        return since

    def _useful_until(self) -> dict[int, int]:
        """For each region on which an output depends, the last step before which it does."""
        until = dict.fromkeys({*self._of_outputs} - {NO_REGION}, len(self._steps))
        seen: dict[Step, int] = {}
        for time, step in reversed(list(enumerate(self._steps))):
            if seen.get(step) != len(until):
                seen[step], regions = len(until), self._numbers[step]
                useful = {n for n, region in enumerate(regions) if region in until}
                for n, region in enumerate(regions):
                    if region != NO_REGION and not useful.isdisjoint(step.reached[n]):
                        until.setdefault(region, time)
        return until

    def _plans(self, since: dict[int, int], until: dict[int, int]) -> list[Plan | None]:
        turning_points = {*since.values(), *(time - 1 for time in since.values()), *until.values()}
        plans, known = [], dict[Step, Plan | None]()
        for time, step in enumerate(self._steps):
            if time in turning_points:
                known.clear()
            if step not in known:
                known[step] = self._plan(time, since, until)
            plans.append(known[step])
        return plans

    def _plan(self, time: int, since: dict[int, int], until: dict[int, int]) -> Plan | None:
        step, never = self._steps[time], len(self._steps) + 1
        regions = self._numbers[step]
        useful = frozenset([n for n in step.written if until.get(regions[n], -1) > time])
        for constant in step.constants if useful else ():
            varied_by_now = (self._regions.spans[n] for n, start in since.items() if start <= time)
            if any(map(constant.overlaps, varied_by_now)):
                raise RuntimeError(
                    "a kernel reads a global or captured NumPy array as a constant, but that array "
                    "depends on the inputs; pass it as an argument. The kernel writes "
                    + step.describe(min(useful))
                )
        if all(since.get(regions[n], never) > time + 1 for n in useful):
            return None
        varied = [n for n, region in enumerate(regions) if since.get(region, never) <= time]
        return step.plan(frozenset(varied), useful, self._is_careful)

    def _refuse_changes(self, time: int, varied_since: dict[int, int]) -> None:
        """The shadows are as they are before that step."""
        for span in self._journal.changed.get(time, ()):
            region = self._region(span)
            self._tallies.merge([region])
            is_varied = varied_since.get(region, time + 1) <= time
            if is_varied and region in self._shadows and not sweeps.is_zero(self.shadow(span)):
                raise RuntimeError(
                    "the gradient flows through an array that was changed behind the tape's "
                    f"back. {_REMEDY}. It is {self._describe(span, time)}"
                )
        self._past.lose(self._journal.changed.get(time, ()))
        self._past.undo(self._journal.before_changes.get(time, [])[::-1])

    def _warn_of_numbers(self, plans: Sequence[Plan | None], varied_since: dict[int, int]) -> None:
        """A new number after the host has read a varied one is likely to be made of that."""
        varied = (
            time
            for time, item in self._journal.numbers_read
            for region, since in varied_since.items()
            if since <= time and self._regions.spans[region].overlaps(item)
        )
        if (first := next(varied, None)) is None:
            return
        known = {number for step in self._steps[:first] for number in step.floats}
        later = zip(self._steps[first:], plans[first:], strict=True)
        if new := next(
            (step.floats - known for step, plan in later if plan and step.floats - known), None
        ):
            warn_user(
                f"a launch was given {min(new)} after the host had read a number that depends on "
                "the inputs. If the one is made of the other, the gradient misses that path; keep "
                "the number in an array, as an algorithm's `out=` does",
                RuntimeWarning,
            )

    def _describe(self, span: Span, time: int) -> str:
        """By the last step that used it before that time."""
        uses = ((step, n) for step in self._steps[:time] for n in range(len(step.windows)))
        step, window = [(step, n) for step, n in uses if step.windows[n].overlaps(span)][-1]
        return step.describe(window)

    def _seed(self, seeds: Sequence[Array], changed: set[int]) -> None:
        regions = self._of_outputs
        for output, seed, region in zip(self._outputs, seeds, regions, strict=True):
            if region == NO_REGION:
                continue
            whole, given = self._regions.spans[region], Span.of(seed)
            is_alone = regions.count(region) == 1
            is_laid_alike = layouts.same_order(output._layout, seed._layout)
            is_aligned = not (given.start - whole.start) % output.itemsize
            if is_alone and is_laid_alike and is_aligned and whole.nbytes == given.nbytes:
                self._shadows[region] = sweeps.duplicate(given) if region in changed else given
            else:  # Outputs that overlap add their seeds up.
                shadow = self.shadow_view(output)
                shadow[...] = seed if is_alone else np.asarray(shadow) + np.asarray(seed)

    def has_nans(self) -> bool:
        """Whether the inputs' gradients may have."""
        pairs = zip(self._inputs, self._starts, strict=True)
        return any(sweeps.has_nans(self.shadow(span), x.dtype) for x, span in pairs if x.size)

    def _gradients(self) -> list[Array]:
        regions, found = self._of_inputs, []
        for array, region in zip(self._inputs, regions, strict=True):
            view = self.shadow_view(array)
            is_all = region != NO_REGION and self._regions.spans[region].nbytes == array.nbytes
            found.append(view if is_all and regions.count(region) == 1 else view.copy())
        return found

    # What steps ask for.

    def before(self, step: Step, window: int) -> Span:
        span, region = step.windows[window], self._numbers[step][window]
        contents = span if region == NO_REGION else self._past.contents(span, region)
        if contents is None:
            raise RuntimeError(
                "the gradient needs the old values of an array that was changed behind the tape's "
                f"back. {_REMEDY}. It is {step.describe(window)}"
            )
        return contents

    def after(self, window: int) -> Span:
        return self._after[window]

    def shadow(self, span: Span) -> Span:
        if not span.nbytes:
            return span
        region = self._regions.number(span)
        whole = self._regions.spans[region]
        if region not in self._shadows:
            self._shadows[region] = new_span(whole.space.device, whole.nbytes, whole.start)
            sweeps.clear(self._shadows[region])
        return self._shadows[region].twin(whole, span)

    def shadow_view(self, array: DeviceView) -> Any:
        shadow, (low, _) = self.shadow(Span.of(array)), layouts.span_of(array._layout)
        (handle, offset), layout = shadow.place, (array.shape, array.strides, array.dtype)
        return wrap(Array, handle, offset - low, *layout, array.device, shadow.owner)

    def loans(self, plan: Plan) -> bytes:
        return self._tallies.loans(plan)

    def room(self, least: int, purpose: str) -> int:
        self._journal.require(least, purpose)
        return self._journal.max_bytes - self._journal.nbytes


def repeats_items(array: DeviceView) -> bool:
    """Whether two indices may name one item."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach and array.size:
            return True
        reach += stride * (extent - 1)
    return False
