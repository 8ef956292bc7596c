"""The calls of cuBLAS and cuFFT that programs make themselves."""
