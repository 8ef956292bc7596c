"""Runs a kernel's text in CPython: all its threads take turns.

Each function becomes a generator. It yields a `Meeting` at a barrier or a warp operation, and
nothing on each turn of a loop that may be waiting.
"""

import ast
import itertools
import math
import operator
import sys
from collections import namedtuple
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from differential import oracle
from differential.simulated_arrays import Array

Dim3 = namedtuple("Dim3", "x y z")


class Meeting(NamedTuple):
    name: str
    args: tuple


def _ballot(values):
    return oracle.cast("i4", sum(bool(value) << lane for lane, value in values.items()))


def _from_lane(values, own, source):
    return values.get(source if 0 <= source < 32 else own, 0)


# From the threads' votes.
_BARRIERS = {
    "sync": lambda votes: None,  # Of the whole grid.
    "syncthreads": lambda votes: None,
    "syncthreads_count": sum,
    "syncthreads_and": lambda votes: int(all(votes)),
    "syncthreads_or": lambda votes: int(any(votes)),
}
# From the value of each lane that takes part, this thread's lane, and its further argument.
_WARP_OPERATIONS = {
    "syncwarp": lambda values, lane: None,
    "ballot_sync": lambda values, lane: _ballot(values),
    "any_sync": lambda values, lane: any(values.values()),
    "all_sync": lambda values, lane: all(values.values()),
    "eq_sync": lambda values, lane: len(set(map(bool, values.values()))) == 1,
    "match_any_sync": lambda values, lane: _ballot({n: values[n] == values[lane] for n in values}),
    "shfl_sync": lambda values, lane, source: _from_lane(values, lane, source & 31),
    "shfl_up_sync": lambda values, lane, delta: _from_lane(values, lane, lane - delta),
    "shfl_down_sync": lambda values, lane, delta: _from_lane(values, lane, lane + delta),
    "shfl_xor_sync": lambda values, lane, bits: _from_lane(values, lane, lane ^ bits),
}
_UPDATES = {
    **{name: getattr(operator, name) for name in ("add", "sub", "and_", "or_", "xor")},
    "min": min,
    "max": max,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, expected, new: new if old == expected else old,
}


def _atomic(update, array, index, *operands):
    old = array[index]
    array[index] = update(old, *(oracle.cast(array.cells.dtype.str[1:], x) for x in operands))
    return old


class _Type:
    """Serves as a cast and as a dtype."""

    def __init__(self, code):
        self.code, self.dtype = code, np.dtype(code)

    def __call__(self, value):
        return oracle.cast(self.code, value)


class _Cuda:
    """`threadIdx` and `blockIdx` are those of the thread whose turn it is."""

    atomic = SimpleNamespace(
        **{name: partial(_atomic, update) for name, update in _UPDATES.items()},
        compare_and_swap=lambda array, *operands: _atomic(_UPDATES["cas"], array, 0, *operands),
    )
    threadfence = threadfence_block = nanosleep = staticmethod(lambda *args: None)
    cg = SimpleNamespace(this_grid=lambda: None)
    popc = staticmethod(lambda bits: (bits & 0xFFFFFFFF).bit_count())
    ffs = staticmethod(lambda bits: (bits & -bits).bit_length())

    def __init__(self, program):
        self.gridDim, self.blockDim = Dim3(*program.grid), Dim3(*program.block)
        self.skips, self.dynamic_bytes = program.bounds == "skip", program.dynamic_bytes
        self.shared = SimpleNamespace(array=self._shared_array)
        self.local = SimpleNamespace(array=self._new_array)

    def _new_array(self, shape, dtype):
        return Array(np.zeros(shape, dtype), self.skips)

    def _shared_array(self, shape, dtype):
        if shape == 0:
            return Array(self.dynamic.view(dtype), self.skips)
        line = sys._getframe(1).f_lineno
        if line not in self.shared_arrays:
            self.shared_arrays[line] = self._new_array(shape, dtype)
        return self.shared_arrays[line]

    def grid(self, rank):
        place = [self.blockIdx[n] * self.blockDim[n] + self.threadIdx[n] for n in range(rank)]
        return place[0] if rank == 1 else tuple(place)

    def gridsize(self, rank):
        size = [self.gridDim[n] * self.blockDim[n] for n in range(rank)]
        return size[0] if rank == 1 else tuple(size)

    def run_block(self, place, start):
        """Yields after each round, whether its threads are all at a barrier of the whole grid."""
        own = place, {}, np.zeros(self.dynamic_bytes, "u1")
        threads = dict(enumerate((index, start()) for index in _places(self.blockDim)))
        ready, waiting = dict.fromkeys(threads), {}
        while threads:
            assert ready, "the generator wrote a deadlock"
            self.blockIdx, self.shared_arrays, self.dynamic = own
            turn, ready = sorted(ready.items()), {}
            for rank, answer in turn:
                (self.threadIdx, thread), self.laneid = threads[rank], rank % 32
                try:
                    meeting = thread.send(answer)
                    (waiting if meeting else ready)[rank] = meeting
                except StopIteration:
                    del threads[rank]
            yield bool(threads) and sum(m.name == "sync" for m in waiting.values()) == len(threads)
            for rank, answer in _answers(waiting, threads).items():
                ready[rank] = answer
                del waiting[rank]


