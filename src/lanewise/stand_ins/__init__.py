"""CuPy, PyTorch's "cuda" and dpnp on the CPU, under `lanewise run` and `pytest --lanewise`."""
