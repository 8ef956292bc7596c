"""Times other plans for a kernel on the user's own launches, and keeps the fastest.

Every launch runs exactly once, by one plan or another. A kernel that runs seldom or briefly never
gets here, and between two matches its launches take the native fast path. After a match the
champion runs alone for at least as long as the match has cost.
"""

from __future__ import annotations

import hashlib
import json
import math
import threading
import time
import warnings
from collections.abc import Callable, Generator, Mapping
from typing import NamedTuple

from lanewise import _native
from lanewise.backends import cache
from lanewise.backends.cpu.overrides import Overrides, Schedule
from lanewise.errors import CompileError

FIRST_REST_NS = 20_000_000  # Of launches, for a small kernel. A larger one costs more to compile.
# A kernel that is launched only a few times would not repay a rival, unless its launches are long.
FIRST_LAUNCHES, _LONG_LAUNCHES_NS = 6, 2_000_000_000
LEAST_TURN_NS = 1_000_000  # Shorter launches are timed several in a row.
_SMALL_IR_CHARACTERS = 30_000
_MOST_LAUNCHES_IN_TURN = 200
_WARM_TURN_NS = 5_000_000  # A shorter turn would be slowed by what the compiler did to the caches.
# A rival's time, as a share of the champion's.
_CLEAR_GAIN, _LEAST_GAIN, _CLEAR_LOSS = 0.7, 0.93, 1.1
# The data may change, so all plans meet again: after this long, and this many times their cost.
_REMATCH_NS, _REMATCH_FACTOR = 5_000_000_000, 50

Code = _native.Executable


class Record(NamedTuple):
    """What the matches have shown. Plans have the names that `explain` gives them."""

    times: Mapping[str, float] = {}  # As shares of the first one's, which is the planner's own.
    best: str = ""
    overrides: Overrides = Overrides()  # Those that give the best.
    rest_ns: int | None = None  # Until the next match, once all have been timed. 0 means never.

    def to_bytes(self) -> bytes:
        chosen = self.overrides
        choices = (
            chosen.width,
            chosen.axis,
            chosen.schedule and chosen.schedule.name,
            chosen.is_serial,
        )
        return json.dumps([self.times, self.best, choices, self.rest_ns]).encode()

    @classmethod
    def from_bytes(cls, text: bytes) -> Record:
        times, best, (width, axis, name, is_serial), rest_ns = json.loads(text)
        schedule = name and Schedule[name]
        overrides = Overrides(width=width, axis=axis, schedule=schedule, is_serial=is_serial)
        return cls(times, best, overrides, rest_ns)

    def first_rest_ns(self, ir_characters: int) -> int:
        if self.rest_ns is not None:
            return self.rest_ns
        return int(FIRST_REST_NS * max(1, ir_characters / _SMALL_IR_CHARACTERS))


_records: dict[str, Record] = {}


class Archive:
    """Where the record of one variant is kept: in this process, and perhaps on disk."""

    def __init__(self, code_key: str, threads: int, uses_disk: bool) -> None:
        self._key = f"times on {threads} threads of {hashlib.sha256(code_key.encode()).hexdigest()}"
        self._uses_disk = uses_disk

    def read(self) -> Record:
        if self._key in _records:
            return _records[self._key]
        stored = cache.find(self._key) if self._uses_disk else None
        return Record.from_bytes(stored) if stored else Record()

    def write(self, record: Record) -> None:
        _records[self._key] = record
        if self._uses_disk:
            cache.put(self._key, record.to_bytes())


class _Turn(NamedTuple):
    """One plan's launches in a row."""

    ns: int = 0
    threads: int = 0
    launches: int = 0

    @property
    def pace(self) -> float:
        return max(self.ns, 1) / max(self.threads, 1)


