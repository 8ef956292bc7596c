"""NumPy's routines that need no new array. `numpy_functions.py` lists them, and loads them."""
