"""From a Python function's bytecode to typed IR."""

from lanewise.frontend.python.roots import compile_function, compile_kernel

__all__ = ["compile_function", "compile_kernel"]
