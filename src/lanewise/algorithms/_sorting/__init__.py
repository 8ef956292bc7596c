"""The ways to sort: by radix, by merging, and with NumPy on the host."""
