"""Arrays in kernels: indexing, views, assignment, and NumPy's functions on them."""
