"""What a module shows to Python: its kernels' parameters and its variables, with their C types."""
