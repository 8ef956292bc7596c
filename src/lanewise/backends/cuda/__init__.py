"""NVIDIA GPUs, through NVRTC and the driver API of `cuda-bindings`."""
