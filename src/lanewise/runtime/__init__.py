"""Arrays, devices and the launch of kernels."""
