"""For each optimisation, an idiom whose programs reach it. The driver says whether one did."""

from lanewise.passes.catalogue import Pass

REACHED_BY = {
    Pass.FUSE: "numbers.fused",
    Pass.KEEP_CALLS: "calls.several_returns",
    Pass.SIMPLIFY: "rows.stencil",
    Pass.DEAD_CODE: "loops.invariant",
    Pass.RANGES: "rows.stencil",
    Pass.SPECIALISE: "loops.stride_loop",
    Pass.ARGUMENTS: "calls.several_returns",
    Pass.UNROLL: "loops.unrolled",
    Pass.CONSTANT_TABLES: "loops.over_a_table",
    Pass.LOCAL_ARRAYS: "local_arrays.small_matrix",
    Pass.SEPARATE_ARRAYS: "loops.invariant",
    Pass.NARROWING: "numbers.across_32_bits",
    Pass.LONE_WAITERS: "locks.one_thread_of_each_block",
    Pass.WARP_GANGS: "warps.shuffled",
    Pass.INTERCHANGE: "loops.stride_loop",
    Pass.HOIST: "loops.invariant",
    Pass.ACCUMULATORS: "loops.accumulated",
    Pass.HOIST_UNIFORM: "numbers.divided",
    Pass.LOOP_CHECKS: "loops.checked_at_both_ends",
    Pass.IDLE_GANGS: "barriers.tree_reduction",
    Pass.UNROLL_AND_JAM: "barriers.product_of_tiles",
    Pass.PRIVATISATION: "atomics.unused_results",
    Pass.INDEX_SETS: "rows.stencil",
    Pass.USUALLY_AFFINE: "rows.nearly_linear_index",
    Pass.SMALL_INTEGERS: "numbers.integer_from_a_float",
    Pass.RECIPROCALS: "numbers.divided",
    Pass.STREAMING: "rows.shifted_copy",
    Pass.PREFETCHING: "rows.shifted_copy",
}
