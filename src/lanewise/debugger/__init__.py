"""Stops a kernel."""
