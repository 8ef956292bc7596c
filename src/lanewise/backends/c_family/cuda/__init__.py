"""What only CUDA C++ has."""
