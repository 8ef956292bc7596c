"""The CPU's own passes from IR to IR."""
