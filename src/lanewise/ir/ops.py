"""Every operation, with its effect and the shape of its operands.

Arithmetic is total, so any of it may run for a thread that does not need the result:

- Integers wrap. `floordiv` and `mod` follow Python, and give 0 for a divisor of 0.
- A shift count is read as unsigned, and one past the width acts as the width.
- A `cast` of a float to an integer saturates, with NaN giving 0.
- `min` and `max` of floats skip NaN.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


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
WARP_OPS = frozenset({"warp_sync", "shuffle", "ballot", "active_mask"})
BARRIERS = frozenset({"barrier", "barrier_count"})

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
        "allocate": "",  # A pointer to `attr`, an Allocation.
        "dynamic_shared_size": "",  # In bytes.
    },
    Effect.READ: {
        "load": "PI",  # (pointer, offset in bytes); `attr` is the array's name in the source.
        "stack_has_room": "",  # Guards a recursive call.
    },
    Effect.CHECK: {"check": "B*"},  # Unless the condition holds, reports the rest to Fault `attr`.
    Effect.WRITE: {
        "store": "PIA",
        # Gives the old value. `attr` is add, sub, and, or, xor, exch, inc, dec, min, max, nanmin,
        # nanmax or cas, which takes the expected value and then the new one. On the u16 bits of a
        # half, `attr` is exch, or a kind and the dtype's name: "add float16".
        "atomic": "PIT*",
        "fence": "",  # `attr` is the scope: "block", "device" or "system".
        "call": "*",  # `attr` is a Function.
        "extern": "*",  # Calls the runtime's C function `attr`, once for each thread.
        # Each thread writes its operands, in one piece, between the texts of the tuple `attr`,
        # which has one more item. Integers are decimal, floats as by C's %f, bools True or False.
        # After a text that ends in NUL, which is dropped, a u8 is a byte of text; 0 is nothing.
        "print": "*",
        "expect_turns": "I",  # The next loop walks an array, and ends within this many turns.
        "waited": "I",  # Tells the CPU's pool how many turns a loop has waited for another block.
        "exit": "",  # Ends the thread. Inlining turns it into a break.
        "reinterpret_local": "",  # Says that local memory may be read in other sizes than written.
    },
    Effect.SYNC: {
        "barrier": "",
        "barrier_count": "B",  # A barrier that gives the i32 count of true operands.
        "grid_sync": "",
        "yield": "",  # Lets the block's other threads run.
        # The first operand of a warp operation is its mask of members. `attr` is "implicit" if
        # the source gave none, and so means whichever lanes have not returned.
        "warp_sync": "U",
        "shuffle": "UTI",  # (mask, value, source lane in 0..31)
        "ballot": "UB",
        "active_mask": "",
    },
}
OPS = {
    name: OpInfo(effect, operands)
    for effect, groups in _TABLE.items()
    for names, operands in groups.items()
    for name in names.split()
}
PURE = frozenset(name for name, info in OPS.items() if info.effect is Effect.PURE)
SYNC = frozenset(name for name, info in OPS.items() if info.effect is Effect.SYNC)
# Too slow to compute for a thread that may not need them, or to compute twice.
COSTLY = LIBRARY_MATH | {"div", "floordiv", "mod", "sqrt"}
