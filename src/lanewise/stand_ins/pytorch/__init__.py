"""A "cuda" device for PyTorch, whose memory is the host's."""
