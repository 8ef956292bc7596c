"""A launch on a tape, and the short ways to one that is like an earlier one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import _native, ir
from lanewise.errors import excerpt
from lanewise.gradients.history.journal import Use
from lanewise.gradients.history.spans import HOST, Span, locate
from lanewise.gradients.launches.adjoints import plan_for
from lanewise.gradients.launches.patterns import Address, Pattern, Stretch, address_of, overlaps
from lanewise.gradients.launches.probes import probes_for
from lanewise.gradients.steps import Plan, Step
from lanewise.ir.walk import operations
from lanewise.language.types import ArrayType
from lanewise.runtime.devices import SCOPE
from lanewise.runtime.interop import composites
from lanewise.runtime.recording import Shown
from lanewise.runtime.storage.view import DeviceView

_MAX_PATTERNS = 4096  # For one kernel.
_MAX_MEMBERS = 1024  # A dataclass may hold itself.
_INTEGERS = frozenset({bool, int, *(np.dtype(code).type for code in "?bBhHiIlLqQ")})
_FLOATS = frozenset({float, np.float32, np.float64})


class Launch(Step):
    def __init__(
        self,
        pattern: Pattern,
        launcher: _native.Launcher,
        addresses: Sequence[Address],
        floats: Sequence[float],
        owners: object,
    ) -> None:
        def span(stretch: Stretch) -> Span:
            space, address = addresses[stretch.array]
            return Span(space, address + stretch.low, address + stretch.high, owners)

        self.pattern, self.launcher, self.device = pattern, launcher, pattern.device
        self.reached, self.written = pattern.flows.reached, pattern.flows.written
        self.floats, self.constants = frozenset(floats), pattern.constants
        self.may_hide_nans, self.work = pattern.program.has_users_rules, pattern.work
        self.words = words = pattern.words.copy()
        for place, number in zip(pattern.float_places, floats, strict=True):
            words[place] = number
        self.arrays = list(map(span, pattern.arrays))
        self.windows = windows = list(map(span, pattern.windows))
        self.use = Use(
            [windows[n] for n in pattern.watched],
            list(map(span, pattern.overwritten)),
            [windows[n] for n in pattern.needed_before],
            [windows[n] for n in pattern.needed_after],
            [
                (windows[n], probe)
                for n, probe in probes_for(self, words, pattern, launcher).items()
            ],
        )

    def plan(self, varied: frozenset[int], useful: frozenset[int], is_careful: bool) -> Plan:
        return plan_for(self, self.words, self.pattern, self.launcher, varied, useful, is_careful)

    def keep_careful(self) -> None:
        self.pattern.program.needs_care = True

    def describe(self, window: int) -> str:
        kernel = self.pattern.program.function
        access = next(iter(self.pattern.flows.accesses[window]), next(operations(kernel.body)))
        name = access.attr.array_name if isinstance(access.attr, ir.Element) else ""
        array = f"the array `{name}`" if name else "an array"
        place = f", used in\n{excerpt(access.loc)}" if access.loc else ""
        return f"{array} of `{kernel.name}`{place}"


class Launches:
    """Those of one tape. It keeps their arrays alive, so their addresses are not used again."""

    def __init__(self) -> None:
        self._known: dict[object, Launch] = {}

    def step_for(self, launch: Shown) -> tuple[Launch, bool]:
        """Also says whether it is new."""
        glance = None if launch.kwargs else _glance(launch)
        if glance is None:
            return _specialised(launch)[0], True
        key, arrays, places, floats = glance
        kept = launch.variants.kept_for_gradients
        # Their text tells the two zeros apart.
        exact = id(kept), key, tuple(places), *[number or repr(number) for number in floats]
        if step := self._known.get(exact):
            return step, False

        addresses = [(HOST, at) if isinstance(at, int) else at for at in places]
        shapes, patterns = kept.get(key) or ((), dict[object, Pattern]())
        if pattern := patterns.get(overlaps(shapes, addresses)):
            step = Launch(pattern, launch.launcher, addresses, floats, (arrays, kept))
        else:
            step, found = _specialised(launch)
            # It may have arrays that are not among its arguments, or a signature that casts.
            is_plain = found == addresses and len(step.pattern.float_places) == len(floats)
            if not is_plain or (floats and not step.pattern.serves_any_floats):
                return step, True
            if len(kept) > _MAX_PATTERNS:
                for old in [each for each in kept if isinstance(each, tuple)]:
                    del kept[old]
            kept[key] = step.pattern.arrays, patterns
            patterns[overlaps(step.pattern.arrays, addresses)] = step.pattern
        self._known[exact] = step
        return step, True


def _specialised(launch: Shown) -> tuple[Launch, list[Address]]:
    chosen = launch.specialise()
    pattern = Pattern(launch.variants, chosen, launch.launcher)
    addresses = [address_of(leaf) for leaf in chosen.leaves if isinstance(leaf.type, ArrayType)]
    owners = chosen.leaves, launch.variants.kept_for_gradients
    floats = [pattern.words[place] for place in pattern.float_places]
    return Launch(pattern, launch.launcher, addresses, floats, owners), addresses


def _glance(launch: Shown) -> tuple[tuple[Any, ...], list[Any], list[Any], list[float]] | None:
    """What decides the launch's pattern, its arrays, where those lie, and its floats."""
    launcher, arrays, places, floats = launch.launcher, [], list[Any](), []
    key = [id(SCOPE.get()), launcher.griddim, launcher.blockdim, launcher.sharedmem]
    pending = list(launch.args[::-1])
    while pending:
        arg = pending.pop()
        if (kind := type(arg)) is np.ndarray:
            key += arg.dtype, arg.shape, arg.strides, arg.flags.writeable
            arrays.append(arg)
            places.append(_native.address_of(arg))
        elif kind in _INTEGERS:
            key += kind, arg
        elif kind in _FLOATS:
            key.append(kind)
            floats.append(float(arg))
        elif isinstance(arg, DeviceView):
            layout = arg._layout
            key += (
                kind,
                arg.device,
                layout.dtype,
                layout.shape,
                layout.strides,
                layout.flags.writeable,
            )
            arrays.append(arg)
            places.append(locate(arg.device, *arg._place))
        elif len(key) < _MAX_MEMBERS and (composite := composites.taken_apart(arg)):
            key.append(composite[0])
            pending += composite[1][::-1]
        else:
            return None
    return tuple(key), arrays, places, floats
