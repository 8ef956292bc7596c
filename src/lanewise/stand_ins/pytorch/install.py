"""Gives PyTorch its "cuda" device."""


def install() -> None:
    """Called once PyTorch has loaded."""
