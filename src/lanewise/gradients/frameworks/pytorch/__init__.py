"""`lw.torch_op`. `operation.py` faces PyTorch, and `recording.py` runs the user's function."""
