"""`lw.Tape`: records launches, and runs them backwards."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise import limits
from lanewise.backends.device import Device
from lanewise.gradients.backward import BackwardPass, repeats_items
from lanewise.gradients.history.journal import Journal
from lanewise.gradients.history.spans import Span
from lanewise.gradients.launches.recorded import Launches
from lanewise.gradients.steps import FailedStep, HostStep, Retry, Step
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import asarray
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.recording import Recording, Shown, recorders
from lanewise.runtime.storage.view import DeviceView, is_foreign

_LITTLE_WORK = 10  # For each item of the inputs. Care then costs less than looking for NaNs.


class Tape:
    """Records the launches that this thread makes in a `with`, so that `gradient` can reverse them.

    The tape keeps the launches' arrays alive, and saves the values that a launch overwrites if a
    gradient may need them. A launch that would take those past `max_bytes` raises MemoryError,
    and does not run.
    """

    __module__ = "lanewise"

    def __init__(self, max_bytes: int = limits.MAX_TAPE_BYTES) -> None:
        is_whole = isinstance(max_bytes, (float, np.floating)) and float(max_bytes).is_integer()
        try:
            limit = int(max_bytes) if is_whole else operator.index(max_bytes)
        except TypeError:
            raise TypeError(f"max_bytes must be a whole number, not {max_bytes!r}") from None
        if limit < 0:
            raise ValueError(f"max_bytes must not be negative, but it is {limit}")
        self._journal = Journal(limit)
        self._launches = Launches()
        self._steps: list[Step] = []
        self._met: list[Span] = []  # The steps' arrays, of which their windows may be only parts.
        self._devices: set[Device] = set()  # Those that work in the background.
        self._recording: Recording | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of overwritten values that the tape holds."""
        return self._journal.nbytes

    def __enter__(self) -> Tape:
        if self._recording:
            raise RuntimeError("this tape is recording already")
        self._recording = Recording(*recorders(), self)
        self._recording.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        assert self._recording
        self._recording.__exit__()
        self._recording = None

    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        step, is_new = self._launches.step_for(launch)
        if is_new:
            self._meet(step.arrays, [step.device])
        self._record(step, run)

    def _record_number(self, item: DeviceView) -> None:
        self._journal.numbers_read.append((len(self._steps), Span.of(item)))

    def _meet(self, arrays: Iterable[Span], devices: Iterable[Device]) -> None:
        self._met += arrays
        self._devices.update(device for device in devices if not device._is_host)

    def _record_host_work(
        self,
        read: Sequence[Any],
        written: Sequence[Any],
        backward: Callable[[list[Any]], None],
        run: Callable[[], object] = lambda: None,
    ) -> None:
        """Records work that is no launch. `run` does it, unless it has only filled new arrays.

        `backward` gets the gradient of each array that was read, then of each that was written, as
        an `lw.Array`. It adds to the first kind, and clears what was overwritten of the second.
        """
        step = HostStep(list(map(viewed, read)), list(map(viewed, written)), backward)
        self._meet(step.windows, (span.space.device for span in step.windows))
        with Recording():
            self._record(step, run)

    def _hand_over(self, output: Any) -> bool:
        """Lets the host change an output from now on, unless a gradient may need its values."""
        with Recording():
            self._wait()
            return self._journal.release(Span.of(viewed(output)))

    def _record(self, step: Step, run: Callable[[], object]) -> None:
        self._wait()
        self._journal.begin_step(step.use)
        self._steps.append(step)
        try:
            run()
        except BaseException:
            self._steps[-1] = FailedStep(step)
            self._journal.note_changes(step.use.written)
            raise
        finally:
            self._wait()
            self._journal.end_step()

    def _wait(self) -> None:
        """The user's work may be on any stream, unless one has been named for it and for ours."""
        for device in self._devices:
            if not device._is_on_stream:
                device.synchronize()

    @untraced
    def gradient(
        self, output: Any, inputs: Any, seed: Any = None, *, allow_unused: bool = False
    ) -> tuple[Any, ...]:
        """The gradient of `sum(seed * output)` for each of the `inputs`, as the tape first met it.

        `output` is an array with its `seed`, or a list of arrays with a list of seeds. A seed has
        its output's shape or is one number, which for an output of one number may be left out. A
        gradient is a NumPy array if its input is one, and else an `lw.Array`. An array that no
        launch has had is an error, unless `allow_unused` is true. No array of yours changes, and
        this may be called again.
        """
        outputs, given = _listed(output), _listed(inputs)
        if isinstance(output, (list, tuple)):
            seeds = [None] * len(outputs) if seed is None else _listed(seed)
        else:
            seeds = [seed]
        if len(seeds) != len(outputs):
            raise ValueError(f"there are {len(outputs)} outputs, but {len(seeds)} seeds")
        with Recording():
            ends = [self._known("output", outputs, n, allow_unused) for n in range(len(outputs))]
            starts = [self._known("input", given, n, allow_unused) for n in range(len(given))]
            self._wait()
            sown = list(map(_seed_for, ends, seeds))
            found = self._run_backward(starts, ends, sown)
            self._wait()
        for outer in recorders():
            if isinstance(outer, Tape):
                outer._record_host_work([*starts, *ends, *sown], found, _refuse_second_derivative)
        pairs = zip(given, found, strict=True)
        return tuple(each._host if isinstance(x, np.ndarray) else each for x, each in pairs)

    def _run_backward(
        self, inputs: list[Array], outputs: list[Array], seeds: list[Array]
    ) -> list[Array]:
        """A careful adjoint is slower, and differs only where a quick one gives NaN."""

        def attempt(is_careful: bool) -> tuple[list[Array], bool]:
            while True:
                backward = BackwardPass(self._steps, self._journal, inputs, outputs, is_careful)
                with suppress(Retry):
                    return backward.run(seeds), backward.has_nans()

        work, items = sum(step.work for step in self._steps), sum(each.size for each in inputs)
        if work < _LITTLE_WORK * items or any(step.may_hide_nans for step in self._steps):
            return attempt(True)[0]
        gradients, has_nans = attempt(False)
        if has_nans:
            gradients, has_nans = attempt(True)
            for step in () if has_nans else self._steps:
                step.keep_careful()
        return gradients

    def _known(self, role: str, arrays: Sequence[Any], position: int, allow_unused: bool) -> Array:
        label = f"{role} {position}" if len(arrays) > 1 else f"the {role}"
        if not _is_array(arrays[position]):
            kind = type(arrays[position]).__name__
            raise TypeError(
                f"{label} must be an array, not a {kind}. A tape knows arrays by their memory, so "
                "keep a number in an array of one item, and take `a[:1]` and not `a[0]`"
            )
        array = viewed(arrays[position])
        if not _has_gradient(array.dtype):
            raise TypeError(
                f"{label} is of {array.dtype}, but gradients need float32, float64, their complex "
                "types, or records that hold those"
            )
        if repeats_items(array):
            raise ValueError(
                f"{label} has one item in several places, as a broadcast array has; pass the array "
                "that it is a view of"
            )
        span = Span.of(array)
        if array.size and not allow_unused and not any(map(span.overlaps, self._met)):
            raise ValueError(
                f"no launch on this tape has had {label}, of shape {array.shape}. A copy, or the "
                "result of a NumPy function, is another array; if zeros are what you want, pass "
                "allow_unused=True"
            )
        return array


