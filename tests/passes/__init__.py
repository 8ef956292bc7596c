"""Each optimisation alone. These tests look at the IR, and run no LLVM."""