class Tuner:
    """`list_plans` gives those worth timing, the planner's own first, and `build` compiles one."""

    def __init__(
        self,
        champion: Code,
        record: Record,
        archive: Archive,
        list_plans: Callable[[], dict[str, Overrides]],
        build: Callable[[Overrides], Code],
    ) -> None:
        self.champion, self._record, self._archive = champion, record, archive
        self._list_plans, self._build = list_plans, build
        self._plans: dict[str, Overrides] = {}
        self._waiting: list[str] = []
        self._match: Generator[Code, _Turn, int] | None = None
        self._playing = champion
        self._rematch_ns = max(record.rest_ns or 0, _REMATCH_NS)
        self._rivals_ns = self._postponements = 0
        self._is_new = True
        self._lock = threading.Lock()

    def launch(self, launcher: _native.Launcher, words: bytes) -> int | None:
        """When a match ends, gives for how long the champion is to run alone. 0 means for good."""
        if not self._lock.acquire(blocking=False):  # Another thread's launch is being timed.
            self.champion._run(launcher, words)
            return None
        try:
            match, self._match = self._match, None  # After an error it starts again.
            if match is None:
                match = self._play()
                self._playing = next(match)
            ns = _run_timed(self._playing, launcher, words)
            threads = math.prod(launcher.griddim) * math.prod(launcher.blockdim)
            self._playing, self._match = match.send(_Turn(ns, threads, 1)), match
        except StopIteration as end:
            return int(end.value)
        except CompileError as error:  # The launch has run, and the champion can go on.
            warnings.warn(f"another plan could not be timed: {error}", RuntimeWarning, stacklevel=3)
            return 0
        finally:
            self._lock.release()
        return None

    def _play(self) -> Generator[Code, _Turn, int]:
        """Yields the code for each launch of a match, and is sent what the launch took."""
        before = yield from _take_turn(self.champion)
        is_new, self._is_new = self._is_new, False
        usual_ns = before.ns // before.launches
        first_rest_ns = min(usual_ns * (FIRST_LAUNCHES - 1), _LONG_LAUNCHES_NS)
        if is_new and first_rest_ns > FIRST_REST_NS:
            return first_rest_ns - FIRST_REST_NS
        started = time.perf_counter_ns()
        if not self._waiting:
            self._line_up()
        if not self._waiting:
            self._keep(self._record._replace(rest_ns=0))
            return 0
        name = self._waiting[0]
        rival = self._build(self._plans[name])
        compiling_ns, rival_ns = time.perf_counter_ns() - started, rival._busy_ns
        if before.ns < _WARM_TURN_NS:
            yield from _take_turn(rival)
        share = yield from self._compare(rival, before)
        if share is not None and _CLEAR_GAIN < share < _LEAST_GAIN:
            again = yield from self._compare(rival, (yield from _take_turn(self.champion)))
            share = again and max(share, again)
        rival_ns = rival._busy_ns - rival_ns
        rest_ns = self._rest_after(compiling_ns + rival_ns, before)
        if share is None:
            self._postponements += 1
            return rest_ns << self._postponements
        self._rivals_ns += rival_ns
        return self._conclude(name, rival, share) or rest_ns

    def _rest_after(self, cost_ns: int, usual: _Turn) -> int:
        return max(cost_ns, 2 * usual.ns, FIRST_REST_NS)

    def _line_up(self) -> None:
        self._plans, record = self._plans or self._list_plans(), self._record
        if not record.times and len(self._plans) > 1:
            own = next(iter(self._plans))
            self._record = record = Record({own: 1.0}, own)
        # An earlier process may have ended before it had timed them all.
        done = [record.best] if record.rest_ns or not record.times else record.times
        self._waiting = [name for name in self._plans if name not in done] if record.times else []

    def _compare(self, rival: Code, before: _Turn) -> Generator[Code, _Turn, float | None]:
        """The rival's time as a share of the champion's, or None if the launches differ too much.

        The order ABBA cancels a drift in the work, and work that alternates.
        """
        first = yield from _take_turn(rival)
        if first.pace > _CLEAR_LOSS * before.pace:
            return first.pace / before.pace if _are_alike(before, first) else None
        second = yield from _take_turn(rival)
        after = yield from _take_turn(self.champion)
        if not _are_alike(before, first, second, after):
            return None
        in_all = (first.pace + second.pace) / (before.pace + after.pace)
        at_best = min(first.pace, second.pace) / min(before.pace, after.pace)
        return max(in_all, at_best)  # One disturbed launch must not crown a rival.

    def _conclude(self, name: str, rival: Code, share: float) -> int | None:
        """After the last rival, gives the time until all meet again."""
        record = self._record
        times = {**record.times, name: share * record.times[record.best]}
        first = next(iter(times.values()))
        record = record._replace(times={each: time / first for each, time in times.items()})
        if share < _LEAST_GAIN:
            self.champion = rival
            record = record._replace(best=name, overrides=self._plans[name])
        self._waiting.remove(name)
        if self._waiting:
            self._keep(record)
            return None
        rest_ns = max(self._rematch_ns, _REMATCH_FACTOR * self._rivals_ns)
        self._rematch_ns, self._rivals_ns = 2 * rest_ns, 0
        self._keep(record._replace(rest_ns=rest_ns))
        return rest_ns

    def _keep(self, record: Record) -> None:
        self._record = record
        self._archive.write(record)


def _run_timed(code: Code, launcher: _native.Launcher, words: bytes) -> int:
    """By the pool's clock, which leaves out any wait for the interpreter's lock."""
    before = code._busy_ns
    code._run(launcher, words)
    return code._busy_ns - before


def _take_turn(code: Code) -> Generator[Code, _Turn, _Turn]:
    turn = _Turn()
    while turn.ns < LEAST_TURN_NS and turn.launches < _MOST_LAUNCHES_IN_TURN:
        launch = yield code
        turn = _Turn(turn.ns + launch.ns, turn.threads + launch.threads, turn.launches + 1)
    return turn


def _are_alike(*turns: _Turn) -> bool:
    """Whether their launches were long enough to be timed, and of much the same size."""
    sizes = [turn.threads / turn.launches for turn in turns]
    return max(sizes) <= 2 * min(sizes) and all(turn.ns >= LEAST_TURN_NS for turn in turns)
