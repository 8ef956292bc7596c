"""Writes LLVM's text, and turns it into machine code. It knows nothing of kernels."""
