"""The array, and the way of arguments and results between it and NumPy."""
