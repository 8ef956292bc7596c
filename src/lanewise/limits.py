"""What a kernel and a launch may ask for. They are CUDA's limits, on every device."""

WARP_SIZE = 32
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_THREADS = 2**62  # In one launch.
MAX_SHARED_BYTES = 227 * 1024  # For a block, static and dynamic together.
MAX_LOCAL_BYTES = 512 * 1024  # For a thread.
MAX_CONSTANT_BYTES = 64 * 2**20  # For one global array that a kernel captures.
MAX_CALL_DEPTH = 64  # Of different device functions, one calling the next.
MAX_COMPONENTS = 1024  # Of a vector or a matrix.
MAX_WAITING_BLOCKS = 8192  # That wait at once for blocks which have not started, on the CPU.
MAX_TAPE_BYTES = 4 * 2**30  # Of overwritten values, unless the tape is given another limit.
MAX_REHEARSED_LAUNCHES = 100_000  # In the run that learns the shapes of an operation's results.
# The tapes of `jax_op` that wait for a backward pass. Past these, the oldest are recorded again.
MAX_WAITING_TAPES, MAX_WAITING_TAPE_BYTES = 1024, 2**29

# Sizes up to this get faster code. The margin lets an index run a gang past its end in 32 bits.
SMALL = 2**31 - 2**16
