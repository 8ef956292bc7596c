"""Turns a kernel into its adjoint, from IR to IR. `kernel.py` has the steps."""
