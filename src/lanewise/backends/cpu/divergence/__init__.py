"""Other orders of work for lanes whose loops run for different lengths."""
