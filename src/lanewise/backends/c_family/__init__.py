"""One emitter for CUDA C++ and OpenCL C. `dialects.py` is the table of their differences."""
