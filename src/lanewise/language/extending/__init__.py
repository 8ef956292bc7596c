"""What users add to the language: their own classes, and what they made for Numba."""