def _refuse_second_derivative(shadows: list[Any]) -> None:
    raise NotImplementedError("a tape cannot differentiate the result of `gradient` once more")


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not _is_array(given) else [given]


def _is_array(thing: object) -> bool:
    return isinstance(thing, (np.ndarray, DeviceView)) or is_foreign(thing)


def _has_gradient(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return any(_has_gradient(dtype[name].base) for name in dtype.names)
    return dtype.char in "fdFD"


def _seed_for(output: Array, seed: Any) -> Array:
    if seed is None:
        if output.size != 1 or output.dtype.kind != "f":
            raise ValueError(
                f"an output of shape {output.shape} and dtype {output.dtype} needs a seed of that "
                "shape; for the gradient of its sum, pass 1"
            )
        seed = np.ones(output.shape)
    given = viewed(seed)
    if isinstance(seed, (int, float, complex, np.number)):
        given = viewed(np.full(output.shape, seed))
    if given.shape != output.shape and not given.size == output.size == 1:
        raise ValueError(f"the seed has shape {given.shape}, but its output has {output.shape}")
    if not np.can_cast(given.dtype, output.dtype, "same_kind"):
        raise TypeError(f"a seed of {given.dtype} does not suit an output of {output.dtype}")
    return asarray(given.reshape(output.shape), output.dtype, output.device)
