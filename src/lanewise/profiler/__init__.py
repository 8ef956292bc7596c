"""Says which kernels and lines take a program's time on the CPU.

While a profile is on, `device.py` compiles each kernel as usual but for two things. `probes.py`
counts the active lanes wherever the mask changes, and `line_table.py` has LLVM say which line each
instruction came from. `native.py` logs launches and samples the address that each thread is at.
`recorder.py` collects that, `results.py` makes lines of it, and `text.py` and `page.py` show it.
"""

from lanewise.profiler.profiles import Profile, profile

__all__ = ["Profile", "profile"]
