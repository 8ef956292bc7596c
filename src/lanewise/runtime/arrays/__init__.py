"""`lw.Array` and what makes and copies it. Strided copies are kernels, so this is above them."""
