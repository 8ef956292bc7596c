"""CUDA C++ as a kernel's source: Clang makes LLVM IR of it, and `translation/` makes ours."""
