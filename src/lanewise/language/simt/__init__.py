"""What only a kernel has: threads, warps, barriers, atomics and declared memory."""
