"""The Tensor Memory Accelerator's copies, as `cp.async.bulk.tensor`.

A block's loads take turns at a ring of mbarriers. Every thread counts the loads, so a load's number
gives its mbarrier and the parity of its phase. Before sm_90 a launch has no tensor maps, and none
of this runs.
"""

from __future__ import annotations

from collections import defaultdict

from lanewise import ir
from lanewise.backends.c_family.prelude import Prelude
from lanewise.backends.c_family.values import Values
from lanewise.errors import CompileError
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations, operands, walk

COPIES = frozenset({"cuda_tile_load", "cuda_tile_store"})
MAP_TYPE = "const __grid_constant__ lw_tensor_map"
_RING = 8

_DEFINITIONS = f"""\
struct __align__(64) lw_tensor_map {{ u64 words[16]; }};
#define LW_IS_FIRST (!(threadIdx.x | threadIdx.y | threadIdx.z))
#if __CUDA_ARCH__ >= 900
#define LW_ON_HOPPER(...) __VA_ARGS__
#else
#define LW_ON_HOPPER(...)
#endif
struct lw_ring {{
  u32 first, started;
  __device__ __forceinline__ lw_ring(u64* cells) {{
    first = __cvta_generic_to_shared(cells), started = 0;
    if (LW_IS_FIRST) for (u32 n = 0; n < {_RING}; n++) {{
      LW_ON_HOPPER(asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(first + 8 * n) : "memory");)
    }}
  }}
  __device__ __forceinline__ void wait(i32 load) {{
    // A load that is further back was waited for when its mbarrier was taken again.
    if (load < 0 || ((started - load) & 0x7fffffffu) > {_RING}) return;
    for (u32 is_done = 0; !is_done;) {{
      LW_ON_HOPPER(asm volatile(
        "{{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p; }}"
        : "=r"(is_done) : "r"(first + 8 * (load % {_RING})), "r"(load / {_RING} % 2) : "memory");)
    }}
  }}
  __device__ __forceinline__ void wait_for_room() {{
    if (started >= {_RING}) wait((started - {_RING}) & 0x7fffffffu);
  }}
  // Shared memory must outlive the loads that nobody waits for.
  __device__ __forceinline__ ~lw_ring() {{
    if (!LW_IS_FIRST) return;
    for (u32 n = 1; n <= {_RING} && n <= started; n++) wait((started - n) & 0x7fffffffu);
  }}
}};
"""
# The fence and the barrier before the first copy also order these mbarriers' making.
PROLOGUE = [f"__shared__ u64 lw_mbarriers[{_RING}];", "lw_ring lw_loads(lw_mbarriers);"]
# All threads must have left a phase before the next but one can start, so this too comes before
# the barrier.
PROXY_FENCE = (
    'lw_loads.wait_for_room(); LW_ON_HOPPER(asm volatile("fence.proxy.async;" ::: "memory");)'
)


def define(prelude: Prelude) -> None:
    prelude.define("lw_ring", _DEFINITIONS)


def swizzled_tiles(kernel: ir.Function) -> dict[ir.Allocation, int]:
    """The swizzle of each array whose copies agree on one, and whose accesses are all in sight.

    Any other tile is copied through the descriptor's map without a swizzle.
    """
    asked: dict[ir.Allocation, set[int]] = defaultdict(set)
    for s in walk(kernel.body):
        for position, value in enumerate(operands(s)):
            if not (array := ir.made_by(value, "allocate")) or value.type is not ir.SHARED:
                continue
            if isinstance(s, ir.Op) and s.name in COPIES:
                assert isinstance(s.attr, ir.TileCopy)
                asked[array.memory].add(s.attr.swizzle_bytes)
            elif not (isinstance(s, ir.Op) and s.name in ACCESSES and position == 0):
                asked[array.memory].add(0)
    own = set(walk(kernel.body))
    elsewhere = {
        op.memory for op in all_operations(kernel) if op.name == "allocate" and op not in own
    }
    return {
        memory: max(widths)
        for memory, widths in asked.items()
        if len(widths) == 1 and max(widths) and memory not in elsewhere
        if memory.size and memory.size % max(widths) == 0
    }


def alignment(swizzled: dict[ir.Allocation, int]) -> int:
    """Of shared arrays. A swizzle repeats after eight rows."""
    return max([128, *(8 * width for width in swizzled.values())])


def swizzle(prelude: Prelude, offset: str, width: int) -> str:
    """The 16-byte chunks of a row trade places, by the number of their line of 128 bytes."""
    body = f"return offset ^ (offset >> 7 & {width // 16 - 1}) << 4;"
    return f"{prelude.helper('u32', f'swizzle_{width}', 'u32 offset', body)}({offset})"


def map_of(op: ir.Op, swizzled: dict[ir.Allocation, int]) -> tuple[ir.Parameter, bool]:
    """The word that stands for a copy's tensor map, and whether it needs the one that swizzles."""
    pointer, _, word = op.args[:3]
    if not isinstance(word, ir.Parameter):
        reason = (
            "on CUDA, each tma.load and tma.store must have one descriptor, not a choice of them"
        )
        raise CompileError(reason, op.loc)
    array = ir.made_by(pointer, "allocate")
    return word, bool(array and array.memory in swizzled)


def map_name(values: Values, word: ir.Value, swizzles: bool) -> str:
    return f"{values.name(word)}_{'swizzled_' * swizzles}map"


def copy(values: Values, op: ir.Op, swizzled: dict[ir.Allocation, int]) -> str:
    """A call that makes the copy. For a load it gives the number to wait for."""
    assert isinstance(op.attr, ir.TileCopy)
    pointer, offset, _, *corner = op.args
    rank, is_load = len(corner), op.name == "cuda_tile_load"
    places = ", ".join(f"%{2 + n}" for n in range(rank))
    inputs = '"r"((u32)__cvta_generic_to_shared(tile)), "l"(map), '
    inputs += ", ".join(f'"r"(c{n})' for n in range(rank))
    if is_load:
        kind = "shared::cluster.global.tile.mbarrier::complete_tx::bytes"
        steps = f"""
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         :: "r"(mbarrier), "r"(bytes) : "memory");
            asm volatile("cp.async.bulk.tensor.{rank}d.{kind}"
                         " [%0], [%1, {{{places}}}], [%{2 + rank}];"
                         :: {inputs}, "r"(mbarrier) : "memory");"""
    else:
        steps = f"""
            asm volatile("cp.async.bulk.tensor.{rank}d.global.shared::cta.tile.bulk_group"
                         " [%1, {{{places}}}], [%0];"
                         :: {inputs} : "memory");
            asm volatile("cp.async.bulk.commit_group;");
            asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");"""
    body = f"""
        u32 mbarrier = ring.first + 8 * (ring.started % {_RING});
        #if __CUDA_ARCH__ >= 900
        if (LW_IS_FIRST) {{{steps}
        }}
        #endif
        return {"ring.started++ & 0x7fffffffu" if is_load else "-1"};
    """
    parameters = ["lw_ring& ring", "u8* tile", "const lw_tensor_map* map", "u32 bytes"]
    parameters += [f"i32 c{n}" for n in range(rank)]
    helper = values.prelude.helper("i32", f"{op.name}_{rank}d", ", ".join(parameters), body)
    tile = f"{values.get(pointer)} + {values.get(offset, ir.I32)}"
    tensor_map = f"&{map_name(values, *map_of(op, swizzled))}"
    args = ["lw_loads", tile, tensor_map, str(op.attr.nbytes), *map(values.get, corner)]
    return f"{helper}({', '.join(args)})"
