"""Host functions that launch kernels, as operations of PyTorch and JAX."""
