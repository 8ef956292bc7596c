"""`lw.CudaModule`: kernels that are written in CUDA C++."""
