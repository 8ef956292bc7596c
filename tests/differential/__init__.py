"""Random kernels, run in every way that lanewise has and compared with CPython."""
