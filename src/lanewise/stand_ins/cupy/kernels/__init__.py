"""The kernels that CuPy programs write themselves."""
