"""dpnp and dpctl, as numba-dpex programs use them. CuPy's stand-in does the arithmetic."""