def _places(extents):
    return [Dim3(*place[::-1]) for place in itertools.product(*map(range, extents[::-1]))]


def _first_steps(waiting, alive):
    """In lock step, the lanes that are furthest behind in the program go on together."""
    answers = {}
    for warp in {rank // 32 for rank, meeting in waiting.items() if meeting.name == "step"}:
        lanes = [rank for rank in range(32 * warp, 32 * warp + 32) if rank in alive]
        if all(rank in waiting for rank in lanes):
            first = min(waiting[rank] for rank in lanes if waiting[rank].name == "step")
            answers |= {rank: None for rank in lanes if waiting[rank] == first}
    return answers


def _answers(waiting, alive):
    """For the threads whose meetings are complete."""
    if waiting and len(waiting) == len(alive) and all(m[0] in _BARRIERS for m in waiting.values()):
        votes = [any(meeting.args) for meeting in waiting.values()]
        return dict.fromkeys(waiting, _BARRIERS[next(iter(waiting.values())).name](votes))
    groups, answers = {}, _first_steps(waiting, alive)
    for rank, (name, args) in waiting.items():
        if name in _WARP_OPERATIONS:
            groups.setdefault((rank // 32 * 32, name, args[0] if args else -1), {})[rank % 32] = (
                args
            )
    for (first, name, mask), group in groups.items():
        if all(n in group for n in range(32) if mask >> n & 1 and first + n in alive):
            values = {lane: args[1] if args[1:] else None for lane, args in group.items()}
            for lane, args in group.items():
                answers[first + lane] = _WARP_OPERATIONS[name](values, lane, *args[2:])
    return answers


class _AsGenerators(ast.NodeTransformer):
    def __init__(self, module):
        self.functions = {s.name for s in module.body if isinstance(s, ast.FunctionDef)}

    def visit_FunctionDef(self, node):
        self.generic_visit(node)
        node.decorator_list = []
        node.body.append(ast.Expr(ast.YieldFrom(ast.Tuple([], ast.Load()))))
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "id", None) in self.functions:
            return ast.YieldFrom(node)
        if (name := getattr(node.func, "attr", None)) in _BARRIERS | _WARP_OPERATIONS:
            args = [ast.Constant(name), ast.Tuple(node.args, ast.Load())]
            return ast.Yield(ast.Call(ast.Name("Meeting", ast.Load()), args, []))
        return node

    def visit_While(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(ast.Yield()))
        return node

    def visit_For(self, node):
        may_wait = getattr(node.target, "id", None) == "attempt"
        return self.visit_While(node) if may_wait else self.generic_visit(node)


def run(program, args):
    """Changes the arrays in `args`."""
    cuda = _Cuda(program)

    def wrapped(value):
        return Array(value, cuda.skips) if isinstance(value, np.ndarray) else value

    types = {np.dtype(code).name: _Type(code) for code in "i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()}
    scope = {
        **{name: wrapped(value) for name, value in program.names.items()},
        "cuda": cuda,
        "np": SimpleNamespace(**types),
        "math": math,
        "int": _Type("i8"),
        "Meeting": Meeting,
        "read": lambda array, *index: array[index],
        **{name: getattr(oracle, name) for name in ("cast", "binary", "fused")},
    }
    module = ast.parse(program.oracle_source)
    module = ast.fix_missing_locations(_AsGenerators(module).visit(module))
    exec(compile(module, "<simulated>", "exec"), scope)
    args = list(map(wrapped, args))
    with np.errstate(all="ignore"):
        start = partial(scope["kernel"], *args)
        running, met = [cuda.run_block(place, start) for place in _places(program.grid)], []
        while running:
            states = [(block, next(block, None)) for block in running]
            met += [block for block, has_met in states if has_met]
            running = [block for block, has_met in states if has_met is False]
            if not running:
                running, met = met, []
