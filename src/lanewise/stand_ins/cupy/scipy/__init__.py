"""`cupyx.scipy`, over SciPy."""
