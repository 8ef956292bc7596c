"""Passes from IR to IR that more than one back end can use."""
