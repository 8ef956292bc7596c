"""Every pass by name: the shared ones, then each back end's, in the order that they first run.

`pipeline.optimise` runs the shared ones, and `backends/cpu/lowering.py` the CPU's.
"""

from __future__ import annotations

from enum import Enum, auto


class Kind(Enum):
    REQUIRED = auto()  # It rewrites the IR, and correctness needs it.
    OPTIONAL = auto()  # It rewrites the IR, and may be skipped.
    CHOICE = auto()  # It is made inside a pass or an emitter. It may be skipped, but not dumped.


class Pass(Enum):
    FUSE = Kind.OPTIONAL, "fuses a multiply into the add that alone uses it"
    INLINE = Kind.REQUIRED, "inlines calls, so that only the kernel has barriers and waits"
    KEEP_CALLS = Kind.CHOICE, "leaves a call where inlining would make the program too large"
    SIMPLIFY = Kind.OPTIONAL, "merges equal operations, and turns cheap branches into selects"
    DEAD_CODE = Kind.OPTIONAL, "removes what no effect needs"
    RANGES = Kind.OPTIONAL, "drops the wraps, checks and tests that ranges decide"
    SPECIALISE = Kind.OPTIONAL, "makes the block's shape a constant"
    POLLING = Kind.REQUIRED, "makes a loop that may wait for another thread yield"
    ARGUMENTS = Kind.OPTIONAL, "tells a function that stays a call what its callers agree on"
    UNROLL = Kind.OPTIONAL, "unrolls loops of a few known iterations"
    CONSTANT_TABLES = Kind.CHOICE, "reads a constant array at compile time"
    LOCAL_ARRAYS = Kind.OPTIONAL, "keeps the cells of a small local array in registers"
    SEPARATE_ARRAYS = Kind.CHOICE, "knows that a store to one array leaves the others alone"
    LOCK_STEP = Kind.REQUIRED, "makes a warp meet where its lanes hand data on"
    NARROWING = Kind.CHOICE, "holds an int64 in 32 bits where that is enough"

    # The CPU's.
    DEMOTION = Kind.OPTIONAL, "does in float32 the float64 work that gives the same result there"
    LONG_WAITS = Kind.REQUIRED, "tells the pool of a long wait for another block"
    LOOP_TESTS = Kind.OPTIONAL, "moves the test of a loop that waits or meets to where it is known"
    LONE_WAITERS = Kind.OPTIONAL, "keeps lanes when one thread of each block takes a lock"
    RETRIES = Kind.OPTIONAL, "keeps lanes in a kernel that waits, but for the threads that must"
    FORKS = Kind.OPTIONAL, "keeps lanes when a barrier stands under a test that may diverge"
    GRID_BARRIERS = Kind.OPTIONAL, "keeps lanes in a kernel with a barrier of the whole grid"
    DISTANCES = Kind.OPTIONAL, "makes a loop's index its start plus a distance that lanes share"
    WARP_GANGS = Kind.CHOICE, "runs a warp as one gang"
    INTERCHANGE = Kind.OPTIONAL, "interchanges a stride loop with the loop over threads"
    HOIST = Kind.OPTIONAL, "moves what is invariant out of loops"
    ACCUMULATORS = Kind.OPTIONAL, "keeps a cell that a loop updates in a register"
    MATHS = Kind.REQUIRED, "replaces library maths by vector code"
    HOIST_UNIFORM = Kind.OPTIONAL, "computes once what is the same for a block's threads"
    LOOP_CHECKS = Kind.OPTIONAL, "checks a loop's first and last index before it starts"
    REGIONS = Kind.REQUIRED, "splits the kernel at barriers into loops over threads"
    TREES = Kind.OPTIONAL, "packs the threads and the cells of a tree's sparse steps together"
    IDLE_GANGS = Kind.OPTIONAL, "ends a loop over threads at the last one that has work"
    NARROW_GANGS = Kind.OPTIONAL, "gives a narrower gang to a region in which few threads work"
    STRAIGHT_STEPS = Kind.CHOICE, "unrolls the gangs of a tree's steps, which then share registers"
    INTERIORS = Kind.OPTIONAL, "runs a block that lies inside its arrays without guards and checks"
    UNROLL_AND_JAM = Kind.OPTIONAL, "runs rows that load the same vectors together"
    ROW_WALKS = Kind.OPTIONAL, "unrolls a loop in which each lane walks a row, to group its loads"
    SHORT_PERIODS = Kind.OPTIONAL, "copies a butterfly for each distance that lies within a gang"
    RESUMABLE = Kind.REQUIRED, "spills what a thread needs after it has waited"
    WHOLE_BLOCKS = Kind.CHOICE, "copies a short region for blocks whose threads are all there"
    CONTROL_CELLS = Kind.CHOICE, "keeps the votes and flags of a block that can fork in registers"
    PRIVATISATION = Kind.CHOICE, "combines atomics whose results are unused"
    WORKER_COPIES = Kind.CHOICE, "lets each worker make its atomic updates in a copy of the array"
    SHARED_ROWS = Kind.CHOICE, "makes a block's own atomics on neighbouring cells as one vector"
    PACKETS = Kind.OPTIONAL, "walks a tree with all the lanes that are at one node"
    COMPACTION = Kind.OPTIONAL, "gathers the few threads that have much work into full gangs"
    REFILL = Kind.OPTIONAL, "gives new work to the lanes that have left a loop of uneven length"
    INDEX_SETS = Kind.CHOICE, "runs the middle of a row without guards and checks"
    USUALLY_AFFINE = Kind.CHOICE, "guesses that a wrapped or clamped index is affine in the lane"
    SMALL_INTEGERS = Kind.CHOICE, "guesses that an integer made from a float fits in 32 bits"
    RECIPROCALS = Kind.CHOICE, "divides by a uniform integer with a reciprocal that is made once"
    GROUPING = Kind.CHOICE, "loads or stores neighbouring elements at once, and shuffles them"
    PERMUTES = Kind.CHOICE, "moves whole vectors and permutes them, where lanes stay close together"
    SMALL_TABLES = Kind.CHOICE, "looks a small table up in registers"
    CUT_GANGS = Kind.CHOICE, "ends a gang where a flat index passes into the next row"
    COMMON_STORES = Kind.OPTIONAL, "makes one store of those with which all sides of a branch end"
    SPECULATION = Kind.CHOICE, "starts a gang again in slower code, if a guess about it fails"
    STREAMING = Kind.CHOICE, "writes a large output past the cache"
    PREFETCHING = Kind.CHOICE, "asks early for a large input"

    # OpenCL's.
    SINGLE_PRECISION = Kind.REQUIRED, "does without float64 on a device that lacks it"

    def __init__(self, kind: Kind, purpose: str) -> None:
        self.kind, self.purpose = kind, purpose

    def __str__(self) -> str:
        """As the settings spell it."""
        return self.name.lower()
