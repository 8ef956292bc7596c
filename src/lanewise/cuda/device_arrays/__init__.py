"""Numba's device arrays, and the host arrays and pointers that count as such."""
