"""What a gradient needs to know of a kernel and of its launch."""
