"""PyTorch's "cuda" device, played by the CPU.

Every tensor is really the CPU's. One is "on cuda" if its storage bears a mark, so views, saved
tensors and `.data` need no care. A torch function mode sees each call from Python: it checks the
devices, makes the call, and marks the results. Inside such a call the mode is off, and PyTorch
sees only the CPU. Nothing follows the operations of a backward pass, which would double the time
of a small model; a gradient is marked when it reaches Python.
"""
