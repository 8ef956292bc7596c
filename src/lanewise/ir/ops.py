"""Every operation, with its effect and the shape of its operands.

Arithmetic is total, so any of it may run for a thread that does not need the result:

- Integers wrap. `floordiv` and `mod` follow Python, and give 0 for a divisor of 0.
- A shift count is read as unsigned, and one past the width acts as the width.
- A `cast` of a float to an integer saturates, with NaN giving 0.
- `min` and `max` of floats skip NaN.
"""

from __future__ import annotations

from enum import IntEnum
from types import NoneType
from typing import NamedTuple

from lanewise.ir.attributes import (
    Allocation,
    Element,
    Fault,
    Format,
    Hint,
    Mark,
    Scope,
    Symbol,
    TileCopy,
    Update,
)
from lanewise.ir.nodes import Function


class Effect(IntEnum):
    PURE = 0
    READ = 1  # Reads memory.
    CHECK = 2  # May end the launch.
    WRITE = 3  # Changes memory or the outside world.
    SYNC = 4  # Meets other threads, so it must not be cloned or moved under varying control.


class OpInfo(NamedTuple):
    """`operands` has a letter for each operand, and `*` allows any more.

    T: the operation's own type, the same for all; B: bool; P: pointer; I: i64; U: u32; A: any.
    """

    effect: Effect
    operands: str
    attribute: type | tuple[type, ...]


# Library functions of floats, under their names in C. Each back end supplies its own.
UNARY_MATH = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc tgamma lgamma cbrt"
).split()
BINARY_MATH = ["pow", "atan2", "hypot", "fmod", "remainder"]
LIBRARY_MATH = frozenset(UNARY_MATH + BINARY_MATH)

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "in_bounds"})
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})
# i64 coordinates; `attr` is the axis. `global_idx` is block_idx * block_dim + thread_idx.
COORDINATES = frozenset({"thread_idx", "block_idx", "block_dim", "grid_dim", "global_idx"})
WARP_OPS = frozenset({"warp_sync", "shuffle", "ballot", "active_mask", "cuda_match"})
ACCESSES = frozenset({"load", "store", "atomic"})
BARRIERS = frozenset({"barrier", "barrier_count", "fork", "meet_groups"})

_TABLE = {
    Effect.PURE: {
        "add sub mul div floordiv mod min max and or xor shl shr copysign eq ne lt le": "TT",
        "neg abs not sqrt floor ceil trunc rint popcount clz bitreverse": "T",
        " ".join(UNARY_MATH): "T",
        " ".join(BINARY_MATH): "TT",
        "fma": "TTT",
        "select": "BTT",
        "cast bitcast": "A",  # A cast also makes a pointer generic, or an i64.
        "wrap": "II",  # (index, extent): adds the extent to a negative index.
        "in_bounds": "II",  # (index, extent): 0 <= index < extent, for an extent of 0 or more.
        " ".join(COORDINATES): "",
        "allocate": "",  # Gives a pointer to its memory.
        "dynamic_shared_size": "",  # In bytes.
        # CUDA's own instructions, only with `Options.for_cuda`. A half is its bits, as a u16.
        "cuda_from_half cuda_to_half cuda_to_bfloat": "A",
        "cuda_half_add cuda_half_sub cuda_half_mul cuda_fast_pow cuda_fast_fdivide": "TT",
        "cuda_fast_exp cuda_fast_exp10 cuda_fast_log cuda_fast_log2 cuda_fast_log10": "T",
        "cuda_fast_sin cuda_fast_cos cuda_fast_tan": "T",
    },
    Effect.READ: {
        "load": "PI",  # (pointer, offset in bytes).
        "is_mapped": "I",  # Whether there is memory at an address, as far as the device can tell.
        "stack_has_room": "",  # Guards a recursive call.
        "gang_max": "T",  # On the CPU, the greatest integer among a gang's active lanes.
    },
    Effect.CHECK: {"check": "B*"},  # Unless the condition holds, reports the rest to its fault.
    Effect.WRITE: {
        "store": "PIA",
        "atomic": "PIT*",  # Gives the old value.
        "fence": "",
        "call": "*",
        "extern": "*",
        "print": "*",  # Each thread's text comes out in one piece.
        "expect_turns": "I",  # The next loop walks an array, and ends within so many iterations.
        "waited": "I",  # Tells the CPU's pool for how many iterations a loop has waited.
        "list_thread": "",  # Leaves the thread for `next_thread`, which then gives no others.
        "next_thread": "",  # Gives a CPU's lane the `global_idx` of a new thread, or -1.
        "exit": "",  # Ends the thread. Inlining turns it into a break.
        "reinterpret_local": "",  # Says that local memory may be read in other sizes than written.
    },
    Effect.SYNC: {
        "barrier": "",
        "barrier_count": "B",  # A barrier that gives the i32 count of true operands.
        "grid_sync": "",
        "yield": "",  # Lets the block's other threads run.
        # These three are the CPU's. Where it uses the first two, barriers hold only for a group.
        "fork": "B",  # Splits a group of threads by the operand, and gives each part its own.
        "meet_groups": "T",  # A barrier for all of the block's groups. Gives their operands' sum.
        "retry": "",  # A yield, after which the thread goes on alone.
        # The first operand of a warp operation is its mask of members.
        "warp_sync": "U",
        "shuffle": "UTI",  # (mask, value, source lane in 0..31)
        "ballot": "UB",
        "cuda_match": "UA",  # Gives the u32 mask of the lanes whose u32 or u64 is this one's.
        "active_mask": "",
        # (tile, offset, the descriptor's word, i32 coordinates). A load gives an i32 to wait for.
        "cuda_tile_load cuda_tile_store": "PIA*",
        "cuda_tile_wait": "A",
        "cuda_proxy_fence": "",  # Before the barrier before a copy.
    },
}
_ATTRIBUTES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(COORDINATES, int),
    **dict.fromkeys(("load", "store"), Element),
    **dict.fromkeys(("barrier", "barrier_count", "warp_sync", "ballot"), (Hint, NoneType)),
    **dict.fromkeys(("cuda_tile_load", "cuda_tile_store"), TileCopy),
    "allocate": Allocation,
    "atomic": Update,
    "call": Function,
    "check": Fault,
    "extern": (Symbol, Mark),
    "fence": Scope,
    "print": Format,
}
OPS = {
    name: OpInfo(effect, operands, _ATTRIBUTES.get(name, NoneType))
    for effect, groups in _TABLE.items()
    for names, operands in groups.items()
    for name in names.split()
}
PURE = frozenset(name for name, info in OPS.items() if info.effect is Effect.PURE)
SYNC = frozenset(name for name, info in OPS.items() if info.effect is Effect.SYNC)
# Too slow to compute for a thread that may not need them, or to compute twice.
COSTLY = LIBRARY_MATH | {"div", "floordiv", "mod", "sqrt"}
