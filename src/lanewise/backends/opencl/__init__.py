"""OpenCL devices, through pyopencl. Importing `device` needs that package."""
