"""`lw.jax_op`. `operation.py` faces JAX, and `marks.py` finds what NumPy would hide from a tape."""
