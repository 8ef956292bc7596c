"""CuPy on the CPU. NumPy and SciPy do the arithmetic, and lanewise compiles the kernels."""
