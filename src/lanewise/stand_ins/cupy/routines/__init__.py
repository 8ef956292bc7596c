"""The functions of `cupy`: a table of those that NumPy has, and by hand what differs."""
